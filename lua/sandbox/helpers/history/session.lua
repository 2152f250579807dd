-- Internal: one process's use of a workspace's history. It takes the checkpoints, and says in each
-- whose changes it holds.
local Log = require "sandbox.helpers.history.log"
local Survey = require "sandbox.helpers.history.survey"
local escape = require "sandbox.base.escape"
local expiry = require "sandbox.helpers.history.expiry"
local files = require "sandbox.helpers.stage.files"
local git = require "sandbox.helpers.history.git"
local outer = require "sandbox.helpers.history.outer"
local report = require "sandbox.helpers.history.report"
local restore = require "sandbox.helpers.history.restore"
local spans = require "sandbox.services.spans"
local stage = require "sandbox.stage"
local tables = require "sandbox.base.tables"
local version = require "sandbox.helpers.history.version"

---What a supervisor saw a command write.
---@class sandbox.history.Witness
---@field paths sandbox.Written
---@field is_partial? boolean It may have written more in the workspace.

---@class sandbox.history.Session
---@field log sandbox.history.Log
---@field survey sandbox.history.Survey
---@field spans string This session's that are open from the next checkpoint on, packed.
---@field private name string Of its file.
---@field private file? integer
---@field private may_be_shared? boolean Other sessions may have files.
---@field private loan? integer The survey's generation when the host was last lent its queues.
---@field private limits table<string, integer>
---@field private inputs table<string, true> See git.trust.
local Session = {}
Session.__index = Session

local function make_below(parent, name)
  local root = stage.open(parent)
  stage.mkdir(root, name, files.PRIVATE)
  stage.close(root)
  return stage.open(parent .. "/" .. name)
end

---@param given table `id`, `workspace`, `limits`, `is_home`, `only_undoes`, and `home`, the
---directory that the histories are kept in. With `view`, the arguments of `stage.find_view`, the
---workspace is an overlay.
---@return sandbox.history.Session
function Session.open(given)
  local name = escape.hex(stage.sha256(given.workspace):sub(1, 16))
  if given.only_undoes and not stage.stat(stage.open(given.home), "history/" .. name) then
    files.fail(
      "not_found",
      "no agent has worked in %s lately, with this state directory",
      given.workspace
    )
  end
  local histories = make_below(given.home, "history")
  pcall(expiry.sweep, histories, given.limits.seconds) -- another process may be at it too
  local directory
  repeat
    directory = make_below(given.home .. "/history", name)
    local users = stage.file(directory, "users")
    stage.flock(users, "shared")
  until stage.size(users)
  local self = { name = "session-" .. given.id, limits = given.limits, spans = "", inputs = {} }
  self.log, self.may_be_shared = Log.open(directory), true
  local top = given.view and stage.find_view(table.unpack(given.view))
    or stage.open(given.workspace)
  self.survey = Survey.new(top, self.log, given)
  return setmetatable(self, Session)
end

local function unsure(span) return tables.merge(span, { unsure = true }) end

local function read(file) return spans.unpack(stage.read_at(file, 0, stage.size(file) or 0)) end

---The session's file says which of its spans are open, and is locked for as long as it lives.
---@private
function Session:register()
  if self.file then return self.file end
  self.log:append {} -- which has the others look for it
  local file = stage.file(self.log.directory, self.name)
  stage.flock(file, "shared") -- the host may still have an earlier helper's lock
  self.file = file
  return file
end

