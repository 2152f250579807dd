-- Internal: how what the sandbox sees differs from the real workspace.
local files = require "sandbox.helpers.stage.files"
local is_draft = require("sandbox.base.path").is_draft
local stage = require "sandbox.stage"
local versions = require "sandbox.helpers.stage.versions"

---A path that differs. A FIFO, socket or device counts as absent.
---@class sandbox.staged.Item
---@field path string
---@field old? sandbox.stage.Status The host's.
---@field new? sandbox.stage.Status The sandbox's.
---@field root? sandbox.stage.Root The directory that has `new`.
---@field theirs string The version of `old`.
---@field seen string The one that the sandbox started from.
---@field applied? string The one that an apply has written.
---@field conflict? boolean
---@field withheld? string Why no apply writes it.
---@field implied? boolean A directory that comes or goes with what is in it.
---@field is_ignored? true Set only for the history of a workspace.

local changes = { CHUNK = 1 << 20 }

local function octal(digits) return tonumber(digits, 8) end
local OWNERS, OWNER_READS, OWNER_RUNS = octal "700", octal "400", octal "100"
local MOST, READS, RUNS = octal "755", octal "444", octal "111"

---@param status? sandbox.stage.Status
---@return boolean
function changes.is_directory(status) return status ~= nil and status.type == "directory" end

---@param status? sandbox.stage.Status
---@return string? mode As git has it; nil for all but files and links.
function changes.mode(status)
  if not status or status.type == "directory" then return nil end
  if status.type == "link" then return "120000" end
  return status.mode & OWNER_RUNS ~= 0 and "100755" or "100644"
end

---The mode that a file gets on the host. The sandbox decides the owner's bits and whether it runs.
---It may shut others out, but never lets them in.
---@param item sandbox.staged.Item
---@return integer
function changes.mode_for(item)
  local old, new = item.old, assert(item.new).mode
  if not (old and old.type == "file") then return new & MOST | OWNER_READS end
  if new == versions.mode(item.seen) then return old.mode end
  local mode = new & (old.mode | OWNERS) | OWNER_READS
  return new & OWNER_RUNS ~= 0 and mode | new & (mode & READS) >> 2 or mode & ~RUNS
end

local function differs(item, mine)
  if versions.content(mine) ~= versions.content(item.theirs) then return true end
  return item.new and item.new.type == "file" and changes.mode_for(item) ~= item.old.mode
end

local function holds_any(root, path, status)
  for _, name in ipairs(changes.is_directory(status) and stage.list(root, path) or {}) do
    if versions.counted(stage.stat(root, files.join(path, name))) then return true end
  end
  return false
end

---Whether the host has a file in a directory that is not to be deleted with it.
local function has_strangers(host, path, deleted)
  for _, name in ipairs((stage.list(host, path))) do
    if not deleted[files.join(path, name)] then return true end
  end
  return false
end

---@param store sandbox.staged.Store With its records up to date.
---@return sandbox.staged.Item[] items Each directory before what is in it.
function changes.find(store)
  store:check_size(store.records)
  local items, holds, deleted = {}, {}, {}
  local paths = files.sorted(store.records)
  for i = #paths, 1, -1 do
    local path = paths[i]
    local item = { path = path, root = store.upper, seen = store.records[path].seen }
    local mine = item.seen
    -- A kill can leave a draft behind, and it is nobody's change.
    if not (mine == versions.ABSENT and is_draft(path) or store:skips(path)) then
      mine, item.new = store:mine(path)
      item.theirs, item.old = store:theirs(path)
    end
    -- A directory that the sandbox has not changed is still needed for the files in it.
    local is_own = mine ~= item.seen or holds[path] and changes.is_directory(item.new)
    if is_own and item.theirs and differs(item, mine) then
      local was, is = changes.is_directory(item.old), changes.is_directory(item.new)
      local is_blocked = was and item.new and has_strangers(store.host, path, deleted)
      -- A directory that is made again loses nothing.
      local is_changed = versions.content(item.theirs) ~= versions.content(item.seen)
      item.conflict = is_blocked or is_changed and not (is and not item.old) or nil
      item.implied = not (changes.mode(item.old) or changes.mode(item.new))
        and (holds_any(store.upper, path, item.new) or holds_any(store.host, path, item.old))
      deleted[path] = not (item.new or was and has_strangers(store.host, path, deleted))
      items[#items + 1], holds[files.parent(path)] = item, true
    end
  end
  for i = 1, #items // 2 do
    items[i], items[#items + 1 - i] = items[#items + 1 - i], items[i]
  end
  return items
end

---Refuses, before any of it is read, more content than can be hashed or copied in a minute.
---@param items { path: string, new: sandbox.stage.Status? }[]
function changes.check_size(items)
  local total = 0
  for _, item in ipairs(items) do
    local size = item.new and item.new.size or 0
    if size > versions.MAX_BYTES - total then
      local message = "with %s the staged files are over %d GiB; delete some, or roll back"
      files.fail("too_large", message, item.path, versions.MAX_BYTES >> 30)
    end
    total = total + size
  end
end

---@param item sandbox.staged.Item
---@return sandbox.Change
function changes.describe(item)
  local old, new = changes.mode(item.old), changes.mode(item.new)
  local added = not item.old or new and not old
  return {
    path = item.path,
    kind = added and "added" or old and new and "modified" or "deleted",
    is_dir = not (old or new) or nil,
    conflict = item.conflict and not item.withheld or nil,
    withheld = item.withheld and true,
  }
end

return changes
