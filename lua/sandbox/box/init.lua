-- Internal: the backend interface. It checks arguments and applies the rules that hold everywhere,
-- and leaves the rest to a provider's driver.
local errors = require "sandbox.errors"
local execute = require "sandbox.box.execute"
local files = require "sandbox.box.files"
local scheduler = require "sandbox.runtime.scheduler"
local search = require "sandbox.box.search"
local transfer = require "sandbox.box.transfer"

---@class sandbox.Supports
---@field execute boolean
---@field delete boolean
---@field staged_writes boolean
---@field named boolean

---@class sandbox.Settings
---@field provider string
---@field env table<string, string>
---@field timeout number
---@field max_output integer

---A sandbox, or another backend.
---@class sandbox.Box
---@field cwd string
---@field supports sandbox.Supports
---@field driver sandbox.Driver Internal.
---@field settings sandbox.Settings Internal.
---@field gone? sandbox.Future Internal: set by the first close.
local Box = { __name = "sandbox.box" }
Box.__index = Box

---@param driver sandbox.Driver
---@param supports sandbox.Supports
---@param settings sandbox.Settings
---@return sandbox.Box
function Box.new(driver, supports, settings)
  return setmetatable(
    { cwd = driver.cwd, supports = supports, driver = driver, settings = settings },
    Box
  )
end

local function closed() return errors.new("closed", "the sandbox is closed; open a new one") end

---@generic F: function
---@param method F
---@param needs? string An entry of `supports`.
---@return F
local function operation(method, needs)
  return function(box, ...)
    if getmetatable(box) ~= Box then
      error("call a sandbox's methods with a colon: box:name()", 2)
    end
    local _ <close> = scheduler.operation()
    if box.gone then return nil, closed() end
    if needs and not box.supports[needs] then
      return nil,
        errors.new("unsupported", "the %s backend has no %s", box.settings.provider, needs)
    end
    if scheduler.cancelled() then return nil, errors.cancelled() end
    return method(box, ...)
  end
end

Box.execute = operation(execute.run, "execute")
Box.save_output = operation(execute.save_output)
Box.glob = operation(search.glob)
Box.grep = operation(search.grep)
Box.ls = operation(files.ls)
Box.stat = operation(files.stat)
Box.read_file = operation(files.read)
Box.write_file = operation(files.write)
Box.edit_file = operation(files.edit)
Box.delete = operation(files.delete, "delete")
Box.upload_files = operation(transfer.upload)
Box.download_files = operation(transfer.download)

---@class sandbox.Info
---@field provider string
---@field status "running"|"lost"|"closed"
---@field cwd string
---@field isolated boolean
---@field id? string
---@field workspace? string The working directory's path on the host.
---@field pid? integer The keeper's.

---@return sandbox.Info
function Box:info()
  local info = self.driver:info()
  info.provider, info.cwd = self.settings.provider, self.cwd
  if self.gone then info.status = "closed" end
  return info
end

---Whether the sandbox could change what the host finds at this path.
---@param host_path string
---@return boolean
function Box:can_write(host_path) return self.driver:can_write(host_path) end

function Box:__close() self.gone = self.gone or self.driver:close(closed()) end

---Ends the sandbox, and waits until its processes and scratch files are gone.
---@return true?, sandbox.Error?
function Box:close()
  self:__close()
  return self.gone:wait()
end

Box.destroy = Box.close

return Box
