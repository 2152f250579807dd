-- Internal: commands and files straight on the host, with no isolation at all.
local Guest = require "sandbox.guest"
local host_paths = require "sandbox.providers.host_paths"
local path = require "sandbox.box.path"

local function open(config)
  local scratch, err = host_paths.scratch(config, { "home" })
  if not scratch then return nil, err end
  local launch = {
    directory = scratch.directory,
    subdirectories = scratch.subdirectories,
    program = { Guest.program },
  }
  local function in_workspace(real) return path.below(scratch.workspace, real) ~= nil end
  return Guest.start(launch, {
    cwd = scratch.workspace,
    home = scratch.directory .. "/home",
    outputs = scratch.directory .. "/output",
    shell = config.shell,
    details = { id = scratch.id, workspace = scratch.workspace, isolated = false },
    -- A command here can write anywhere. The workspace is where an agent does so by accident.
    can_write = function(_, host_path) return host_paths.touches(host_path, in_workspace) end,
  })
end

---@type sandbox.Provider
return {
  name = "local_shell",
  options = {
    workspace = { type = "string", doc = "Working directory" },
    shell = { type = "string", doc = "Absolute path of a POSIX shell" },
    state_dir = { type = "string", doc = "Where scratch directories go" },
  },
  supports = { execute = true, delete = true },
  open = open,
}
