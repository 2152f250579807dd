-- Internal: all waiting. A wait yields inside a task and drives the loop outside one, so the code
-- above is written once, as if it blocked.
local core = require "sandbox.core"
local poller = require "sandbox.runtime.poller"
local timers = require "sandbox.runtime.timers"

local now = core.now
local scheduler = {}

-- A blocked script wakes this often, so that an interpreter's Ctrl-C hook gets to run.
local LONGEST_BLOCK = 0.2
local BLOCKED_SLICE = 0.005

---@alias sandbox.Outcome "ready"|"timeout"|"cancelled"
---@alias sandbox.Signal sandbox.Waiter[] Any empty table will do.

---@class sandbox.Waiter
---@field fiber? sandbox.Fiber Absent for a caller outside any task.
---@field signal sandbox.Signal
---@field deadline? number
---@field slot? integer Its place among the timers.
---@field outcome? sandbox.Outcome

---@class sandbox.Fiber
---@field thread thread
---@field waiter? sandbox.Waiter
---@field cancelled? boolean
---@field told? boolean Whether a wait has reported the cancellation.
---@field operations integer
---@field shields integer

local queue, first, last, round_end = {}, 1, 0, 0
-- Keeps those that wait from the collector.
local fibers = {} -- luacheck: ignore 241
local slice_end, host_polls = 0, false
---@type sandbox.Fiber?
local current

local function enqueue(fiber)
  last = last + 1
  queue[last] = fiber
  if host_polls and not current and first == last then poller.ring() end
end

local function finish_wait(waiter, outcome)
  waiter.outcome = outcome
  if waiter.slot then timers.remove(waiter) end
  if waiter.fiber then
    waiter.fiber.waiter = nil
    enqueue(waiter.fiber)
  end
end

local function interrupt(waiter, outcome)
  for i, other in ipairs(waiter.signal) do
    if other == waiter then
      table.remove(waiter.signal, i)
      break
    end
  end
  finish_wait(waiter, outcome)
end

---Wakes everyone who waits on the signal. Never yields.
---@param signal sandbox.Signal
function scheduler.notify(signal)
  for i = 1, #signal do
    local waiter = signal[i]
    signal[i] = nil
    finish_wait(waiter, "ready")
  end
end

local function idle_time(longest)
  if first <= last then return 0 end
  local timer = timers.first()
  return timer and math.max(0, math.min(longest, timer.deadline - now())) or longest
end

-- Descriptors come before timers, so a host that was paused finds its answers, not timeouts.
local function poll(longest)
  poller.poll(idle_time(longest), scheduler.notify)
  local time, timer = now(), timers.first()
  while timer and timer.deadline <= time do
    interrupt(timer, "timeout")
    timer = timers.first()
  end
  round_end = last
end

local function run_next()
  local fiber = queue[first]
  queue[first], first = nil, first + 1
  current = fiber
  local ok, fault = coroutine.resume(fiber.thread)
  current = nil
  if coroutine.status(fiber.thread) == "dead" then
    fibers[fiber] = nil
    if not ok then error(debug.traceback(fiber.thread, tostring(fault)), 0) end
  elseif not fiber.waiter then
    enqueue(fiber)
  end
end

-- Makes the descriptor that the host polls readable, if a step has work that it would not show.
local function ask_for_step()
  if host_polls and (first <= last or not poller.settled()) then poller.ring() end
end

local function block(waiter)
  while not waiter.outcome do
    if first > round_end then poll(LONGEST_BLOCK) end
    while first <= round_end do
      slice_end = now() + BLOCKED_SLICE
      run_next()
    end
  end
  ask_for_step()
end

---Whether the running task has been cancelled. Whoever asks must then give up.
---@return boolean
function scheduler.cancelled()
  local fiber = current
  if not (fiber and fiber.cancelled and fiber.shields == 0) then return false end
  fiber.told = fiber.operations > 0
  fiber.cancelled = fiber.told
  return true
end

local function can_yield(fiber)
  return coroutine.running() == fiber.thread and coroutine.isyieldable()
end

