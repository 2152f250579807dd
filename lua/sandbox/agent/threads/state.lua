-- Internal: `context.state`, the same over every store.
local errors = require "sandbox.errors"
local json = require "sandbox.json"
local options = require "sandbox.options"

---Values that are kept with a thread, and forgotten with it.
---@class sandbox.State
---@field private store table Has `read_state`, `write_state` and `state_keys`.
---@field private thread string
local State = { __name = "sandbox.state" }
State.__index = State

local MAX_VALUE = 256 << 20
local PREFIX = { type = "string", default = "" }

---@param store table
---@param thread string
---@return sandbox.State
function State.new(store, thread) return setmetatable({ store = store, thread = thread }, State) end

---@param key string
---@return any value A copy; nil if there is none.
---@return sandbox.Error?
function State:get(key)
  options.argument("state:get", "the key", key, "string")
  local stored, err = self.store:read_state(self.thread, key)
  if not stored then return nil, err end
  if stored.is_json then return json.decode(stored.bytes) end
  return stored.bytes
end

---@param key string
---@param value any A string of any bytes, or what JSON can hold. Nil removes the key.
---@return true?, sandbox.Error?
function State:set(key, value)
  options.argument("state:set", "the key", key, "string")
  if value == nil then return self.store:write_state(self.thread, key, nil) end
  local is_json = type(value) ~= "string"
  local bytes = is_json and json.encode(value) or value
  if #bytes > MAX_VALUE then
    return nil, errors.new("too_large", "cannot keep %s: it is over %d MiB", key, MAX_VALUE >> 20)
  end
  return self.store:write_state(self.thread, key, { bytes = bytes, is_json = is_json })
end

---The keys that start with `prefix`, sorted.
---@param prefix? string
---@return string[]?, sandbox.Error?
function State:keys(prefix)
  prefix = options.value("state:keys", "the prefix", prefix, PREFIX)
  return self.store:state_keys(self.thread, prefix)
end

---@param thread string
---@return nil, sandbox.Error
function State.forgotten(thread)
  return nil, errors.new("closed", "thread %s was forgotten, and its state with it", thread)
end

return State
