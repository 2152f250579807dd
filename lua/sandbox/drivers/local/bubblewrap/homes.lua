-- Internal: what is hidden or protected in a home directory, wherever a sandbox is shown it.
-- A mount of the file or directory itself is how an operator allows it.
local core = require "sandbox.core"
local path = require "sandbox.base.path"
local scheduler = require "sandbox.base.runtime.scheduler"
local variables = require "sandbox.services.host.variables"

local homes = {}

-- stylua: ignore
homes.CREDENTIALS = {
  ".ssh", ".gnupg", ".password-store", ".pki", ".local/share/keyrings", ".local/share/kwalletd",
  ".netrc", ".git-credentials", ".config/git/credentials", ".config/gh", ".config/glab-cli",
  ".aws", ".azure", ".config/gcloud", ".oci", ".config/doctl", ".config/rclone", ".s3cfg", ".boto",
  ".kube", ".docker", ".config/containers/auth.json", ".terraform.d/credentials.tfrc.json",
  ".vault-token", ".config/op", ".config/sops/age", ".pgpass", ".my.cnf",
  ".npmrc", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials",
  ".m2/settings.xml", ".gradle/gradle.properties", ".cache/huggingface/token",
  ".claude/.credentials.json", ".codex/auth.json",
  ".mozilla", ".config/google-chrome", ".config/chromium",
}

-- The user's shells, session and git run what these say.
-- stylua: ignore
homes.START_UP = {
  ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases",
  ".bashrc.d", ".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout", ".kshrc", ".cshrc",
  ".tcshrc", ".login", ".config/fish", ".pam_environment", ".xprofile", ".xinitrc", ".xsessionrc",
  ".config/autostart", ".config/environment.d", ".config/systemd", ".gitconfig", ".config/git",
}

local HOW = { reserve = true, input = true }

---The homes that a mount shows whole, and the user's own in any case: its links may lead anywhere.
local function find(rules, sources)
  local found, own = {}, variables.path("HOME")
  for _, source in ipairs(sources) do
    if path.below(source, "/home") then
      rules:depend("/home", true)
      for _, name in ipairs(core.list("/home") or {}) do
        local home = "/home/" .. name
        found[core.realpath(home) or home] = true
      end
    end
    found[source:match("^/home/[^/]+$") or path.below(source, "/root") and "/root" or ""] = true
  end
  found[own and core.realpath(own) or ""] = true
  found[""] = nil
  return found
end

---@param rules sandbox.Rules
---@param box sandbox.LocalDriver
function homes.protect(rules, box)
  local sources = { box.config.workspace }
  for _, mount in ipairs(box.config.mounts or {}) do
    sources[#sources + 1] = mount.source
  end
  if not sources[1] then return end

  local function protect(directory, name, kind)
    local given, is_shown = path.join(directory, name), false
    local real = not core.is_direct(given) and core.realpath(given) or given
    for _, source in ipairs(sources) do
      if path.below(real, source) then return end
      is_shown = is_shown or (path.below(source, given) or path.below(source, real)) ~= nil
    end
    if is_shown then rules:protect(given, kind, HOW) end
  end
  local found, config = find(rules, sources), variables.path("XDG_CONFIG_HOME")
  config = config and core.realpath(config)
  for kind, names in pairs { hide = homes.CREDENTIALS, read = homes.START_UP } do
    for _, name in ipairs(names) do
      for home in pairs(found) do
        protect(home, "/" .. name, kind)
      end
      local setting = config and name:match("^%.config(/.*)")
      if setting then protect(config, setting, kind) end
      scheduler.breathe()
    end
  end
end

return homes
