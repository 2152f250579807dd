-- Internal: writes to the real workspace so that a crash leaves either nothing or a journal from
-- which the rest is done. The journal is STATE/apply.journal, format version 1, since an unnamed
-- sandbox's own directory goes with its host. New files wait in a directory of the workspace, so
-- that each step is a rename.
local changes = require "sandbox.helpers.stage.changes"
local files = require "sandbox.helpers.stage.files"
local stage = require "sandbox.stage"

---@class sandbox.staged.Step
---@field path string
---@field old? string The mark of the file that goes.
---@field puts? boolean Whether a file comes.
---@field rmdir? integer The mode of the directory that goes.
---@field mkdir? integer The mode of the one that comes.

---@class sandbox.staged.Journal
---@field version integer
---@field workspace string
---@field spare string The directory where step N has the files "new N" and "old N".
---@field steps? sandbox.staged.Step[] Absent until every new file is on disk.

local journal = {}

local NAME, VERSION, FEW = "apply.journal", 1, 32
-- The journal without its steps. It is written beforehand, so that ending takes no space.
local ENDING = "apply.ending"
local MOST = tonumber("755", 8)

-- Unlike a stamp it leaves out the time of the last change, which linking a file sets.
local function mark(status)
  if not status or status.type == "directory" then return nil end
  return ("%x %x %x %x"):format(status.inode, status.size, status.modified, status.mode)
end

