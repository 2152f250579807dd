-- Internal: the clean-up that `__close` and `__gc` have begun and could not wait for.
local core = require "sandbox.core"

local cleanup = {}

-- Weak, since whatever will resolve a future holds it until then.
---@type table<sandbox.Future, true>
local begun = setmetatable({}, { __mode = "k" })

---Safe in a finalizer.
---@param done sandbox.Future
function cleanup.expect(done) begun[done] = true end

---@param timeout number
---@return true?, sandbox.Error?
function cleanup.wait(timeout)
  local deadline = core.now() + timeout
  for done in function() return (next(begun)) end do
    local _, err = done:wait(math.max(0, deadline - core.now()))
    if err then return nil, err end
    begun[done] = nil
  end
  return true
end

return cleanup
