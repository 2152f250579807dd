-- Internal: keeps the records and the view true as the two sides write. It notes what the host had
-- at each path that the sandbox has begun to change, and shows the host's later changes wherever
-- the sandbox has none of its own.
local files = require "sandbox.helpers.stage.files"
local git_index = require "sandbox.helpers.staging.git_index"
local stage = require "sandbox.stage"
local tables = require "sandbox.base.tables"
local versions = require "sandbox.helpers.stage.versions"
local view = require "sandbox.helpers.staging.view"

local notes = {}

local ABSENT, SPOILT = versions.ABSENT, versions.SPOILT
-- What one pass may read of the host's files. Past it, a `touch` by the host counts as a change.
local READ_BYTES, FILE_COST = 256 << 20, 16 << 10

local function is_directory(status) return status ~= nil and status.type == "directory" end

---What the host has at the touched paths that have no record, and below those that hide a tree.
---@return table<string, sandbox.staged.Record> found
---@return table<string, true> hidden Those of them that are not in `upper`.
local function survey(store, touched, looks_below)
  local found, hidden, left = {}, {}, READ_BYTES
  local function take(path, status)
    status = versions.counted(status)
    left = left - (status and status.size + FILE_COST or 0)
    local is_unread = left < 0 and not is_directory(status)
    local seen = status and is_unread and versions.unread(status) or store:theirs(path)
    found[path] = { seen = seen, stamp = versions.stamp(status) }
  end
  local function take_below(directory)
    local is_listed, names = pcall(stage.list, store.host, directory)
    for _, name in ipairs(is_listed and names or {}) do
      local path = files.join(directory, name)
      local status = not store:skips(path) and versions.counted(stage.stat(store.host, path))
      if status and not (store.records[path] or found[path]) then
        take(path, status)
        hidden[path] = not stage.stat(store.upper, path) or nil
      end
      if status and is_directory(status) then take_below(path) end
    end
  end
  for path, kind in pairs(touched) do
    local own = not store:skips(path) and stage.stat(store.upper, path)
    if own and kind == "unreadable" and is_directory(own) then
      store.is_shut_out = true
      stage.list(store.upper, path) -- fails, and is tried again with more rights
    end
    local is_new = own and not (store.records[path] or found[path])
    if own and (is_new or looks_below) then
      local status = stage.stat(store.host, path)
      if is_new and (versions.counted(own) or status) then take(path, status) end
      local identity = is_directory(own) and own.inode .. " " .. (own.born or own.changed)
      if looks_below and is_directory(status) and store.hiders[path] ~= identity then
        store.hiders[path] = identity or nil
        if not identity or select(2, stage.list(store.upper, path)) then take_below(path) end
      end
    end
  end
  return found, hidden
end

---@param is_recent fun(path: string): boolean? Whether the sandbox may have read an older file.
---@param is_unshown fun(path: string): boolean? Whether it cannot have seen the host's at all.
local function adopt(store, found, hidden, is_recent, is_unshown)
  for path, record in pairs(found) do
    local is_spoilt = not versions.is_directory(record.seen) and is_recent(path)
    if not (hidden[path] and is_unshown(path)) then
      store:set(path, is_spoilt and { seen = SPOILT } or record)
    end
  end
end

---Notes what was written while nobody watched, as when the attendant was killed. Only the times of
---the host's files can tell what that did meanwhile, and they err towards a conflict.
---@param store sandbox.staged.Store
---@param all table<string, any> The paths in `upper`.
function notes.catch_up(store, all)
  local since = store.noted
  local function is_recent(path)
    local status = since and stage.stat(store.host, path)
    if status and status.changed >= since then return true end
    return since and path ~= "" and is_recent(files.parent(path))
  end
  store.hiders = {}
  local found, hidden = survey(store, all, since ~= nil)
  adopt(store, found, hidden, is_recent, is_recent)
end

---Whether the view has the host's very file, or lacks it too.
local function shows_through(store, path)
  local shown = versions.counted(stage.stat(store.view, path))
  local real = versions.counted(stage.stat(store.host, path))
  if not (shown and real) or shown.type ~= real.type then return shown == real end
  return is_directory(real)
    or shown.size == real.size
      and shown.modified == real.modified
      and shown.changed == real.changed
end

---Brings a record up to date.
---@param store sandbox.staged.Store
---@param path string
---@return boolean? follows Whether the path is to show the host's new file.
function notes.settle(store, path)
  local record = store.records[path]
  local theirs, status = store:theirs(path)
  local stamp = versions.stamp(status)
  if theirs ~= record.seen and store:mine(path) ~= theirs then
    return record.mine == record.seen or versions.is_cache(path)
  elseif theirs == ABSENT and not stage.stat(store.upper, path) then
    store:set(path, nil)
  elseif record.stamp ~= stamp or record.seen ~= theirs then
    record.seen, record.stamp = theirs, stamp
    store:set(path, record)
  end
