-- Internal: compares a workspace with its manifest, and copies what has changed into the pack. It
-- decides what is too large to keep.
local Log = require "sandbox.helpers.history.log"
local Mapped = require "sandbox.helpers.history.mapped"
local files = require "sandbox.helpers.stage.files"
local ignored = require "sandbox.helpers.history.ignored"
local outer = require "sandbox.helpers.history.outer"
local stage = require "sandbox.stage"
local tables = require "sandbox.base.tables"
local version = require "sandbox.helpers.history.version"

---@class sandbox.history.Survey
---@field root sandbox.stage.Root
---@field queues? integer[] One is readable once anything has changed. Nil if that could be missed.
---@field generation integer It grows whenever they are replaced.
---@field private log sandbox.history.Log
---@field private limits table<string, integer>
---@field private given table
---@field private poll? function
---@field private outer? { common: string, root: integer, keeps: function, poll: function? }
---@field private pending table<string, string> Paths that have changed, and are not yet recorded.
---@field private reported table<string, any> Those of them that an event has named.
---@field private mapped sandbox.history.Mapped
---@field private covers fun(path: string): boolean
---@field private covered_earlier fun(path: string): boolean By the rules of the last sandbox.
---@field private restored table<string, true>
---@field private round table What is known for just one look at the tree.
local Survey = {}
Survey.__index = Survey

local SMALL_FILE, ENTERS, RULES = 16 << 10, tonumber("500", 8), "rules.v1"

local function covers_nothing(_) return false end

-- The statuses of directories that were opened, in order and by path. Closing it locks them again.
local Unlocked = {}

function Unlocked:__close()
  for i = #self, 1, -1 do
    pcall(stage.dress, self[i].root, self[i].path, self[i].mode, self[i].uid, self[i].gid)
  end
end

---@param root sandbox.stage.Root
---@param log sandbox.history.Log
---@param given table As for Session.open.
---@return sandbox.history.Survey
function Survey.new(root, log, given)
  local fields = { root = root, log = log, limits = given.limits, given = given, pending = {} }
  fields.covers, fields.covered_earlier, fields.restored = covers_nothing, covers_nothing, {}
  fields.reported = {}
  fields.generation, fields.mapped = 0, Mapped.new(root, given.workspace, given.limits)
  return setmetatable(fields, Survey)
end

local function matcher(covered)
  if not (covered and (next(covered.names) or covered.globs[1])) then return covers_nothing end
  local globs = {}
  for i, pattern in ipairs(covered.globs) do
    globs[i] = assert(stage.glob(pattern))
  end
  return function(path)
    while path ~= "" do
      if covered.names[path] then return true end
      for _, matches in ipairs(globs) do
        if matches(covered.prefix .. "/" .. path .. "/") then return true end
      end
      path = files.parent(path)
    end
    return false
  end
end

---@private
---@param layout? sandbox.git.Layout
function Survey:graft(layout)
  if self.outer and layout and self.outer.common == layout.common then return end
  if self.outer then stage.close(self.outer.root) end
  self.generation = self.generation + 1
  local is_open, root = pcall(stage.open, layout and layout.common --[[@as string]])
  self.outer = layout
      and is_open
      and { common = layout.common, root = root, keeps = outer.keeper(layout.name) }
    or nil
  stage.graft(self.root, outer.TOP, self.outer and root)
end

---Says which paths the sandbox's rules keep from it. They are neither read nor written. The rules
---are stored for `sandbox undo`, which has none, and would take those paths for new ones.
---@param covered { names: table<string, true>, globs: string[], prefix: string, outer: table? }
function Survey:cover(covered)
  local directory = self.log.directory
  self.covers, self.covered_earlier = matcher(covered), covers_nothing
  if not self.given.only_undoes then
    pcall(files.save, directory, RULES, covered) -- a full disk must not stop an undo
    return self:graft(covered.outer)
  end
  local is_loaded, earlier = pcall(files.load, directory, RULES)
  self.covered_earlier = matcher(is_loaded and earlier)
  self:graft(is_loaded and earlier and earlier.outer or nil)
end

---@param path string
---@return boolean
function Survey:is_covered(path)
  if outer.has(path) then return not (self.outer and self.outer.keeps(path)) end
  return self.covers(path)
end

-- What a run without those rules has recorded can still be taken back.
---@private
function Survey:is_unread(path)
  local is_known = self.log.manifest[path] or self.restored[path]
  return self:is_covered(path)
    or not is_known and not outer.has(path) and self.covered_earlier(path)
end

