-- Internal: the repositories and buckets of one sandbox. Each is downloaded on the host, where the
-- credentials are, and the sandbox is shown the directory. They are in its own directory, as
-- mounts/ID/N, but for writable buckets (copies.lua).
local Helper = require "sandbox.drivers.local.helper"
local cleanup = require "sandbox.base.runtime.cleanup"
local copies = require "sandbox.drivers.local.mounts.copies"
local core = require "sandbox.core"
local credentials = require "sandbox.drivers.local.mounts.credentials"
local drafts = require "sandbox.drivers.local.drafts"
local environment = require "sandbox.drivers.local.mounts.environment"
local errors = require "sandbox.errors"
local remote = require "sandbox.drivers.local.mounts.remote"
local variables = require "sandbox.services.host.variables"

local FETCH_SECONDS, MAX_SIZE = 600, 16 << 30
-- stylua: ignore
local FOR_GIT = {
  "HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "SSH_AUTH_SOCK",
  "GIT_SSH_COMMAND", "GIT_SSL_CAINFO", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM",
}

---@class sandbox.Mounts
---@field private config table
---@field private state string
---@field private directory string The sandbox's.
---@field private id string
---@field private own string It exists for as long as this very sandbox does.
---@field private claim? sandbox.core.Descriptor On a directory that no keeper has yet.
---@field private attendant? { helper: sandbox.Helper, orders: table[] }
local Mounts = {}
Mounts.__index = Mounts

---@param driver sandbox.LocalDriver
---@return sandbox.Mounts
function Mounts.new(driver)
  return setmetatable({
    config = driver.config,
    state = driver.state,
    directory = driver.directory,
    id = driver.id,
    own = driver.directory .. "/mounts/" .. driver.id,
  }, Mounts)
end

local function is_synced(mount) return mount.bucket and mount.writable end

---A mount keeps its download when `exact` has changed the list around it.
---@private
function Mounts:slot(index) return (self.config.mount_slots or {})[index] or index end

---@private
function Mounts:place(index)
  if not is_synced(self.config.mounts[index]) then return self.own .. "/" .. self:slot(index) end
  return copies.path(self.state, self.id .. "-" .. self:slot(index))
end

---The directory of the host that a mount shows.
---@param index integer
---@return string
function Mounts:source(index) return self:place(index) .. "/files" end

---@private
function Mounts:untrusted()
  local directories = { self.state, self.config.workspace }
  for _, mount in ipairs(self.config.mounts) do
    if mount.writable and mount.source then table.insert(directories, mount.source) end
  end
  return directories
end

---What is stored with a bucket's copy, so that it can be synced when all else is gone.
---@private
function Mounts:record(mount)
  local is_s3 = remote.kind(mount) == "s3"
  local endpoint = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
  local region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
  return {
    version = copies.VERSION,
    bucket = mount.bucket,
    target = mount.target,
    endpoint = mount.endpoint or is_s3 and endpoint or nil,
    region = mount.region or is_s3 and region or nil,
    max_size = mount.max_size or MAX_SIZE,
    credentials = credentials.storable(remote.credentials[mount]),
    owner = self.own,
    untrusted = self:untrusted(),
  }
end

---@private
---@return sandbox.Error?
function Mounts:download(index, mount)
  local values, err = credentials.resolve(remote.kind(mount), remote.credentials[mount])
  if not values then return err end
  local timeout = mount.timeout or FETCH_SECONDS
  local _, failure = Helper.run({
    module = "sandbox.helpers.mounts.operations",
    operation = "fetch",
    mount = mount,
    record = mount.bucket and self:record(mount),
    credentials = values,
    env = environment(self:untrusted(), mount.git and FOR_GIT or nil),
    draft = self.own .. "/draft",
    place = self:place(index),
  }, { timeout = timeout })
  if failure and failure.code == "timeout" then
    return errors.new("timeout", "it took over %g s; give the mount a longer timeout", timeout)
  end
  return failure
    and errors.new(failure.code, core.repair(credentials.scrub(failure.message, values)))
end

---Downloads those that are not there yet, which after the first start is none.
---@return sandbox.Error?
function Mounts:fetch()
  if not (self.config.name or core.stat(self.own)) then
    self.claim = drafts.claim(self.directory)
  end
  for _, directory in ipairs { self.directory .. "/mounts", self.own, self.state .. "/buckets" } do
    local made, err = core.mkdir(directory)
    if not made then return err end
  end
  for index, mount in ipairs(self.config.mounts) do
    local err = not (mount.source or core.stat(self:place(index))) and self:download(index, mount)
    if err then
      self:attend()
      if err.code == "cancelled" then return err end
      return errors.new(err.code, "cannot mount %s: %s", mount.git or mount.bucket, err.message)
    end
  end
  return self:attend()
end

---@private
function Mounts:orders()
  local orders = {}
  for index, mount in ipairs(self.config.mounts) do
    if is_synced(mount) then
      orders[#orders + 1] =
        copies.order(self.state, self.id .. "-" .. self:slot(index), remote.credentials[mount])
    end
  end
  return orders
end

---Starts the process that syncs when this handle ends, however that comes about.
---@return sandbox.Error?
function Mounts:attend()
  local orders = not self.attendant and self:orders() or {}
  if not orders[1] then return nil end
  local ends_with = not self.config.name and self.own or nil
  local helper, err = copies.start_sync { orders = orders, attends = true, after = ends_with }
  self.attendant = helper and { helper = helper, orders = orders }
  return err
end

---@param on_conflict? string
---@return sandbox.Synced?, sandbox.Error?
function Mounts:sync(on_conflict) return copies.sync(self:orders(), on_conflict) end

---The last sync, of a sandbox that has been destroyed.
---@return sandbox.Synced?, sandbox.Error?
function Mounts:finish()
  self:attend()
  self:abandon()
  local attendant = self.attendant
  self.attendant = nil
  if not attendant then return self:sync() end
  return copies.outcome(attendant.orders, attendant.helper:wait())
end

---Has the last sync begin. Safe in a finalizer.
function Mounts:abandon()
  if self.attendant then self.attendant.helper:hang_up() end
end

---Ends the handle's part. Never yields.
---@param gone sandbox.Future When the sandbox has been let go.
---@return sandbox.Future synced
function Mounts:release(gone)
  self:abandon()
  local attendant, claim = self.attendant, self.claim
  self.attendant, self.claim = nil, nil
  if claim then claim:close() end
  if not attendant then return gone end
  return cleanup.start(function()
    gone:wait()
    return select(2, copies.outcome(attendant.orders, attendant.helper:wait()))
  end)
end

return Mounts
