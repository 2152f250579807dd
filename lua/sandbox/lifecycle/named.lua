-- Internal: where a scope keeps sandboxes whose provider has names. Processes share them.
local core = require "sandbox.core"
local directory = require "sandbox.resident.directory"
local host_paths = require "sandbox.providers.host_paths"
local lock = require "sandbox.runtime.lock"
local sandbox = require "sandbox"

---@class sandbox.lifecycle.Shelf
---@field place { provider: string?, state_dir: string? }
local Shelf = {}
Shelf.__index = Shelf

---@param config table
---@return sandbox.lifecycle.Shelf
function Shelf.new(config)
  local place = { provider = config.provider or "bubblewrap", state_dir = config.state_dir }
  return setmetatable({ place = place }, Shelf)
end

---@param config table
---@return sandbox.Box?, sandbox.Error?
function Shelf.open(_, config) return sandbox.open(config) end

---@param name string
---@return sandbox.Box? box Nil with no error if there is none.
---@return sandbox.Error?
function Shelf:find(name)
  local place = self.place
  local box, err =
    sandbox.find { name = name, provider = place.provider, state_dir = place.state_dir }
  return box, err and err.code ~= "not_found" and err or nil
end

---@param labels table<string, string>
---@return sandbox.Info[]?, sandbox.Error?
function Shelf:list(labels)
  local place = self.place
  return sandbox.list { labels = labels, provider = place.provider, state_dir = place.state_dir }
end

---@return string[]? removed, sandbox.Error?
function Shelf:gc() return sandbox.gc(self.place) end

function Shelf.close(_) end

-- The holder removes the file, so that none piles up. A waiter that wins a removed one tries again.
local Held = {
  __close = function(self)
    os.remove(self.path)
    self.descriptor:close()
  end,
}

---@param key string
---@param timeout number
---@return table? held For a `<close>` variable.
---@return sandbox.Error?
function Shelf:lock(key, timeout)
  local state, err = host_paths.state(self.place.state_dir)
  if not state then return nil, err end
  core.mkdir(state .. "/scopes")
  local path = state .. "/scopes/" .. directory.file_name(key)
  while true do
    local descriptor, failure = lock(path, timeout)
    if not descriptor then return nil, failure end
    if (core.readlink("/proc/self/fd/" .. descriptor:fileno()) or path) == path then
      return setmetatable({ path = path, descriptor = descriptor }, Held)
    end
    descriptor:close()
  end
end

return Shelf