---Does the steps that are still to do, and tells `undo` how to take each back.
---@param entry sandbox.staged.Journal
---@param host sandbox.stage.Root
---@param undo function[]
---@param unexpected fun(path: string) Called for a path that is not as the journal has it.
local function advance(entry, host, undo, unexpected)
  local steps = assert(entry.steps)
  local function move(from, to)
    stage.rename(host, from, host, to)
    undo[#undo + 1] = function() stage.rename(host, to, host, from) end
  end
  for i = #steps, 1, -1 do
    local step, path = steps[i], steps[i].path
    if step.rmdir and stage.rmdir(host, path) then
      undo[#undo + 1] = function() stage.mkdir(host, path, step.rmdir) end
    elseif step.old and not step.puts then
      local found = mark(stage.stat(host, path))
      if found == step.old then
        move(path, ("%s/old %d"):format(entry.spare, i))
      elseif found then
        unexpected(path)
      end
    end
  end
  for i, step in ipairs(steps) do
    local path, found = step.path, stage.stat(host, step.path)
    local new, old = ("%s/new %d"):format(entry.spare, i), ("%s/old %d"):format(entry.spare, i)
    local placed = changes.is_directory(stage.stat(host, files.parent(path)))
    if step.mkdir and placed and not found then
      stage.mkdir(host, path, step.mkdir)
      stage.take_owner(host, files.parent(path), host, path)
      undo[#undo + 1] = function() stage.rmdir(host, path) end
    elseif step.puts and stage.stat(host, new) then
      local fits = found and step.old and mark(found) == step.old
      if not (fits or placed and not found and (not step.old or stage.stat(host, old))) then
        unexpected(path)
      elseif found and stage.link(host, path, host, old) then -- so it is never missing
        stage.rename(host, new, host, path)
        undo[#undo + 1] = function() stage.rename(host, old, host, path) end
      else
        if found then move(path, old) end
        move(new, path)
      end
    end
  end
end

-- One flush of the file system is the quicker way for many files, but waits for others' writes.
local function flush(host, steps, path_of)
  if #steps > FEW then return stage.sync(host, "", true) end
  for i, step in ipairs(steps) do
    local path = path_of(step, i)
    if stage.stat(host, path) then stage.sync(host, path) end
  end
end

local function finish(state, entry, host)
  flush(host, entry.steps or {}, function(step) return files.parent(step.path) end)
  local had_steps = entry.steps
  entry.steps = nil -- from here on, a missing spare file says nothing about its step
  if stage.stat(state, ENDING) then
    stage.rename(state, ENDING, state, NAME)
  elseif had_steps then
    files.save(state, NAME, entry)
  end
  stage.remove(host, entry.spare)
  stage.remove(state, NAME)
end

local function closing(descriptor)
  return setmetatable({}, { __close = function() stage.close(descriptor) end })
end

local function recover(state, directory)
  local entry = files.load(state, NAME)
  if not entry then return end
  if entry.version ~= VERSION then
    files.fail("unsupported", "%s/%s is from a newer release; upgrade", directory, NAME)
  end
  if not changes.is_directory(stage.stat(stage.open("/"), entry.workspace:sub(2))) then
    stage.remove(state, ENDING)
    return stage.remove(state, NAME)
  end
  local host = stage.open(entry.workspace)
  local _ <close> = closing(host)
  local _ <close> = closing(stage.lock(host, ""))
  local pending = entry.steps and stage.stat(host, entry.spare)
  ---@type any
  local failure = pending and select(2, pcall(advance, entry, host, {}, function() end))
  if failure then
    local message = "cannot finish an interrupted apply in %s (%s); mend that, or remove %s/%s"
    files.fail(failure.code, message, entry.workspace, failure.message, directory, NAME)
  end
  finish(state, entry, host)
end

---Finishes any apply that was cut short; a file that the host has changed since then is left as it
---is. Then runs `work` as the only one that applies from this state directory, or to `host`.
---@param directory string The state directory.
---@param host? sandbox.stage.Root
---@param work? fun(state: sandbox.stage.Root): table
---@return table?
function journal.exclusively(directory, host, work)
  local state = stage.open(directory)
  local _ <close> = closing(state)
  local _ <close> = closing(stage.lock(state, "apply.lock"))
  recover(state, directory)
  if not (host and work) then return nil end
  local _ <close> = closing(stage.lock(host, ""))
  return work(state)
end

---New files get the present time, so that build tools see them as changed. They keep the order that
---they had in the sandbox, or an output that was stale there would pass for fresh.
local function date(host, items, copies)
  local order, now = {}, stage.time()
  for i in pairs(copies) do
    order[#order + 1] = items[i].new.type == "file" and i or nil
  end
  table.sort(order, function(a, b) return items[a].new.modified > items[b].new.modified end)
  local later
  for _, i in ipairs(order) do
    if later and items[i].new.modified < later then now = now - 1 end
    later = items[i].new.modified
    stage.restore(host, copies[i], changes.mode_for(items[i]), now)
  end
end

local function prepare(entry, host, items, copies)
  local steps = {}
  stage.mkdir(host, entry.spare, files.PRIVATE)
  for i, item in ipairs(items) do
    local puts, new = changes.mode(item.new) ~= nil, ("%s/new %d"):format(entry.spare, i)
    if puts then
      stage.copy(item.root, item.path, host, new, changes.mode_for(item))
      copies[i] = new
      local owner = item.path
      while not stage.stat(host, owner) do
        owner = files.parent(owner)
      end
      stage.take_owner(host, owner, host, new)
    end
    steps[i] = {
      path = item.path,
      old = mark(item.old),
      puts = puts or nil,
      rmdir = changes.is_directory(item.old) and item.old.mode or nil,
      mkdir = changes.is_directory(item.new) and item.new.mode & MOST | files.PRIVATE or nil,
    }
  end
  date(host, items, copies)
  flush(host, steps, function(_, i) return ("%s/new %d"):format(entry.spare, i) end)
  stage.sync(host, entry.spare)
  return steps
end

---Makes all the changes, or raises having made none.
---@param state sandbox.stage.Root From `exclusively`.
---@param store sandbox.staged.Store
---@param id string
---@param items sandbox.staged.Item[]
---@param last_check fun(copies: table<integer, string>) Raises if the apply must not begin after
---all. It gets the path in the workspace at which each item's new file waits.
function journal.commit(state, store, id, items, last_check)
  local host, undo, copies = store.host, {}, {}
  local spare = ".sandbox-apply-" .. id
  local entry = { version = VERSION, workspace = store.workspace, spare = spare }
  files.save(state, NAME, entry)
  local ok, failure = pcall(function()
    local steps = prepare(entry, host, items, copies)
    last_check(copies)
    files.save(state, ENDING, entry)
    entry.steps = steps
    files.save(state, NAME, entry, true)
    advance(
      entry,
      host,
      undo,
      function(path)
        files.fail("conflict", "the host changed %s during the apply; nothing was applied", path)
      end
    )
  end)
  for i = ok and 0 or #undo, 1, -1 do
    undo[i]()
  end
  finish(state, entry, host)
  if not ok then error(failure, 0) end
end

return journal
