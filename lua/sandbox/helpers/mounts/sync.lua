-- Internal: gives a bucket what a sandbox has changed in its copy, and touches no other object.
-- rclone never reads the copy, where a link could appear at any moment: it is given an outbox.
local Copy = require "sandbox.helpers.mounts.copy"
local Rclone = require "sandbox.helpers.mounts.rclone"
local escape = require "sandbox.base.escape"
local files = require "sandbox.helpers.stage.files"
local programs = require "sandbox.helpers.mounts.programs"
local stage = require "sandbox.stage"

local MAX_LISTED, MAX_NAMED, MAX_KEY = 100, 5, 1024
local LOCK_PAUSE_SECONDS = 0.05
local READABLE = tonumber("600", 8)

---@class sandbox.mounts.Sync
---@field root sandbox.stage.Root
---@field record table
---@field on_conflict? string
---@field is_last boolean The sandbox is gone, and the copy goes once this has succeeded.
---@field manifest table<string, { stamp: string, object: sandbox.mounts.Object?, hash: string? }>
---@field rclone sandbox.mounts.Rclone
---@field changed table<string, { stamp: string, size: integer, hash: string? }>
---@field removed string[]
---@field skipped string[] This and the next two are lists of paths.
---@field conflicts string[]
---@field unnamable string[]
---@field uploaded integer
---@field deleted integer
local Sync = {}
Sync.__index = Sync

