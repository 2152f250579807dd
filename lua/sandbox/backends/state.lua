-- Internal: files that exist only in memory, or with an agent's thread.
local Memory = require "sandbox.backends.shelves.memory"
local Thread = require "sandbox.backends.shelves.thread"
local Tree = require "sandbox.backends.tree"
local providers = require "sandbox.providers"
local with_outputs = require "sandbox.backends.outputs"

---@param shelf fun(area: string): sandbox.Shelf
---@return sandbox.Provider
local function provider(shelf)
  return {
    name = "state",
    options = {},
    supports = { delete = true },
    open = function() return with_outputs(Tree.new(shelf("files")), shelf("outputs")) end,
  }
end

---@class sandbox.StateProvider: sandbox.Provider
local state = provider(Memory.new)

---A backend whose files are stored with a thread, and forgotten with it.
---@param place sandbox.State The thread's `context.state`.
---@return sandbox.Box?, sandbox.Error?
function state.for_thread(place)
  return providers.start(provider(function(area) return Thread.new(place, area) end), {})
end

return state