end

---@return boolean? follows
local function examine(store, path)
  if store.records[path] then return notes.settle(store, path) end
  if stage.stat(store.upper, path) then -- a job has just written it
    local theirs = store:theirs(path)
    return store:set(path, { seen = versions.is_directory(theirs) and theirs or SPOILT })
  end
  -- The kernel keeps the old file or directory for as long as a process has it open.
  if shows_through(store, path) then return false end
  store:set(path, { seen = ABSENT })
  return true
end

local function follow(store, paths)
  local wishes, behind = {}, {}
  for path in pairs(paths) do
    local ok, follows = true, false
    if not store:skips(path) then
      ok, follows = store:attempt(examine, store, path)
    end
    -- A file that is open for writing may be about to get a change, which then is a conflict.
    if ok and follows and not stage.is_written(store.upper, path) then
      wishes[path] = view.following(store, path)
    else
      behind[path] = follows and true or nil
    end
  end
  local unmet = next(wishes) and view.show(store, wishes, function() end) or {}
  for path, wish in pairs(wishes) do
    if unmet[path] == nil then
      store.shown[path] = store.recent[path] and versions.stamp(stage.stat(store.upper, path))
    elseif wish.version == ABSENT and unmet[path] == false then
      store:set(path, { seen = ABSENT }) -- a directory in which the sandbox has files of its own
    else
      behind[path] = true
    end
  end
  return behind
end

---Has the host's files be read again, whatever their times say.
---@param store sandbox.staged.Store
---@param paths table<string, any>
function notes.doubt(store, paths)
  for path in pairs(paths) do
    local record = store.records[path]
    if record and not record.seen:find("@") then record.stamp = nil end
  end
end

local function poll_host(store)
  local paths, is_whole = store.poll_host()
  notes.doubt(store, is_whole and tables.assign(paths, store.records) or paths)
  for path in pairs(paths) do
    store.moved[path], store.recent[path] = true, true
  end
end

---Starts to watch both sides of a sandbox that runs.
---@param store sandbox.staged.Store
function notes.start(store)
  local function may_enter(path) return store.workspace .. "/" .. path ~= store.state_directory end
  store.poll_host, store.poll_upper = stage.watch(store.host, may_enter), stage.watch(store.upper)
  store.touched, store.moved, store.recent, store.shown = {}, {}, {}, {}
  local all, is_fresh = store.poll_host(), store.noted == nil
  local is_walked, own = pcall(store.poll_upper)
  notes.catch_up(store, is_walked and own or {})
  store.behind = tables.assign(is_fresh and {} or all, store.records)
  stage.forget(store.view)
  -- Only while nothing has run yet, so no git can be writing it.
  local index = git_index.PATH
  if
    is_fresh
    and not (store.records[index] or store:skips(index))
    and git_index.stranger(store.host)
  then
    view.show(store, { [index] = view.following(store, index) }, function() end)
  end
end

---Takes in what both sides have written. It costs two system calls if that is nothing.
---@param store sandbox.staged.Store
---@param is_thorough? boolean Also looks at every record, for what a watcher cannot see.
function notes.update(store, is_thorough)
  local now = stage.time()
  if store.is_shut_out then
    store.poll_upper, store.is_shut_out = stage.watch(store.upper), nil
  end
  -- With too many files staged, commands must still run, to delete them.
  local is_polled, paths, is_whole = pcall(store.poll_upper)
  store.failure = not is_polled and paths or nil
  local touched = tables.assign(store.touched, is_polled and paths or {})
  if is_whole then tables.assign(touched, store.records) end
  local found, hidden = survey(store, touched, true)
  poll_host(store) -- afterwards, so that a file that changed as it was read is among these
  local moved, recent = store.moved, store.recent
  adopt(store, found, hidden, function(p) return recent[p] end, function(p) return moved[p] end)
  local due = tables.assign(store.behind, moved)
  if is_thorough then tables.assign(due, store.records) end
  for path in pairs(touched) do
    local record, shown = store.records[path], store.shown[path]
    if record then
      local own = shown and stage.stat(store.upper, path)
      if shown and not is_directory(own) and shown ~= versions.stamp(own) then
        record.seen, record.stamp = SPOILT, nil -- what overwrote it may have read the older one
      end
      record.own, due[path] = nil, true
      if shown then store:set(path, record) end
      if store.unmarked then store.unmarked[path] = true end
    end
  end
  if store.view and next(moved) then stage.forget(store.view) end
  if store.view then store.behind = follow(store, due) end
  store.touched, store.moved = {}, {}
  if next(store.pending) or not store.noted then
    store.noted = is_polled and now or store.noted or 0
    pcall(store.flush, store) -- on a full disk they wait for the next time
  end
end

---Says that whatever runs from now on reads the files as they are now.
---@param store sandbox.staged.Store
function notes.begin(store)
  store.recent, store.shown = {}, {}
end

return notes