---Waits until the signal is notified. Callers check their condition again afterwards.
---@param signal sandbox.Signal
---@param seconds? number
---@return sandbox.Outcome
function scheduler.wait(signal, seconds)
  local fiber = current
  if fiber and not can_yield(fiber) then
    error(
      "a task cannot wait inside a coroutine of its own or a call from C, such as require or "
        .. "a gsub callback; wait outside it, or use sandbox.spawn",
      0
    )
  end
  if scheduler.cancelled() then return "cancelled" end
  local waiter = { fiber = fiber, signal = signal }
  signal[#signal + 1] = waiter
  if seconds and seconds < math.huge then
    waiter.deadline = now() + seconds
    timers.add(waiter)
  end
  if fiber then
    fiber.waiter = waiter
    coroutine.yield()
  else
    block(waiter)
  end
  return scheduler.cancelled() and "cancelled" or waiter.outcome
end

---@param descriptor sandbox.core.Descriptor
---@param seconds? number
---@return sandbox.Outcome
function scheduler.readable(descriptor, seconds)
  return scheduler.wait(poller.signal(descriptor, poller.READABLE), seconds)
end

---@param descriptor sandbox.core.Descriptor
---@param seconds? number
---@return sandbox.Outcome
function scheduler.writable(descriptor, seconds)
  return scheduler.wait(poller.signal(descriptor, poller.WRITABLE), seconds)
end

---Closes a descriptor that someone may be waiting on.
---@param descriptor sandbox.core.Descriptor
function scheduler.close(descriptor) poller.close(descriptor, scheduler.notify) end

---Gives the frame back if its budget is spent. Long work calls this between pieces.
function scheduler.breathe()
  if current and now() >= slice_end and can_yield(current) then coroutine.yield() end
end

local Operation = {
  __close = function(self)
    local fiber = self[1]
    fiber.operations = fiber.operations - 1
    if fiber.operations == 0 and fiber.told then
      fiber.cancelled, fiber.told = false, false
    end
  end,
}

---Marks a public call, for a `<close>` variable. A cancellation holds until the outermost such
---call returns: a callback inside cannot swallow it, and the task can still clean up afterwards.
---@return table?
function scheduler.operation()
  if not current then return nil end
  current.operations = current.operations + 1
  return setmetatable({ current }, Operation)
end

local Shield = { __close = function(self) self[1].shields = self[1].shields - 1 end }

---Holds cancellation off while a `<close>` variable lives, for waits that must finish.
---@return table?
function scheduler.shield()
  if not current then return nil end
  current.shields = current.shields + 1
  return setmetatable({ current }, Shield)
end

---Runs `body` in a new fiber from the next step on. An error in it is raised by that step.
---@param body function
---@return sandbox.Fiber
function scheduler.start(body)
  local fiber = { thread = coroutine.create(body), operations = 0, shields = 0 }
  fibers[fiber] = true
  enqueue(fiber)
  return fiber
end

---@param fiber sandbox.Fiber
---@param for_good? boolean As if the rest of the fiber were one operation.
function scheduler.cancel(fiber, for_good)
  fiber.cancelled, fiber.operations = true, fiber.operations + (for_good and 1 or 0)
  if fiber.waiter and fiber.shields == 0 then interrupt(fiber.waiter, "cancelled") end
end

---@return sandbox.Fiber?
function scheduler.current() return current end

---Runs what is ready, for about `budget` seconds at most. Never waits.
---@param budget number
function scheduler.step(budget)
  if current then
    error("sandbox.step: called inside a task; use sandbox.sleep to wait there", 0)
  end
  slice_end = now() + budget
  repeat
    if first > round_end then poll(0) end
    if first > last then break end
    run_next()
  until now() >= slice_end
  ask_for_step()
end

---@return integer
function scheduler.fd()
  if not host_polls then poller.poll(0, scheduler.notify) end -- or not even a ring would show
  host_polls = true
  ask_for_step()
  return poller.fileno()
end

---@param longest number
---@return number seconds How long the host may wait on `fd` before the next step.
function scheduler.timeout(longest) return poller.settled() and idle_time(longest) or 0 end

return scheduler
