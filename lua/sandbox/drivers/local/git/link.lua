-- Internal: a host's connection to a sandbox's supervisor, which answers orders in turn.
local Mutex = require "sandbox.base.runtime.mutex"
local child = require "sandbox.base.runtime.child"
local core = require "sandbox.core"
local defer = require "sandbox.base.runtime.defer"
local errors = require "sandbox.errors"
local scheduler = require "sandbox.base.runtime.scheduler"
local wire = require "sandbox.services.network.wire"

---@class sandbox.git.Link
---@field private socket sandbox.core.Descriptor
---@field private turn sandbox.Mutex
---@field private replies fun(): table?
---@field package goes_on fun(wait: function, subject: any): boolean
---@field private channel sandbox.Channel
---@field private is_out_of_step boolean An order was cut short, as by a memory error.
local Link = {}
Link.__index = Link

local PIECE = 4096

local function lost()
  return errors.new("sandbox_lost", "the sandbox's supervisor does not answer; start it again")
end

---@param directory string The sandbox's.
---@param channel sandbox.Channel To its guest. It is closed if the link breaks.
---@return sandbox.git.Link? link Nil if the sandbox has no supervisor.
function Link.open(directory, channel)
  local socket = core.connect(directory, "supervisor")
  if not socket then return nil end
  local self = setmetatable({ socket = socket, channel = channel, turn = Mutex.new() }, Link)
  self.is_out_of_step = false
  self.replies = wire.messages(function()
    local bytes = socket:fileno() >= 0 and socket:read()
    return bytes and (bytes ~= "" or self.goes_on(scheduler.readable, socket)) and bytes or nil
  end)
  return self
end

-- To go on would take each reply for the next order's, and so return before a sweep has ended.
---@private
function Link:give_up()
  self:close()
  self.channel:check()
  self.channel:close(lost())
end

---It cannot be cancelled, so that each operation that has begun is also finished.
---@param order table
---@param wants_reply boolean
---@return table? reply, sandbox.Error?
function Link:order(order, wants_reply)
  local _ <close> = scheduler.shield()
  local _ <close> = self.turn:take()
  local _ <close> = defer(function() return self.is_out_of_step and self:give_up() end)
  if self.is_out_of_step then return nil, lost() end
  local socket, bytes = self.socket, wire.encode(order)
  self.goes_on = child.vigil(socket)
  self.is_out_of_step = true
  for at = 1, #bytes, PIECE do -- a socket takes a small piece whole or not at all
    while not (socket:fileno() >= 0 and socket:send(bytes:sub(at, at + PIECE - 1))) do
      local is_open = socket:fileno() >= 0 and socket:read()
      if not (is_open and self.goes_on(scheduler.writable, socket)) then return nil, lost() end
    end
  end
  local reply = not wants_reply and {} or self.replies()
  if not reply then return nil, lost() end
  self.is_out_of_step = false
  if reply.failure then return nil, errors.new("unavailable", "%s", reply.failure) end
  return reply
end

function Link:close() scheduler.close(self.socket) end

return Link