---Who may have been at work since the last checkpoint.
---@private
---@return sandbox.history.Span[] own
---@return sandbox.history.Span[] others The spans of other sessions.
---@return string[] ended The files of those that have died.
---@return boolean is_alone No other session has a span that goes on.
function Session:actors()
  local directory, others, ended, is_alone = self.log.directory, {}, {}, true
  local may_be_shared = false
  for _, name in ipairs(self.may_be_shared and stage.list(directory, "") or {}) do
    if name == self.name then
      self:register()
    elseif name:find("^session%-") then
      local file = stage.file(directory, name)
      local has_died = stage.flock(file, "alone_or_fail")
      for _, span in ipairs(read(file)) do
        others[#others + 1], is_alone = has_died and unsure(span) or span, is_alone and has_died
      end
      stage.close(file)
      ended[#ended + 1], may_be_shared = has_died and name or nil, true
    end
  end
  self.may_be_shared = may_be_shared
  return self.file and read(self.file) or {}, others, ended, is_alone
end

---Whose a change is that this session was not seen to make: that of any other that is at work.
local function suspects(own, others)
  local sure, all = {}, tables.append({}, others)
  for _, span in ipairs(others) do
    sure[#sure + 1] = not span.unsure and span or nil
  end
  for _, span in ipairs(own) do
    all[#all + 1] = unsure(span)
  end
  return sure[1] and sure or all
end

local function joined(changes)
  local list = {}
  for _, change in pairs(changes) do
    list[#list + 1] = change
  end
  return table.concat(list)
end

-- A mode can be set through a descriptor, which no supervisor sees.
local function is_only_mode(change)
  local _, old, new = Log.each { changes = change }()
  if not (old and new) or version.type(old) ~= version.type(new) then return false end
  return select(3, version.content(old)) == select(3, version.content(new))
end

---Takes out of `changes` those that the command was not seen to make. A command can mislead the
---supervisor, so the workspace's stay suspect. In the git directory outside it cannot.
---@param witness? sandbox.history.Witness
---@return string doubtful, string foreign
local function take_unseen(changes, witness)
  local doubtful, foreign, paths = {}, {}, witness and witness.paths or {}
  local is_exact = witness and not witness.is_partial and not paths[""]
  paths[""] = nil
  for path, change in pairs(changes) do
    local list = outer.has(path) and foreign or is_exact and doubtful
    local is_unseen = list and paths[path] == nil and not files.within(paths, path)
    if is_unseen and (list == foreign or not is_only_mode(change)) then
      list[#list + 1], changes[path] = change, nil
    end
  end
  return table.concat(doubtful), table.concat(foreign)
end

---Brings the log up to date with the workspace, and with `spans`.
---@param how { is_calm: boolean?, is_ahead: boolean?, witness: sandbox.history.Witness? } It is
---calm if no process of this sandbox can be running.
function Session:checkpoint(how)
  local log = self.log
  local by_path, silent = self.survey:changes(how.is_ahead)
  local doubtful, foreign = take_unseen(by_path, how.witness)
  doubtful = doubtful .. joined(silent)
  local changes, own, others, ended, is_alone = joined(by_path), self:actors()
  local function record(list, by) log:append { changes = list, by = by[1] and by or nil } end
  if changes ~= "" then record(changes, tables.append(tables.append({}, own), others)) end
  -- These come second, so that an undo which starts at the command's changes meets them.
  if foreign ~= "" then log:append { changes = foreign, is_foreign = true } end
  if doubtful ~= "" then record(doubtful, suspects(own, others)) end
  self.survey:settle()
  for _, name in ipairs(ended) do
    stage.remove(log.directory, name)
  end
  if self.spans ~= "" or own[1] then stage.write_at(self:register(), 0, self.spans .. spans.END) end
  for path in pairs(log.fresh) do
    local text = log.manifest[path]
    self.inputs[path] = text and git.may_be_input(path, text) or nil
  end
  log.fresh = {}
  local trusted = is_alone and how.is_calm and git.trust(log, self.inputs)
  if trusted then log:append { trusted = trusted } end
end

---Lets the host go on by itself until something changes (drivers/local/standstill.lua).
---@return integer? loan Nil if a checkpoint could have work to do without that.
function Session:lend()
  local survey = self.survey
  if not (self.file and survey.queues) or next(self.inputs) then return nil end
  if self.loan ~= survey.generation then
    local message = spans.LOAN:pack(survey.generation, #survey.queues + 1)
    self.loan = stage.lend(message, self.file, table.unpack(survey.queues)) and survey.generation
      or nil
  end
  return self.loan
end

---Carries out the plan that is the last record, and records what that has changed.
---@private
---@return sandbox.history.Restore
function Session:finish_restore()
  local log = self.log
  local plan = assert(log:last().plan)
  -- Against an apply. A sandbox can hold this lock too, which must not prevent an undo.
  local is_locked, lock = pcall(stage.lock, self.survey.root, "")
  local is_done, done = pcall(restore, self.survey, log, plan)
  if is_locked then stage.close(lock) end
  if not is_done then error(done, 0) end
  for path in pairs(done.touched) do
    self.survey:doubt(path)
  end
  local changes, own = self.survey:changes(), {}
  for path in pairs(done.touched) do
    own[path], changes[path] = changes[path], nil
  end
  local reverts = not next(done.failures) and plan.reverts or nil
  log:append { changes = joined(own), by = { plan.by }, reverts = reverts }
  self:checkpoint {}
  return done
end

---@param plan sandbox.history.Plan
---@return sandbox.history.Restore
function Session:restore(plan)
  self.log:append { plan = plan }
  self.log:sync() -- what is about to be replaced may have no other copy
  return self:finish_restore()
end

---Runs `work` on a current log, while no other process uses it.
---@param work fun(finished: table?): any It gets the report of an undo that a kill had cut short.
---@return any
function Session:exclusively(work)
  local log <close> = self.log:hold()
  self.may_be_shared = log:catch_up() or self.may_be_shared
  local plan, finished = log:last().plan, nil
  if plan then
    self.survey:begin_round()
    local reply = report.plan(log, plan)
    local done = self:finish_restore()
    finished = plan.by and plan.by.is_undo and report.outcome(reply, plan, done) or nil
  end
  expiry.prune(log, self.limits)
  return work(finished)
end

---A command whose host has died may go on for a moment, so its span is left for the next to end.
function Session:close()
  if not self.file then return end
  local left = {}
  for i, span in ipairs(read(self.file)) do
    left[i] = span.unsure and "" or spans.pack(span, assert(span.box))
  end
  self.spans = table.concat(left)
  if left[1] then self:exclusively(function() self:checkpoint {} end) end
  local _ <close> = self.log:hold()
  if self.spans == "" then stage.remove(self.log.directory, self.name) end
  stage.flock(self.file, "release") -- a child that the host has forked may have a copy
end

return Session