local function keys(set)
  local list = {}
  for key in pairs(set) do
    list[#list + 1] = key
  end
  return list
end

local function is_same(a, b)
  if not (a and b) then return a == b end
  if a.hash ~= "" and b.hash ~= "" then return a.hash == b.hash end
  return a.size == b.size and a.time == b.time
end

-- rclone spells control characters with signs of its own, and would take those signs for them.
function Sync:can_name(path)
  local is_plain = utf8.len(path) and not (path:find("%c") or path:find("\xE2\x90[\x80-\xA1]"))
  local prefix = self.record.bucket:match("//[^/]*(.*)")
  return is_plain and not path:find("\u{201B}") and #prefix + #path <= MAX_KEY
end

-- A write through a mapping, or in the same tick as a scan, may leave the stamp as it was.
function Sync:has_changed(path, file)
  local known = self.manifest[path] or {}
  if file.stamp ~= known.stamp then return true end
  return self.is_last and known.hash and known.hash ~= self:hash("files/" .. path)
end

function Sync:hash(path) return escape.hex(stage.md5(self.root, path)) end

function Sync:compare()
  local regular, others = Copy.scan(self.root)
  for path, file in pairs(regular) do
    if self:has_changed(path, file) then
      if self:can_name(path) then
        self.changed[path] = file
      else
        table.insert(self.unnamable, path)
      end
    end
  end
  self.skipped = keys(others)
  for path in pairs(self.manifest) do
    -- A link in a file's place does not say that its object should go.
    if not (regular[path] or files.within(others, path)) then
      table.insert(self:can_name(path) and self.removed or self.skipped, path)
    end
  end
end

function Sync:make_parents(path)
  for slash in path:gmatch("()/") do
    stage.mkdir(self.root, "outbox/" .. path:sub(1, slash - 1), files.PRIVATE)
  end
end

---@return table<string, sandbox.mounts.Object>
function Sync:fill_outbox()
  Copy.check_size(self.changed, self.record)
  stage.mkdir(self.root, "outbox", files.PRIVATE)
  local root, ours = self.root, {}
  for path in pairs(self.changed) do
    local from, to = "files/" .. path, "outbox/" .. path
    self:make_parents(path)
    local copied, err = pcall(stage.copy, root, from, root, to, READABLE)
    if not copied and stage.stat(root, from) then error(err) end
    local status = copied and stage.stat(root, to)
    if status and status.type == "file" then
      self.changed[path].hash = self:hash(to)
      ours[path] = { size = status.size, time = "", hash = self.changed[path].hash }
    else -- it has gone or become a link since the scan, which is for the next sync
      stage.remove(root, to)
      self.changed[path] = nil
    end
  end
  return ours
end

function Sync:settle(path, object)
  local file = self.changed[path]
  self.manifest[path] = { stamp = file.stamp, hash = file.hash, object = object }
end

---@return string[] Those that are to be sent.
function Sync:choose(ours, theirs)
  local chosen = {}
  for path in pairs(self.changed) do
    local known, now = (self.manifest[path] or {}).object, theirs[path]
    if now and is_same(now, ours[path]) then -- only touched, or sent by a sync that was cut short
      self:settle(path, now)
    elseif not now or is_same(now, known) or self.on_conflict == "ours" then
      table.insert(chosen, path)
    elseif self.on_conflict == "theirs" then
      self:settle(path, known)
      table.insert(self.skipped, path)
    else
      table.insert(self.conflicts, path)
    end
  end
  return chosen
end

function Sync:upload()
  local rclone, ours = self.rclone, self:fill_outbox()
  if not next(ours) then return end
  local chosen = self:choose(ours, rclone:list(keys(self.changed)))
  if not chosen[1] then return end
  local sent, why = rclone:try({ "copy", "--ignore-times", "outbox", rclone.root }, chosen)
  local listed, stored = pcall(rclone.list, rclone, chosen)
  if not listed then error(sent and stored or { message = why }, 0) end
  for _, path in ipairs(chosen) do
    local now, mine = stored[path], ours[path]
    if
      now
      and mine
      and (is_same(now, mine) or sent and now.hash == "" and now.size == mine.size)
    then
      self:settle(path, now)
      self.uploaded = self.uploaded + 1
    elseif sent then -- someone has replaced it already
      table.insert(self.conflicts, path)
    end
  end
  if not sent then files.fail("io_error", "%s", why) end
end

function Sync:delete()
  local theirs, chosen = self.rclone:list(self.removed), {}
  for _, path in ipairs(self.removed) do
    if theirs[path] then
      table.insert(
        is_same(theirs[path], self.manifest[path].object) and chosen or self.skipped,
        path
      )
    end
  end
  if chosen[1] then self.rclone:must({ "delete", self.rclone.root }, chosen) end
  for _, path in ipairs(self.removed) do
    self.manifest[path] = nil
  end
  self.deleted = #chosen
end

-- Uploads come first, so that a file that was renamed is never in neither place.
function Sync:exchange()
  if next(self.changed) then self:upload() end
  if self.removed[1] and not (self.conflicts[1] or self.unnamable[1]) then self:delete() end
end

---@return string[] The first few, as the sandbox sees them.
function Sync:inside(paths, most)
  table.sort(paths)
  local shown = {}
  for i = 1, math.min(#paths, most) do
    shown[i] = self.record.target .. "/" .. paths[i]
  end
  return shown
end

function Sync:name_some(paths)
  local more = #paths > MAX_NAMED and (" and %d more"):format(#paths - MAX_NAMED) or ""
  return table.concat(self:inside(paths, MAX_NAMED), ", "):gsub("%c", "?") .. more
end

function Sync:check_complete()
  if self.conflicts[1] then
    local message = "someone else has written %s meanwhile; choose with on_conflict, ours or theirs"
    local conflicts = self:inside(self.conflicts, MAX_LISTED)
    error { message = message:format(self:name_some(self.conflicts)), conflicts = conflicts }
  elseif self.unnamable[1] then
    local message = "rename %s: a key is up to %d bytes of UTF-8, with no control character"
    files.fail("invalid_path", message, self:name_some(self.unnamable), MAX_KEY)
  end
end

---The copy, once no other sync has it. Nil if one has removed it.
local function take(top, path)
  if not stage.stat(top, path:sub(2)) then return nil end
  local locked, root = pcall(function()
    local opened = stage.open(path)
    local lock = stage.file(opened, "lock")
    while not stage.flock(lock, "alone_or_fail") do
      stage.await({}, LOCK_PAUSE_SECONDS) -- to sleep through a long upload would count as stuck
    end
    return opened
  end)
  if not stage.stat(top, path:sub(2)) then return nil end
  return locked and root or error(root, 0)
end

---@param order table From sandbox.mounts.copies.
---@param on_conflict? string
---@return sandbox.Synced
return function(order, on_conflict)
  if order.unreadable then files.fail("unsupported", "%s", order.unreadable) end
  local top = stage.open("/")
  local root = take(top, order.path)
  if not root then return { uploaded = 0, deleted = 0, skipped = {} } end
  local is_last = not stage.stat(top, order.record.owner:sub(2))
  local sync = setmetatable({
    root = root,
    record = order.record,
    on_conflict = on_conflict,
    is_last = is_last,
    manifest = files.load(root, "manifest") or files.fail("io_error", "its manifest is missing"),
    changed = {},
    removed = {},
    conflicts = {},
    unnamable = {},
    uploaded = 0,
    deleted = 0,
  }, Sync)
  sync:compare()
  if next(sync.changed) or sync.removed[1] then
    if order.missing then files.fail("invalid_argument", "%s", order.missing) end
    sync.rclone = Rclone.new(
      programs.runner(order.path, order.env),
      order.path,
      order.record,
      order.credentials
    )
    stage.remove(root, "outbox")
    local done, err = pcall(sync.exchange, sync)
    stage.remove(root, "outbox")
    files.save(root, "manifest", sync.manifest, true)
    if not done then error(err, 0) end
  end
  sync:check_complete()
  if is_last then
    stage.rename(top, order.path:sub(2), top, order.trash:sub(2))
    pcall(stage.remove, top, order.trash:sub(2)) -- or else a keeper sweeps it up
  end
  return {
    uploaded = sync.uploaded,
    deleted = sync.deleted,
    skipped = sync:inside(sync.skipped, MAX_LISTED),
  }
end
