-- Internal: sandbox.list and sandbox.gc.
local errors = require "sandbox.errors"
local options = require "sandbox.options"
local providers = require "sandbox.providers"

local inventory = {}

---@class sandbox.ListOptions
---@field provider? string By default both local ones.
---@field state_dir? string
---@field labels? table<string, string> For `list`: each must match.

local LOCAL = { "bubblewrap", "local_shell" }
local PLACE = { provider = { type = "string" }, state_dir = { type = "string" } }
local QUERY = {
  provider = PLACE.provider,
  state_dir = PLACE.state_dir,
  labels = { type = "table", items = { type = "string" }, default = {} },
}

local function gather(method, config)
  local all = {}
  for _, name in ipairs(config.provider and { config.provider } or LOCAL) do
    local ask = providers.get(name)[method]
    if not ask then return nil, errors.new("unsupported", "the %s backend has no names", name) end
    local part, err = ask(config)
    if not part then return nil, err end
    table.move(part, 1, #part, #all + 1, all)
  end
  return all
end

local function has_labels(info, wanted)
  for key, value in pairs(wanted) do
    if info.labels[key] ~= value then return false end
  end
  return true
end

---@param given? sandbox.ListOptions
---@return sandbox.Info[]?, sandbox.Error?
function inventory.list(given)
  local config = options.check("sandbox.list", given, QUERY)
  local all, err = gather("list", config)
  if not all then return nil, err end
  local matching = {}
  for _, info in ipairs(all) do
    if has_labels(info, config.labels) then table.insert(matching, info) end
  end
  table.sort(matching, function(a, b) return a.name < b.name end)
  return matching
end

---@param given? sandbox.ListOptions
---@return string[]? removed, sandbox.Error?
function inventory.gc(given) return gather("gc", options.check("sandbox.gc", given, PLACE)) end

return inventory
