-- Internal: one sandbox's staged writes, in staged/ of its directory. Format version 2:
--   state          { version }
--   upper, work    overlayfs's own
--   records        a log of sandbox.staged.Record, by path
--   marks, pack    the checkpoints (checkpoints.lua)
--   applying       what they need to know of an apply that is under way
--   reserve        disk space, which is given up when there is no other
-- A path with no record shows the host's file. One with a record shows what `upper` has, and is
-- deleted if that is nothing: so whiteouts and attributes can be lost, and made again.
local Log = require "sandbox.helpers.staging.log"
local changes = require "sandbox.helpers.stage.changes"
local files = require "sandbox.helpers.stage.files"
local stage = require "sandbox.stage"
local versions = require "sandbox.helpers.stage.versions"

---@class sandbox.staged.Record
---@field seen string The version of the host's file that the sandbox started from.
---@field stamp? string Of the host's file, when it last was `seen`.
---@field mine? string The sandbox's version, as long as its file has the stamp `own`.
---@field own? string
---@field released? true It is on its way out of `upper`.

---@class sandbox.staged.Store
---@field path string
---@field root sandbox.stage.Root
---@field host sandbox.stage.Root The real workspace.
---@field upper sandbox.stage.Root
---@field view? sandbox.stage.Root The overlay, while the sandbox runs.
---@field guest? integer A pidfd, for as long.
---@field workspace string
---@field records table<string, sandbox.staged.Record>
---@field unmarked? table<string, true> Paths that may have changed since the last checkpoint.
---@field oversized table<string, true> Paths in `upper` that are too long to work with.
---@field noted? integer A time up to which all writes have records. Nil if all have.
---@field excluded table<string, true> Paths that a rule or another mount covers.
---@field [string] any What notes.lua and checkpoints.lua keep.
local Store = { VERSION = 2 }
Store.__index = Store

local MAX_PATH, MAX_DEPTH, RESERVE_BYTES = 4000, 512, 256 << 10

local function create(self)
  for _, name in ipairs { "upper", "work" } do
    stage.mkdir(self.root, name, assert(stage.stat(self.host, "")).mode | files.PRIVATE)
  end
  local fits, failure = pcall(stage.mark, self.root, "work")
  if not fits then
    local message = "cannot stage writes in %s (%s); pass a state_dir on ext4, XFS or Btrfs"
    files.fail("unsupported", message, self.path, failure and failure.message)
  end
end

local function load(self)
  self.upper, self.log = stage.open(self.path .. "/upper"), Log.open(self.root, "records")
  for _, entry in ipairs(self.log.entries) do
    for path, record in pairs(entry.set) do
      self.records[path] = record or nil
    end
    self.noted = entry.noted
  end
  self.lines, self.log.entries = #self.log.entries, {}
end

---Waits until no other process has it open.
---@param request table `directory`, `workspace`, and what `obey` takes.
---@return sandbox.staged.Store
function Store.open(request)
  local self = { path = request.directory .. "/staged", workspace = request.workspace }
  self.state_directory = request.state
  self.records, self.pending, self.oversized = {}, {}, {}
  setmetatable(self, Store):obey(request)
  if request.creates then
    local above = stage.open(files.parent(request.directory))
    for _, part in ipairs { "", "/workspace", "/staged" } do
      stage.mkdir(above, request.directory:match("[^/]*$") .. part, files.PRIVATE)
    end
    stage.close(above)
  end
  self.root, self.host = stage.open(self.path), stage.open(request.workspace)
  self.lock = stage.lock(self.root, "lock")
  local state = files.load(self.root, "state")
  if state and state.version > Store.VERSION then
    files.fail("unsupported", "%s was made by a newer release; upgrade", self.path)
  end
  if state and state.version < Store.VERSION and request.keeper then
    files.fail("unavailable", "an earlier release runs this sandbox; stop it and start it again")
  end
  local is_current = state and state.version == Store.VERSION
  if not is_current then
    for _, name in ipairs { "upper", "records", "marks", "pack" } do
      stage.remove(self.root, name) -- of an attempt that was cut short
    end
    create(self)
  end
  load(self)
  if stage.stat(self.root, "applying") then
    require("sandbox.helpers.staging.checkpoints").recover(self)
  end
  if is_current then return self end
  if state then require "sandbox.helpers.staging.migration"(self, state) end
  files.save(self.root, "state", { version = Store.VERSION }, state ~= nil)
  stage.remove(self.root, "layers")
  stage.remove(self.root, "checkpoints")
  return self
