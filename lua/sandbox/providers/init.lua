-- Internal: sandbox.open.
local Box = require "sandbox.box"
local errors = require "sandbox.errors"
local execute = require "sandbox.box.execute"
local options = require "sandbox.options"
local scheduler = require "sandbox.runtime.scheduler"

local providers = {}

---@class sandbox.Mount
---@field source string On the host.
---@field target? string Inside; by default the same path.
---@field writable? boolean

---@class sandbox.OpenOptions
---@field provider? string "bubblewrap" by default.
---@field workspace? string A host directory; by default a scratch one.
---@field env? table<string, string|number>
---@field mounts? sandbox.Mount[]
---@field paths? { deny: string[]?, read_only: string[]? }
---@field shell? string
---@field timeout? number Seconds a command; 120 by default.
---@field max_output? integer Bytes kept of a command's output; 65536 by default.
---@field state_dir? string
---@field root? string For "filesystem": another name for `workspace`.
---@field path? string For "store": the SQLite file.
---@field namespace? string For "store".
---@field default? sandbox.Box For "composite".
---@field routes? table<string, sandbox.Box> For "composite": by path prefix.

local BUILT_IN = {
  bubblewrap = "sandbox.providers.bubblewrap",
  local_shell = "sandbox.providers.local_shell",
  filesystem = "sandbox.backends.filesystem",
  state = "sandbox.backends.state",
  store = "sandbox.backends.store",
  composite = "sandbox.backends.composite",
}

-- Asking a provider for one of these that it lacks is a failure, where a misspelling is a mistake.
local FEATURES = {
  "workspace",
  "mounts",
  "paths",
  "shell",
  "state_dir",
  "limits",
  "network",
  "name",
  "idle_ttl",
  "delete_after",
  "writes",
  "snapshot",
}

local function find(name)
  if BUILT_IN[name] then return require(BUILT_IN[name]) end
  local hint = options.nearest(name, BUILT_IN)
  error(("sandbox.open: unknown provider %q; did you mean %q?"):format(name, hint), 0)
end

local function check(provider, given)
  local schema = { provider = { type = "string" } }
  for _, part in ipairs { execute.shared, provider.options } do
    for name, rule in pairs(part) do
      schema[name] = rule
    end
  end
  for _, name in ipairs(FEATURES) do
    if given[name] ~= nil and not schema[name] then
      return nil, errors.new("unsupported", "the %s provider has no option %q", provider.name, name)
    end
  end
  return options.check("sandbox.open", given, schema)
end

---@param provider sandbox.Provider
---@param given table
---@return sandbox.Box?, sandbox.Error?
function providers.start(provider, given)
  local config, unsupported = check(provider, given)
  if not config then return nil, unsupported end
  local env, invalid = execute.environment({}, config.env)
  if not env then return nil, invalid end

  local _ <close> = scheduler.operation()
  local driver, err = provider.open(config)
  if not driver then return nil, err end
  local supports = { execute = false, delete = false, staged_writes = false, named = false }
  for name, value in pairs(driver.supports or provider.supports) do
    supports[name] = value
  end
  local box = Box.new(driver, supports, {
    provider = provider.name,
    env = env,
    timeout = config.timeout or 120,
    max_output = config.max_output or 65536,
  })
  return box
end

---@param given? sandbox.OpenOptions
---@return sandbox.Box?, sandbox.Error?
function providers.open(given)
  given = options.value("sandbox.open", "the options", given, { type = "table", default = {} })
  local rule = { type = "string", default = "bubblewrap" }
  local provider = find(options.value("sandbox.open", "provider", given.provider, rule))
  return providers.start(provider, given)
end

return providers