---@private
function Survey:ignored_top(path, is_directory)
  if outer.has(path) then return nil end
  self.round.top = self.round.top or ignored(self.root, self.given.is_home)
  return self.round.top(path, is_directory)
end

---It gives up as soon as it knows.
---@private
function Survey:is_large(top)
  if self.round.large[top] ~= nil then return self.round.large[top] end
  local entries, bytes, queue = self.limits.ignored_entries, self.limits.ignored_bytes, { top }
  for _, directory in ipairs(queue) do
    local is_listed, names = pcall(stage.list, self.root, directory)
    entries = entries - (is_listed and #names or 0)
    for _, name in ipairs(is_listed and entries >= 0 and names or {}) do
      local is_seen, status = pcall(stage.look, self.root, directory .. "/" .. name)
      if is_seen and status then
        bytes = bytes - status.size
        queue[#queue + 1] = status.type == "directory" and directory .. "/" .. name or nil
      end
    end
    if entries < 0 or bytes < 0 then break end
  end
  self.round.large[top] = entries < 0 or bytes < 0
  return self.round.large[top]
end

-- What was there at first fills only half, which leaves room for the work that follows.
---@private
function Survey:limit(name, path)
  local is_old = self.round.is_first or version.type(self.log.manifest[path]) == "left_out"
  return self.limits[name] * (is_old and 1 or 2)
end

-- What is left out stays so when it is renamed, or an undo would take it for new and remove it.
---@private
function Survey:stays_out(path, status)
  local was_at = next(self.log.left_out) and self.log.left_out[version.left_out(status)]
  return was_at and (was_at ~= path or self.given.only_undoes)
end

-- What is recorded stays so, whatever a sandbox adds to an ignore file.
---@private
function Survey:may_enter(path, count)
  local log = self.log
  if self:is_unread(path) then return false end
  if version.type(log.manifest[path]) == "directory" then return true end
  local status = next(log.left_out) and stage.look(self.root, path)
  if status and self:stays_out(path, status) then return false end
  if math.max(count, log.count) >= self:limit("entries", path) then return false end
  local top = self:ignored_top(path, true)
  return not (top and self:is_large(top))
end

---@private
function Survey:may_keep(path, status)
  local limits, log, size = self.limits, self.log, status.size
  local old = log.manifest[path]
  local growth = size - (old and version.content(old) or 0)
  local room = self:limit("workspace_bytes", path) - log.bytes
  if size > limits.file_bytes or log.pack.used + size > limits.bytes then return false end
  if growth > 0 and growth + self.round.growth > room then return false end
  if size > limits.ignored_bytes and self:ignored_top(path, false) then return false end
  -- The history must not be what fills the user's disk.
  self.round.most = self.round.most
    or log.pack.ending + (stage.room(log.pack.file) or math.maxinteger) // 2
  if log.pack.ending + size > self.round.most then return false end
  self.round.growth = self.round.growth + growth
  return true
end

---What is at a path now, with its content in the pack if that may be.
---@param path string
---@param status? sandbox.stage.Look
---@return string? version
function Survey:version(path, status)
  local log = self.log
  if not status or status.type == "other" then return nil end
  if status.type == "directory" then return version.of(status) end
  local old = log.manifest[path]
  -- When a program closes a map, the event may be the only trace of its writes.
  local is_same = status.stamp ~= 0 and status.stamp == log.stamps[path] and not self.reported[path]
  if is_same and version.type(old) ~= "left_out" then return old end
  if self:stays_out(path, status) then return version.left_out(status) end
  if not self:may_keep(path, status) then
    -- What is there already needs no room.
    local is_read, same = pcall(log.pack.match, log.pack, old, self.root, path, status)
    return is_read and same or version.left_out(status)
  end
  local is_kept, kept = pcall(log.pack.keep, log.pack, self.root, path, status)
  if is_kept then return kept end
  local code = (kept --[[@as table]]).code
  if code == "not_found" then return nil end
  if code ~= "permission_denied" then error(kept, 0) end
  return version.left_out(status)
end

---Forgets what the ignore files said, and how large the trees were.
function Survey:begin_round()
  self.round = { large = {}, growth = 0, is_first = self.log.count == 0 }
end

---@private
function Survey:take_events()
  self:begin_round()
  self.poll = self.poll or stage.watch(self.root, function(...) return self:may_enter(...) end)
  local paths, is_whole, queue = self.poll()
  local graft = self.outer
  self.queues, self.generation = queue and { queue }, self.generation + (is_whole and 1 or 0)
  if graft then
    local function named(rest) return rest == "" and outer.TOP or outer.TOP .. "/" .. rest end
    graft.poll = graft.poll
      or stage.watch(
        graft.root,
        function(rest, count) return self:may_enter(named(rest), count) end
      )
    local found, is_all, other = graft.poll()
    self.queues = queue and other and { queue, other }
    self.generation = self.generation + (is_all and 1 or 0)
    for rest, kind in pairs(found) do
      paths[named(rest)] = kind
    end
    is_whole = is_whole or is_all
  end
  if not is_whole then tables.assign(self.reported, paths) end
  for path in pairs(is_whole and self.log.manifest or {}) do
    paths[path] = paths[path] or "gone"
  end
  for path, kind in pairs(self.pending) do
    paths[path] = paths[path] or kind
  end
  paths[""] = "directory" -- the watcher does not report its mode
  self.pending = paths
end

---Opens the directories that were just closed to their owner, or what was changed in them would
---be found only later, and pass for the user's doing.
---@private
---@param unlocked table
function Survey:unlock(unlocked)
  local count = #unlocked
  for path, kind in pairs(self.pending) do
    local old = kind == "unreadable" and self.log.manifest[path]
    local status = version.type(old) == "directory"
      and select(2, pcall(stage.look, self.root, path))
    local is_locked = status and status.type == "directory" and status.mode & ENTERS ~= ENTERS
    if is_locked and not unlocked[path] and version.of(status) ~= old then
      status.root, status.path = self.root, path
      local mode = status.mode | ENTERS
      if pcall(stage.dress, self.root, path, mode, status.uid, status.gid) then
        unlocked[#unlocked + 1], unlocked[path] = status, status
      end
    end
  end
  if #unlocked == count then return end
  self:take_events()
  return self:unlock(unlocked)
end

---Has the next survey look at a path, whatever the watcher says.
---@param path string
function Survey:doubt(path)
  self.pending[path], self.restored[path] =
    self.pending[path] or "gone", self.given.only_undoes or nil
end

---The changes of mapped files for which no event came. Without room, a file stays as recorded.
---@private
function Survey:silent_changes()
  local log, mapped, changes = self.log, self.mapped, {}
  local due = mapped:take(function(path)
    local is_kept = self.pending[path] or version.type(log.manifest[path]) == "file"
    return is_kept and not self:is_unread(path)
  end)
  for _, status in ipairs(due) do
    local path, used = status.path, log.pack.used
    if not self.pending[path] and status.size <= mapped.room then
      local old, new = log.manifest[path], self:version(path, status)
      if version.type(new) == "file" and (new ~= old or log.stamps[path] ~= 0) then
        changes[path] = Log.change(path, old, new, 0)
      end
      mapped.room = mapped.room - (log.pack.used - used)
    end
  end
  if next(mapped.paths) then self.queues = nil end
  return changes
end

---Call `settle` once they are in the log.
---@param is_ahead? boolean Nobody waits for it yet. It gives up if the host goes meanwhile.
---@return table<string, string> changes By path, each from Log.change.
---@return table<string, string> silent More of them, made through a map at a time that is unknown.
function Survey:changes(is_ahead)
  self.mapped:refresh(is_ahead)
  self:take_events()
  local unlocked <close> = setmetatable({}, Unlocked)
  self:unlock(unlocked)
  local log, changes, large, looked = self.log, {}, {}, 0
  local function compare(path, status)
    local old, new = log.manifest[path], self:version(path, status)
    local is_entered = self.pending[path] == "directory" or version.type(old) == "directory"
    if version.type(new) == "directory" and not is_entered then new = version.left_out(status) end
    local stamp = status and status.type ~= "directory" and status.stamp or 0
    if new ~= old or new and stamp ~= log.stamps[path] then
      changes[path] = Log.change(path, old, new, stamp)
    end
    looked = looked + 1 + (status and status.size >> 14 or 0)
    if is_ahead and looked > 1024 then
      looked = 0
      if stage.is_alone() then files.fail("cancelled", "the host has gone") end
    end
  end
  for path in pairs(self.pending) do
    -- What is in a directory that cannot be entered counts as unchanged.
    local is_seen, status = pcall(stage.look, self.root, path) ---@type boolean, table?
    if is_seen and not self:is_unread(path) then
      if status and self.mapped.paths[path] then status.stamp = 0 end
      if status and status.size > SMALL_FILE then
        status.path, large[#large + 1] = path, status
      else
        compare(path, unlocked[path] or status)
      end
    end
  end
  table.sort(large, function(a, b) return a.size < b.size end) -- if not all fit, most do
  for _, status in ipairs(large) do
    compare(status.path, status)
  end
  return changes, self:silent_changes()
end

function Survey:settle()
  self.pending, self.reported = {}, {}
end

return Survey
