-- Internal: checkpoints of staged changes. Contents go to a pack, and the log `marks` has:
--   { id, set }     a checkpoint, with each sandbox.staged.Mark that differs from the one before
--   { applied }     an apply: by path, the mark of what it replaced, with `after`, the new version
-- While an apply is under way, its entry waits in the file `applying`, with its `place` in the log.
local Log = require "sandbox.helpers.staging.log"
local Pack = require "sandbox.helpers.history.pack"
local files = require "sandbox.helpers.stage.files"
local stage = require "sandbox.stage"
local tables = require "sandbox.base.tables"
local versions = require "sandbox.helpers.stage.versions"
local view = require "sandbox.helpers.staging.view"

---A staged change.
---@class sandbox.staged.Mark
---@field version string
---@field seen string
---@field kept? string The content, in the pack.
---@field modified? integer
---@field root? sandbox.stage.Root Where the content is, if it is in no pack.

local checkpoints = {}

local ABSENT, APPLYING = versions.ABSENT, "applying"

local function merge(marks, set)
  for path, mark in pairs(set or {}) do
    marks[path] = mark or nil
  end
end

local function learn(store, marks)
  for _, mark in pairs(marks) do
    if mark and mark.kept then store.pack:learn(mark.kept) end
  end
end

local function open(store)
  if store.marks then return store.marks end
  store.marks, store.pack, store.marked = Log.open(store.root, "marks"), Pack.open(store.root), {}
  for _, entry in ipairs(store.marks.entries) do
    merge(store.marked, entry.set)
    learn(store, entry.set or entry.applied)
  end
  return store.marks
end

local function append(store, entry)
  store.marks:add(entry)
  table.insert(store.marks.entries, entry)
  merge(store.marked, entry.set)
end

---Stores what is at a path.
---@param store sandbox.staged.Store
---@param root sandbox.stage.Root
---@param path string
---@param version string
---@param seen string
---@return sandbox.staged.Mark
function checkpoints.keep(store, root, path, version, seen)
  open(store)
  local look = version:find("^[fl]") and stage.look(root, path)
  local kept = look and store.pack:keep(root, path, look) or nil
  local status = kept and stage.stat(root, path)
  if not (kept or versions.is_directory(version)) then version = ABSENT end
  return { version = version, seen = seen, kept = kept, modified = status and status.modified }
end

---Adds a checkpoint that has just these marks.
---@param store sandbox.staged.Store
---@param id string
---@param marks table<string, sandbox.staged.Mark>
function checkpoints.add(store, id, marks)
  open(store)
  local set = {}
  for path in pairs(store.marked) do
    set[path] = false
  end
  append(store, { id = id, set = tables.assign(set, marks) })
end

---The staged changes at some paths, where they differ from the last checkpoint's.
local function news(store, paths)
  local set = {}
  store:check_size(paths)
  for path in pairs(paths) do
    local record, before = not store:skips(path) and store.records[path], store.marked[path]
    local mine = record and store:mine(path)
    if not (record and mine) or mine == record.seen then
      if before then set[path] = false end
    elseif not before or before.version ~= mine or before.seen ~= record.seen then
      set[path] = checkpoints.keep(store, store.upper, path, mine, record.seen)
    end
  end
  return set
end

