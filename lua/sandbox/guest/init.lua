-- Internal: the driver for every backend that a resident guest serves.
local Channel = require "sandbox.guest.channel"
local Keeper = require "sandbox.guest.keeper"
local commands = require "sandbox.guest.commands"
local core = require "sandbox.core"
local errors = require "sandbox.errors"
local files = require "sandbox.guest.files"
local scheduler = require "sandbox.runtime.scheduler"

---@class sandbox.GuestSettings
---@field cwd string
---@field home string
---@field outputs string The directory for saved output.
---@field shell? string
---@field details table What `box:info` tells.
---@field can_write fun(self, host_path: string): boolean

---@class sandbox.Guest: sandbox.Driver, sandbox.GuestSettings
---@field shell string
---@field environment table<string, string>
---@field channel sandbox.Channel
---@field keeper sandbox.Keeper
local Guest = {
  execute = commands.execute,
  saver = commands.saver,
  search = require "sandbox.guest.search",
  ls = files.ls,
  stat = files.stat,
  reader = files.reader,
  read_page = files.read_page,
  writer = files.writer,
  edit = files.edit,
  delete = files.delete,
}
Guest.__index = Guest

Guest.program = core.directory .. "/sandbox-guest"

local START_SECONDS = 30
local SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

---Starts a guest under a keeper, and waits until it answers.
---@param launch sandbox.Launch
---@param settings sandbox.GuestSettings Becomes the driver.
---@return sandbox.Guest?, sandbox.Error?
function Guest.start(launch, settings)
  local keeper, socket = Keeper.start(launch)
  if not keeper then return nil, errors.new("unavailable", socket.message) end
  local channel = Channel.new(socket, function() keeper:dismiss() end)
  local guest = setmetatable(settings, Guest) --[[@as sandbox.Guest]]
  guest.keeper, guest.channel = keeper, channel
  guest.shell = guest.shell or core.stat("/bin/bash") and "/bin/bash" or "/bin/sh"
  guest.environment = {
    PATH = guest.home .. "/.local/bin:" .. SYSTEM_PATH,
    HOME = guest.home,
    LANG = "C.UTF-8",
    TERM = "dumb",
  }
  local _, err = channel:await_greeting(START_SECONDS)
  if not err then return guest end
  channel:close(err)
  if err.code == "cancelled" then return nil, err end
  local _ <close> = scheduler.shield()
  keeper.gone:wait(START_SECONDS)
  local words = keeper:last_words()
  return nil, errors.new("unavailable", words ~= "" and words or err.message)
end

---@return table
function Guest:info()
  local info = { status = self.channel.failure and "lost" or "running", pid = self.keeper.pid }
  for key, value in pairs(self.details) do
    info[key] = value
  end
  return info
end

---@param failure sandbox.Error
---@return sandbox.Future
function Guest:close(failure)
  self.channel:close(failure)
  return self.keeper.gone
end

-- The channel and the keeper are held by their own fibers, and close when the guest's end does.
function Guest:__gc() self.keeper:dismiss() end

return Guest
