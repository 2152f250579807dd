-- Internal: checks the options of sandbox.agent.
local json = require "sandbox.json"
local options = require "sandbox.options"

local WHERE = "sandbox.agent"
local HOOK = { type = "function" }
local TOOL = {
  name = { type = "string", required = true },
  description = { type = "string" },
  parameters = { type = "table" },
  run = { type = "function", required = true },
}
local SCHEMA = {
  model = { type = "string|table|function", required = true },
  backend = { type = "table" },
  system = { type = "string" },
  max_steps = { type = "integer", min = 1, default = 40 },
  store = { type = "string" },
  jobs = { type = "boolean" },
  summarize = { type = "boolean" },
  rewind = { type = "boolean", default = true },
  tools = { type = "list", items = { type = "table", fields = TOOL } },
  middleware = { type = "list", items = { type = "table" } },
}

local function refuse(message, ...) error(WHERE .. ": " .. message:format(...), 0) end

local function check_tools(tools)
  local seen = {}
  for _, tool in ipairs(tools) do
    if #tool.name > 64 or not tool.name:find("^[A-Za-z0-9_-]+$") then
      refuse("the tool name %q must be 1 to 64 letters, digits, _ or -", tool.name)
    end
    if seen[tool.name] then refuse("two tools are named %s", tool.name) end
    seen[tool.name] = true
    local ok, fault = pcall(json.encode, tool.parameters)
    if not ok then refuse("the parameters of %s: %s", tool.name, fault) end
  end
end

-- A middleware may keep fields of its own, but a misspelt hook would silently enforce nothing.
local function collect_hooks(middleware)
  local hooks = { tool = {}, model = {}, filter = {}, event = {} }
  for i, layer in ipairs(middleware) do
    local any = false
    for kind, list in pairs(hooks) do
      local hook = options.value(WHERE, ("middleware[%d].%s"):format(i, kind), layer[kind], HOOK)
      list[#list + 1], any = hook, any or hook ~= nil
    end
    if not any then refuse("middleware[%d] has no tool, model, filter or event function", i) end
  end
  return hooks
end

---@param given sandbox.AgentOptions
---@return table config The options with their defaults, and `hooks`: the middleware's, by kind.
return function(given)
  local config = options.check(WHERE, given, SCHEMA)
  config.tools, config.middleware = config.tools or {}, config.middleware or {}
  check_tools(config.tools)
  config.hooks = collect_hooks(config.middleware)
  local backend = config.backend
  if backend and not (backend.for_thread or (backend.supports and backend.cwd)) then
    refuse("backend must be what sandbox.open returns, or a scope")
  end
  config.store = config.store and options.file(WHERE, "store", config.store)
  return config
end
