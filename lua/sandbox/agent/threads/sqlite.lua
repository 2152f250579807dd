-- Internal: threads in a SQLite file that any number of processes share.
-- A run holds its thread's lock, which the kernel drops if the process dies; each save is one
-- transaction. So what is stored is always a state that some run was in, and has one writer.
local State = require "sandbox.agent.threads.state"
local Thread = require "sandbox.agent.threads.thread"
local core = require "sandbox.core"
local errors = require "sandbox.errors"
local json = require "sandbox.json"
local scheduler = require "sandbox.runtime.scheduler"
local sqlite = require "sandbox.sqlite"

---@class sandbox.agent.SqliteStore: sandbox.agent.Store
---@field database? sandbox.sqlite.Database
---@field opening? sandbox.Signal
---@field claimed table<string, sandbox.agent.Thread> A connection's own locks do not bar it.
local Store = {}
Store.__index = Store

local VERSIONS = {
  [[CREATE TABLE threads (
      id TEXT PRIMARY KEY, status TEXT, step INTEGER NOT NULL DEFAULT 0,
      turn INTEGER NOT NULL DEFAULT 0, updated_at INTEGER);
    CREATE INDEX threads_by_status ON threads (status);
    CREATE TABLE thread_messages (
      thread TEXT NOT NULL REFERENCES threads ON DELETE CASCADE, position INTEGER NOT NULL,
      step INTEGER NOT NULL, turn INTEGER NOT NULL, message TEXT NOT NULL,
      PRIMARY KEY (thread, position));
    CREATE TABLE thread_work (
      thread TEXT NOT NULL REFERENCES threads ON DELETE CASCADE, position INTEGER NOT NULL,
      item TEXT NOT NULL, PRIMARY KEY (thread, position));
    CREATE TABLE thread_state (
      thread TEXT NOT NULL REFERENCES threads ON DELETE CASCADE, key BLOB NOT NULL,
      is_json INTEGER NOT NULL, bytes BLOB NOT NULL, PRIMARY KEY (thread, key));
    CREATE TABLE thread_key (id INTEGER PRIMARY KEY CHECK (id = 1), key TEXT NOT NULL)]],
}

-- thread_work holds the open calls, counted back from the last one, and at 0 the queued prompts.
local PROMPTS = 0

---@param path string
---@return sandbox.agent.Store
function Store.new(path)
  -- Fixed now, in case the host changes its directory.
  if not path:find("^/") then path = (core.realpath(".") or ".") .. "/" .. path end
  return setmetatable({ path = path, claimed = {} }, Store)
end

local function open(self)
  local database, err = sqlite.open(self.path)
  if not database then return nil, err end
  local rows
  rows, err = database:migrate("threads", VERSIONS)
  if rows then
    local sql = "INSERT OR IGNORE INTO thread_key VALUES (1, ?); SELECT key FROM thread_key"
    rows, err = database:query(sql, core.random_id() .. core.random_id())
  end
  if not rows then
    database:close()
    return nil, err
  end
  self.key = rows[1].key
  return database
end

---@return sandbox.sqlite.Database?, sandbox.Error?
function Store:connect()
  local _ <close> = scheduler.shield()
  while self.opening do
    scheduler.wait(self.opening)
  end
  if self.database then return self.database end
  local signal = {}
  self.opening = signal
  local _ <close> = setmetatable({}, {
    __close = function()
      self.opening = nil
      scheduler.notify(signal)
    end,
  })
  local database, err = open(self)
  self.database = database
  return database, err
end

function Store:query(sql, ...)
  local database, err = self:connect()
  if not database then return nil, err end
  return database:query(sql, ...)
end

---@return table?, sandbox.Error?
function Store:decode(id, text)
  scheduler.breathe()
  local value = json.decode(text)
  if type(value) == "table" then return value end
  return nil, errors.new("io_error", "thread %s in %s is damaged; forget it", id, self.path)
end

---@return sandbox.agent.Thread?, sandbox.Error?
function Store:lock(id)
  local database, err = self:connect()
  if not database then return nil, err end
  if self.claimed[id] then return Thread.busy(id) end
  local thread = Thread.new(self, id)
  self.claimed[id] = thread
  local rows, failure = database:query("SELECT take_lock(?) AS taken", self.key .. id)
  if rows and rows[1].taken == 1 then return thread end
  self.claimed[id] = nil
  if not rows then return nil, failure end
  return Thread.busy(id)
end

function Store:load(thread)
  local id = thread.id
  local found, err = self.database:batch {
    { "INSERT OR IGNORE INTO threads (id) VALUES (?)", id },
    { "SELECT status, step, turn FROM threads WHERE id = ?", id },
    { "SELECT message FROM thread_messages WHERE thread = ? ORDER BY position", id },
    { "SELECT position, item FROM thread_work WHERE thread = ? ORDER BY position DESC", id },
  }
  if not found then return nil, err end
  thread.status, thread.step, thread.turn = found[2][1].status, found[2][1].step, found[2][1].turn
  for i, row in ipairs(found[3]) do
    local message, damaged = self:decode(id, row.message)
    if not message then return nil, damaged end
    for _, call in ipairs(message.tool_calls or {}) do
      thread.ids[call.id] = true
    end
    thread.messages[i] = message
  end
  thread.stored_messages, thread.stored_work = #thread.messages, {}
  for _, row in ipairs(found[4]) do
    local item, damaged = self:decode(id, row.item)
    if not item then return nil, damaged end
    thread.stored_work[row.position] = row.item
    if row.position == PROMPTS then
      thread.prompts = item
    else
      table.insert(thread.calls, item)
    end
  end
  return true