end

function Store:__close()
  self.log:close()
  for _, name in ipairs { "root", "host", "upper", "lock" } do
    stage.close(self[name])
  end
end

---Takes the path rules as they are now.
---@param request { excluded: table<string, true>?, globs: string[]?, cwd: string? }
function Store:obey(request)
  if not request.excluded then return end
  self.excluded, self.cwd, self.globs = request.excluded, request.cwd, {}
  for i, text in ipairs(request.globs or {}) do
    self.globs[i] = stage.glob(text)
  end
end

---Whether a path is none of staging's business.
---@param path string
---@return boolean
function Store:skips(path)
  if path == "" or files.within(self.excluded, path) then return true end
  if #path > MAX_PATH or #path > MAX_DEPTH and select(2, path:gsub("/", "/")) > MAX_DEPTH then
    self.oversized[path] = true
    return true
  end
  for _, matches in ipairs(self.globs) do
    local whole = self.cwd .. "/" .. path
    if matches(whole) then return true end
    for slash in whole:gmatch("()/", #self.cwd + 2) do
      local directory = whole:sub(1, slash --[[@as integer]])
      if matches(directory) then return true end
    end
  end
  return false
end

---Refuses what is over the limits, before any of it is read.
---@param paths table<string, any>
function Store:check_size(paths)
  for path in pairs(self.oversized) do
    -- Of a path that is too long to look at, its start tells.
    if stage.stat(self.upper, files.parent(path:sub(1, MAX_PATH))) then
      local message = "%s... is over %d bytes long or %d directories deep; delete it, or roll back"
      files.fail("too_large", message, path:sub(1, 100), MAX_PATH, MAX_DEPTH)
    end
    self.oversized[path] = nil
  end
  local items = {}
  for path in pairs(paths) do
    items[#items + 1] = { path = path, new = stage.stat(self.upper, path) }
  end
  changes.check_size(items)
end

---@param path string
---@param record? sandbox.staged.Record
function Store:set(path, record)
  self.records[path], self.pending[path] = record, record or false
  if self.unmarked then self.unmarked[path] = true end
end

---@param path string That has a record.
---@return string version The sandbox's.
---@return sandbox.stage.Status?
function Store:mine(path)
  local record, status = self.records[path], versions.counted(stage.stat(self.upper, path))
  local stamp = versions.stamp(status)
  if record.own ~= stamp then
    record.mine, record.own = versions.of(self.upper, path, status), stamp
    self.pending[path] = record
  end
  return assert(record.mine), status
end

---@param path string
---@return string version The host's.
---@return sandbox.stage.Status?
function Store:theirs(path)
  local record, status = self.records[path], versions.counted(stage.stat(self.host, path))
  if record and record.stamp == versions.stamp(status) then return record.seen, status end
  local is_read, version = pcall(versions.of, self.host, path, status)
  return is_read and version or versions.unread(assert(status)), status
end

---Writes down the records that have changed, and `noted`.
function Store:flush()
  local entry = { set = self.pending, noted = self.noted }
  if not pcall(self.log.add, self.log, entry) then
    stage.remove(self.root, "reserve")
    self.log:add(entry)
  end
  self.pending = {}
end

---Keeps room for the mount and the records, so that a sandbox can start on a full disk.
function Store:reserve()
  if stage.stat(self.root, "reserve") then return end
  if not pcall(stage.write, self.root, "reserve", ("r"):rep(RESERVE_BYTES)) then
    stage.remove(self.root, "reserve")
  end
end

---Leaves one line in the log of records.
function Store:compact()
  stage.remove(self.root, "records.new")
  local log = Log.open(self.root, "records.new")
  log:add { set = self.records, noted = self.noted }
  stage.sync(self.root, "records.new")
  stage.rename(self.root, "records.new", self.root, "records")
  self.log, self.pending = log, {}
end

---What `work` gives, as `pcall` does. A user reads the sandbox's files of mode 000 only from inside
---its user namespace, but cannot give a file its group from there, so that is entered at need.
---@param work function
---@param ... any
---@return boolean, any
function Store:attempt(work, ...)
  local ok, result = pcall(work, ...)
  local is_denied = not ok and type(result) == "table" and result.code == "permission_denied"
  if is_denied and not self.guest then error(result, 0) end -- the host tries again
  if is_denied and stage.enter() then return pcall(work, ...) end
  return ok, result
end

return Store
