-- Internal: a sandbox-keeper process, which owns a guest and its scratch directory.
local Future = require "sandbox.runtime.future"
local cleanup = require "sandbox.runtime.cleanup"
local core = require "sandbox.core"
local scheduler = require "sandbox.runtime.scheduler"

---@class sandbox.Keeper
---@field pid integer
---@field gone sandbox.Future Resolved when nothing of the sandbox is left.
---@field private process sandbox.core.Descriptor
---@field private lifeline sandbox.core.Descriptor
---@field private said? string
local Keeper = {}
Keeper.__index = Keeper

---@class sandbox.Launch
---@field directory string The scratch directory.
---@field subdirectories string[]
---@field program string[]
---@field descriptors? sandbox.core.Descriptor[] From 3 up. They are closed once passed on.
---@field seal_devices? boolean

local CLOSING_SECONDS = 0.25

---@type table<sandbox.Keeper, true>
local living = {}
local swept = {}
local closing_deadline

local function command_line(launch)
  local line = { core.directory .. "/sandbox-keeper" }
  local parent = launch.directory:match("^(.*)/")
  if not swept[parent] then table.insert(line, "-s") end
  swept[parent] = true
  if launch.seal_devices then table.insert(line, "-d") end
  for _, name in ipairs(launch.subdirectories) do
    table.insert(line, "-m" .. name)
  end
  table.insert(line, launch.directory)
  return table.move(launch.program, 1, #launch.program, #line + 1, line)
end

local function close_all(descriptors)
  for _, descriptor in ipairs(descriptors) do
    descriptor:close()
  end
end

---@param launch sandbox.Launch
---@return sandbox.Keeper? keeper
---@return any socket The guest's channel, or the error.
function Keeper.start(launch)
  local passed <close> = setmetatable(launch.descriptors or {}, { __close = close_all })
  local socket, their_socket = core.socketpair()
  if not socket then return nil, their_socket end
  table.insert(passed, 1, their_socket)
  table.insert(passed, 1, their_socket)
  local lifeline, their_lifeline = core.socketpair()
  if not lifeline then
    socket:close()
    return nil, their_lifeline
  end
  table.insert(passed, 3, their_lifeline)
  local process, pid = core.spawn(command_line(launch), passed)
  if not process then
    close_all { socket, lifeline }
    return nil, pid
  end
  local keeper = { pid = pid, process = process, lifeline = lifeline, gone = Future.new() }
  living[setmetatable(keeper, Keeper)] = true
  scheduler.start(function() keeper:reap() end)
  return keeper, socket
end

---@private
function Keeper:reap()
  while not core.reap(self.process) do
    scheduler.readable(self.process)
  end
  self.said = self.lifeline:read()
  scheduler.close(self.process)
  self.lifeline:close()
  living[self] = nil
  self.gone:resolve(true)
end

---Tells the keeper to end the sandbox. Safe in a finalizer.
function Keeper:dismiss()
  self.lifeline:shutdown()
  cleanup.expect(self.gone)
end

---What the keeper and its children wrote to their standard error, once it is gone.
---@return string
function Keeper:last_words() return (core.repair(self.said or ""):gsub("%s+$", "")) end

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
