-- Internal: a sandbox-keeper process (csrc/programs/keeper/), which owns a guest and its directory.
local Future = require "sandbox.base.runtime.future"
local child = require "sandbox.base.runtime.child"
local cleanup = require "sandbox.base.runtime.cleanup"
local core = require "sandbox.core"
local errors = require "sandbox.errors"
local poller = require "sandbox.base.runtime.poller"
local scheduler = require "sandbox.base.runtime.scheduler"
local tables = require "sandbox.base.tables"

---@class sandbox.Keeper
---@field pid integer
---@field gone sandbox.Future Resolved when the process has ended. A named one's does at once.
---@field socket sandbox.core.Descriptor The guest's channel, for the caller to own.
---@field private process sandbox.core.Descriptor
---@field package complaints sandbox.core.Descriptor
---@field private orders sandbox.core.Descriptor
---@field private stopping? boolean
---@field private stopped? boolean
---@field private dismissed? boolean
local Keeper = { ATTACH = "a", STOP = "s", RETIRE = "r", RENEW = "m", FIRST_PASSED = 4 }
Keeper.__index = Keeper

---@class sandbox.Launch
---@field program string[]
---@field descriptors? sandbox.core.Descriptor[] From FIRST_PASSED up; closed once passed on.
---@field flags? string[] The keeper's own.
---@field view_socket? sandbox.core.Descriptor On which the program awaits its view.
---@field takes_over? boolean Whether an earlier keeper has the directory.

---Why a keeper gave up, as csrc/programs/keeper/keeper.h lists them.
---@alias sandbox.KeeperCause "not_in_charge"|"unenforced"

local CLOSING_SECONDS, ORDER_SECONDS, REMOVAL_ATTEMPTS = 0.25, 30, 12

---@type table<sandbox.Keeper, true>
local living = {}
local swept = {}
local closing_deadline

local function close_all(descriptors)
  for _, descriptor in ipairs(descriptors) do
    descriptor:close()
  end
end

-- A keeper that is dropped removes its directory, which it must not if that is still another's.
local function give_up(sockets)
  if sockets.takes_over and sockets[3] then sockets[3]:send(Keeper.RETIRE) end
  close_all(sockets)
end

---@param directory string
---@param launch sandbox.Launch
---@return sandbox.Keeper?, sandbox.Error?
function Keeper.start(directory, launch)
  local passed <close> = setmetatable(launch.descriptors or {}, { __close = close_all })
  local ours <close> = setmetatable({ takes_over = launch.takes_over }, { __close = give_up })
  for i = 1, 3 do
    local mine, theirs = core.socketpair()
    if not mine then return nil, errors.new("unavailable", theirs.message) end
    ours[i] = mine
    table.insert(passed, i, theirs)
  end
  table.insert(passed, 1, passed[1])

  local line = tables.append({ core.directory .. "/sandbox-keeper" }, launch.flags or {})
  local scratch = directory:match("^(.*/scratch)/[^/]*$")
  if scratch and not swept[scratch] then
    swept[scratch], line[#line + 1] = true, "-s"
  end
  local process, pid =
    core.spawn(tables.append(tables.append(line, { directory }), launch.program), passed)
  if not process then return nil, errors.new("unavailable", pid.message) end
  local keeper = { pid = pid, process = process, gone = Future.new(), stopping = false }
  keeper.socket, keeper.complaints, keeper.orders = ours[1], ours[2], ours[3]
  setmetatable(keeper, Keeper)
  local function reap() keeper:reap() end
  scheduler.start(reap, reap)
  living[keeper] = true
  ours[1], ours[2], ours[3] = nil, nil, nil
  return keeper
end

---@param launch sandbox.Launch One that will not be started.
function Keeper.discard(launch) close_all(launch.descriptors or {}) end

---Has a directory under `scratch` removed, by a keeper that runs nothing.
---@param directory string
---@param flags? string[]
---@return sandbox.Future gone
function Keeper.remove(directory, flags)
  local function attempt()
    local keeper = Keeper.start(directory, { program = {}, flags = flags })
    if not keeper then return nil end
    keeper.socket:close()
    keeper.complaints:close()
    keeper:dismiss()
    return keeper.gone
  end
  local gone = attempt()
  if gone then return gone end
  -- The host is out of descriptors or processes. If that lasts, a later sweep will find it.
  scheduler.start(function()
    for pause = 1, REMOVAL_ATTEMPTS do
      scheduler.wait({}, 0.01 * 2 ^ pause)
      if attempt() then return end
    end
  end)
  return Future.resolved(true)
end

---@package
function Keeper:reap()
  while not (self.dismissed or core.reap(self.process)) do
    if self.stopping then
      child.await(self.process, scheduler.readable, self.process)
    else
      scheduler.readable(self.process)
    end
  end
  child.reap(self.process)
  scheduler.close(self.orders)
  living[self] = nil
  self.gone:resolve(true)
end

---Waits for a keeper to confirm an order, or to be gone.
---@param connection sandbox.core.Descriptor
---@return true?, sandbox.Error?
function Keeper.await(connection)
  local _ <close> = scheduler.shield()
  while connection:read() == "" do
    if scheduler.readable(connection, ORDER_SECONDS) == "timeout" then
      return nil, errors.new("timeout", "the sandbox's keeper does not answer; is it frozen?")
    end
  end
  return true
end

---Has everything killed, and the files kept. Never yields.
function Keeper:begin_stop()
  if self.stopping or self.process:fileno() < 0 then return end
  scheduler.notify(poller.signal(self.process, poller.READABLE)) -- so `reap` looks for a freeze
  self.stopping = self.orders:send(Keeper.STOP)
end

---@return true?, sandbox.Error?
function Keeper:stop()
  self:begin_stop()
  local err
  if not self.stopped then
    self.stopped, err = Keeper.await(self.orders)
  end
  return self.stopped, err
end

---@param order string
---@param ... sandbox.core.Descriptor
---@return boolean sent
function Keeper:tell(order, ...) return self.orders:send(order, ...) end

---Ends the keeper, and leaves its directory to the next.
function Keeper:retire() self.orders:send(Keeper.RETIRE) end

---Has the sandbox ended and removed. Safe in a finalizer.
function Keeper:dismiss()
  self.orders:shutdown()
  self.dismissed = true
  cleanup.expect(self.gone)
end

---What the keeper and its children have complained of. It stops listening to them.
---@return string said
---@return sandbox.KeeperCause? cause
function Keeper:take_complaints()
  local said = core.repair(self.complaints:read() or ""):match("^.*%S") or ""
  self.complaints:close()
  local cause, rest = said:match("^%[([%l_]+)%] (.*)")
  return rest or said, cause
end

-- A living keeper is collected only when the Lua state closes. All are dismissed together and
-- share one short wait, so a script that has exited has usually left nothing behind.
function Keeper:__gc()
  if not living[self] then return end
  if not closing_deadline then
    closing_deadline = core.now() + CLOSING_SECONDS
    for keeper in pairs(living) do
      keeper:dismiss()
    end
  end
  core.abandon(self.process, closing_deadline)
end

return Keeper
