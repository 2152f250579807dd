-- Internal: checks the options of sandbox.agent.
local hooks = require "sandbox.agent.hooks"
local offers = require "sandbox.agent.offers"
local options = require "sandbox.options"
local scheduler = require "sandbox.base.runtime.scheduler"
local tables = require "sandbox.base.tables"

local WHERE = "sandbox.agent"
local SCHEMA = {
  model = { type = "string|table|function", required = true },
  backend = { type = "table|boolean" },
  system = { type = "string" },
  instructions = { type = "string" },
  max_steps = { type = "integer", min = 1, default = 40 },
  store = { type = "string" },
  jobs = { type = "boolean" },
  loop = { type = "function" },
  rewind = { type = "boolean", default = true },
  tools = { type = "list" },
  middleware = { type = "list", items = { type = "table" } },
}

local function refuse(message, ...) error(WHERE .. ": " .. message:format(...), 0) end

---@param given sandbox.AgentOptions
---@param defaults sandbox.agent.DefaultPolicy[]
---@return table config The options with their defaults, and `middleware` with the default policies.
return function(given, defaults)
  local schema = tables.copy(SCHEMA)
  for _, policy in ipairs(defaults) do
    schema[policy.name] = { type = "boolean" }
  end
  local config = options.check(WHERE, given, schema)
  config.tools, config.middleware = config.tools or {}, config.middleware or {}
  config.tools = offers.check_tools(WHERE, config.tools)
  hooks.check(WHERE, config.middleware)
  scheduler.breathe() -- the default policies compile their patterns
  config.middleware = hooks.with_defaults(config, defaults)
  scheduler.breathe()
  local backend = config.backend
  if
    backend == true or backend and not (backend.for_thread or (backend.supports and backend.cwd))
  then
    refuse("backend must be what sandbox.open returns, a scope, or false")
  end
  config.store = config.store and options.file(WHERE, "store", config.store)
  return config
end
