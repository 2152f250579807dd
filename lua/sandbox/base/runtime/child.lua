-- Internal: waiting for a helper program that `core.spawn` has started.
local Future = require "sandbox.base.runtime.future"
local core = require "sandbox.core"
local scheduler = require "sandbox.base.runtime.scheduler"

local child = { STUCK_SECONDS = 300 }

local THAW_SECONDS = 5

---Continues a helper if a wait for it ends in silence, in case a signal has stopped it.
---@param helper sandbox.core.Descriptor As `core.thaw` takes it.
---@param wait fun(subject: any, seconds: number): sandbox.Outcome Such as `scheduler.readable`.
---@param subject any
---@return boolean is_silent
function child.await(helper, wait, subject)
  local is_silent = wait(subject, THAW_SECONDS) == "timeout"
  if is_silent then core.thaw(helper) end
  return is_silent
end

---Gives a function that waits as `await` does, and returns false once the helper is stuck. Work
---may take any time, so that is only when neither it nor a child has run at all for STUCK_SECONDS.
---It is killed then, so that it cannot act after its call has failed. Its files stay whole.
---@param helper sandbox.core.Descriptor
---@return fun(wait: function, subject: any): boolean
function child.vigil(helper)
  local used, still = nil, 0 -- counted in waits, since the host may be paused along with it
  return function(wait, subject)
    if not child.await(helper, wait, subject) then return true end
    local before = used
    used = core.cpu_time(helper)
    still = used and used == before and still + THAW_SECONDS or 0
    if still < child.STUCK_SECONDS then return true end
    core.kill(helper)
    return false
  end
end

---Waits for its end, and closes the descriptor. It is for a caller that nothing can cancel.
---@param process sandbox.core.Descriptor
function child.reap(process)
  local goes_on = child.vigil(process)
  repeat
  until core.reap(process) or not goes_on(scheduler.readable, process)
  scheduler.close(process)
end

---Reaps it in the background.
---@param process sandbox.core.Descriptor
---@return sandbox.Future gone
function child.follow(process)
  local gone = Future.new()
  local function follow()
    child.reap(process)
    gone:resolve(true)
  end
  scheduler.start(follow, follow)
  return gone
end

return child