---@param store sandbox.staged.Store
---@param id string For a new one.
---@return string id
function checkpoints.take(store, id)
  local entries = open(store).entries
  local set = news(store, store.unmarked or tables.merge(store.marked, store.records))
  local last = entries[#entries]
  if next(set) or not (last and last.id) then
    append(store, { id = id, set = set })
  else
    id = last.id
  end
  store.unmarked = store.hears_writes and {} or nil
  return id
end

---Keeps what an apply is about to replace, or a checkpoint would show what was applied after it.
---@param store sandbox.staged.Store
---@param items sandbox.staged.Item[]
---@return fun() announce To call once the items have their `applied` versions, before any write.
---@return fun(is_applied: boolean) conclude
function checkpoints.before_apply(store, items)
  local applied = {}
  for _, item in ipairs(open(store).entries[1] and items or {}) do
    applied[item.path] = checkpoints.keep(store, store.host, item.path, item.theirs, item.theirs)
  end
  local function announce()
    if not next(applied) then return end
    for _, item in ipairs(items) do
      applied[item.path].after = item.applied
    end
    files.save(store.root, APPLYING, { applied = applied, place = #store.marks.entries + 1 })
  end
  local function conclude(is_applied)
    if is_applied and next(applied) then append(store, { applied = applied }) end
    stage.remove(store.root, APPLYING)
  end
  return announce, conclude
end

local function has_written(store, applied)
  for path, mark in pairs(applied) do
    local found = store:theirs(path) -- its mode may be narrower than the sandbox's
    if found ~= mark.seen and versions.content(found) == versions.content(mark.after) then
      return true
    end
  end
  return false
end

---Finishes an apply that was cut short. Only the workspace can tell whether it had begun to write.
---@param store sandbox.staged.Store
function checkpoints.recover(store)
  require("sandbox.helpers.staging.journal").exclusively(store.state_directory)
  local is_loaded, left = pcall(files.load, store.root, APPLYING) -- a power cut may have emptied it
  local is_unlogged = is_loaded and left and left.place == #open(store).entries + 1
  if left and is_unlogged and has_written(store, left.applied) then
    learn(store, left.applied)
    append(store, { applied = left.applied })
  end
  stage.remove(store.root, APPLYING)
end

---The changes that show what a checkpoint did, over the workspace as later applies have left it.
---@param store sandbox.staged.Store
---@param id string
---@return table<string, sandbox.staged.Mark>
function checkpoints.find(store, id)
  local marks, is_past = {}, false
  for _, entry in ipairs(open(store).entries) do
    if not is_past then merge(marks, entry.set) end
    for path, replaced in pairs(is_past and entry.applied or {}) do
      local mark = marks[path] or replaced
      -- If the host wrote in between, taking the apply back would take that back too.
      local is_unbroken = versions.content(mark.seen) == versions.content(replaced.seen)
      marks[path] = tables.merge(mark, { seen = is_unbroken and replaced.after or versions.SPOILT })
    end
    is_past = is_past or entry.id == id
  end
  if is_past then return marks end
  return files.fail("not_found", "this sandbox has no checkpoint %q", id:sub(1, 64))
end

---The staged changes as they are now, with their contents left in place.
---@param store sandbox.staged.Store
---@return table<string, sandbox.staged.Mark>
function checkpoints.present(store)
  local marks = {}
  store:check_size(store.records)
  for path, record in pairs(store.records) do
    local mine = store:mine(path)
    if mine ~= record.seen then
      marks[path] = { version = mine, seen = record.seen, root = store.upper }
    end
  end
  return marks
end

local function wish_for(store, path, mark)
  local function put(root, name)
    if mark.root then return stage.copy(mark.root, path, root, name) end
    store.pack:write(mark.kept, root, name)
    if mark.version:find("^f") then
      stage.restore(root, name, assert(versions.mode(mark.version)), mark.modified)
    end
  end
  return { version = mark.version, seen = mark.seen, put = put }
end

local function add_parents(set, path)
  while path ~= "" and not set[files.parent(path)] do
    path = files.parent(path)
    set[path] = true
  end
end

---Shows marks that the host's newer files are in the way of. They hide those, and conflict.
local function force(store, marks, blocked, mounted)
  local wishes = {}
  for path in pairs(blocked) do
    wishes[path] = tables.merge(wish_for(store, path, marks[path]), { seen = versions.SPOILT })
    local parents = {}
    add_parents(parents, path)
    for parent in pairs(parents) do
      if stage.stat(store.view or store.upper, parent) and store:theirs(parent):find("^[fl]") then
        wishes[parent] = { version = "d755", seen = versions.SPOILT }
      end
    end
  end
  local path, failure = next(view.show(store, wishes, function(each) return not mounted[each] end))
  if failure then error(failure, 0) end
  if path then files.fail("conflict", "cannot restore %s: a path rule holds it in place", path) end
end

---Makes the marks the sandbox's only staged changes.
---@param store sandbox.staged.Store
---@param marks table<string, sandbox.staged.Mark>
function checkpoints.restore(store, marks)
  local wishes, mounted, blocked = {}, {}, {}
  for path in pairs(store.excluded) do
    add_parents(mounted, path)
  end
  local needed = tables.copy(mounted)
  for path in pairs(tables.merge(store.records, marks)) do
    if not store:skips(path) then
      local wish = marks[path] and wish_for(store, path, marks[path]) or view.following(store, path)
      if wish.version ~= ABSENT then add_parents(needed, path) end
      -- A file that is to go is not read first.
      if wish.version ~= ABSENT and store.records[path] and store:mine(path) == wish.version then
        wish.is_met = true
      end
      wishes[path] = wish
    end
  end
  store.noted = store.noted and 0 -- after a crash, no file without a record can be trusted
  pcall(store.flush, store)
  for path, wish in pairs(wishes) do
    local record = store.records[path]
    if wish.is_met and record.seen ~= wish.seen then store:set(path, { seen = wish.seen }) end
    if wish.is_met then wishes[path] = nil end
  end
  local unmet = view.show(store, wishes, function(path)
    local hides_none = not (store.view and versions.is_directory(store:theirs(path)))
    return hides_none and not needed[path]
  end)
  for path, failure in pairs(unmet) do
    if failure then error(failure, 0) end
    blocked[path] = wishes[path].version ~= ABSENT and marks[path] or nil
    if store.records[path] then store:set(path, { seen = wishes[path].seen }) end
  end
  force(store, marks, blocked, mounted)
  store:flush()
end

return checkpoints