end

function Store:claim(id)
  local thread, err = self:lock(id)
  if not thread then return nil, err end
  local ok, failure = self:load(thread)
  if ok then return thread end
  self:release(thread)
  return nil, failure
end

function Store:release(thread)
  -- A claim that never saved leaves no thread behind.
  if not thread.status then
    self:query("DELETE FROM threads WHERE id = ? AND status IS NULL", thread.id)
  end
  self:query("SELECT drop_lock(?)", self.key .. thread.id)
  self.claimed[thread.id] = nil
end

-- Only the first call changes while a run goes on; the others do only around a wait.
local function work_changes(thread, statements)
  local id, stored, calls = thread.id, thread.stored_work, thread.calls
  local function put(position, item)
    local text = item and json.encode(item)
    if text == stored[position] then return end
    stored[position] = text
    statements[#statements + 1] = text
        and { "REPLACE INTO thread_work VALUES (?, ?, ?)", id, position, text }
      or { "DELETE FROM thread_work WHERE thread = ? AND position = ?", id, position }
  end
  for position = #stored, #calls + 1, -1 do
    put(position, nil)
  end
  for position = 1, #calls do
    local entry = calls[#calls + 1 - position]
    if position == #calls or entry.held or not stored[position] then put(position, entry) end
  end
  put(PROMPTS, thread.prompts[1] and thread.prompts)
end

function Store:save(thread)
  local id, step, turn = thread.id, thread.step, thread.turn
  local sql = "UPDATE threads SET status = ?, step = ?, turn = ?, updated_at = ? WHERE id = ?"
  local statements = { { sql, thread.status, step, turn, os.time(), id } }
  for position = thread.stored_messages + 1, #thread.messages do
    local message = json.encode(thread.messages[position])
    statements[#statements + 1] =
      { "INSERT INTO thread_messages VALUES (?, ?, ?, ?, ?)", id, position, step, turn, message }
  end
  thread.stored_messages = #thread.messages
  work_changes(thread, statements)
  local saved, err = self.database:batch(statements)
  return saved and true, err
end

function Store:waiting(id)
  local rows, err = self:query(
    ([[SELECT id, item FROM threads JOIN thread_work ON thread = id
       WHERE status = 'waiting' AND position > 0 AND %s ORDER BY id, position DESC]]):format(
      id and "id = ?" or "? IS NULL"
    ),
    id
  )
  if not rows then return nil, err end
  local threads = {}
  for i, row in ipairs(rows) do
    if i == 1 or rows[i - 1].id ~= row.id then
      threads[#threads + 1] = { id = row.id, calls = {} }
    end
    local entry, damaged = self:decode(row.id, row.item)
    if not entry then return nil, damaged end
    table.insert(threads[#threads].calls, entry)
  end
  return threads
end

function Store:list()
  local rows, err = self:query [[
    SELECT id, status, step AS steps, updated_at,
      CASE status WHEN 'running' THEN lock_taken((SELECT key FROM thread_key) || id) END AS taken
    FROM threads WHERE status IS NOT NULL ORDER BY id]]
  if not rows then return nil, err end
  for _, row in ipairs(rows) do
    row.status = Thread.shown_status(row.status, row.taken == 1 or self.claimed[row.id] ~= nil)
    row.taken = nil
  end
  rows.changes = nil
  return rows
end

function Store:forget(id)
  local thread <close>, err = self:lock(id)
  if not thread then return nil, err end
  local deleted, failure = self:query("DELETE FROM threads WHERE id = ?", id)
  return deleted and true, failure
end

function Store:close()
  if not self.database or next(self.claimed) then return end
  self.database:close()
  self.database = nil
end

function Store:state(id) return State.new(self, id) end

function Store:read_state(id, key)
  local sql = "SELECT is_json, bytes FROM thread_state WHERE thread = ? AND key = ?"
  local rows, err = self:query(sql, id, sqlite.blob(key))
  return rows and rows[1] and { bytes = rows[1].bytes, is_json = rows[1].is_json == 1 }, err
end

function Store:write_state(id, key, stored)
  local database, unopened = self:connect()
  if not database then return nil, unopened end
  local name, thread = sqlite.blob(key), self.claimed[id]
  local sql = "REPLACE INTO thread_state VALUES (?, ?, ?, ?)"
  local statements = {
    stored and { sql, id, name, stored.is_json, sqlite.blob(stored.bytes) }
      or { "DELETE FROM thread_state WHERE thread = ? AND key = ?", id, name },
    -- A value may come from a model call, such as a summary, and that call then counts.
    thread and { "UPDATE threads SET turn = max(turn, ?) WHERE id = ?", thread.turn, id },
  }
  local saved, err = database:batch(statements)
  if err and err.code == "conflict" then return State.forgotten(id) end
  return saved and true, err
end

function Store:state_keys(id, prefix)
  local sql = [[SELECT key FROM thread_state WHERE thread = ? AND key >= ?
    AND (length(?2) = 0 OR substr(key, 1, length(?2)) = ?2) ORDER BY key]]
  local rows, err = self:query(sql, id, sqlite.blob(prefix))
  if not rows then return nil, err end
  local keys = {}
  for i, row in ipairs(rows) do
    keys[i] = row.key
  end
  return keys
end

return Store
