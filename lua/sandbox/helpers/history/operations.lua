-- Internal: what a host can ask of a workspace's history. The helper stays between the requests.
local Log = require "sandbox.helpers.history.log"
local Session = require "sandbox.helpers.history.session"
local expiry = require "sandbox.helpers.history.expiry"
local files = require "sandbox.helpers.stage.files"
local report = require "sandbox.helpers.history.report"
local stage = require "sandbox.stage"
local tables = require "sandbox.base.tables"

local operations = {}

local MAX_RUNS = 50

---@type sandbox.history.Session
local session

---An operation that first takes a checkpoint. Any request may have `open`, for Session.open,
---`covered`, `spans`, `is_calm` and `witness`.
local function operation(work)
  return function(request)
    session = session or Session.open(request.open)
    session.spans = request.spans
    if request.covered then
      local _ <close> = session.log:hold()
      session.survey:cover(request.covered)
    end
    return session:exclusively(function(finished)
      session:checkpoint(request)
      return work(request, session.log, finished)
    end)
  end
end

---The index of the first record after a checkpoint.
local function after(log, id)
  local name, number = id:match("^(%x+)%-(%d+)$")
  number = name == log.name and math.tointeger(tonumber(number))
  if not number or number < log.first or number > log:last().number then
    files.fail("not_found", "there is no checkpoint %s of this workspace, or it has expired", id)
  end
  local index = #log.records
  while index > 0 and log.records[index].number > number do
    index = index - 1
  end
  return index + 1
end

---The records that have been taken back, by number.
local function reverted(log)
  local numbers = {}
  for i = #log.records, 1, -1 do
    local record = log.records[i]
    for _, number in ipairs(not numbers[record.number] and record.reverts or {}) do
      numbers[number] = true
    end
  end
  return numbers
end

---@param is_chosen fun(span: sandbox.history.Span, record: sandbox.history.Record): any
local function chooser(is_chosen)
  return function(record)
    local choice
    for _, span in ipairs(record.by or {}) do
      if is_chosen(span, record) then
        choice = choice ~= "sure" and span.unsure and "unsure" or "sure"
      end
    end
    return choice
  end
end

local function plan_for(request, log, start, chooses)
  local make_plan = require "sandbox.helpers.history.plan"
  local function is_covered(path) return session.survey:is_covered(path) end
  if request.all then
    chooses = function(record) return not record.is_foreign and "sure" or nil end
  end
  local plan = make_plan(log, start, chooses, is_covered)
  plan.by, plan.reverts = request.by, {}
  for i = start, #log.records do
    local record = log.records[i]
    plan.reverts[#plan.reverts + 1] = chooses(record) and record.number or nil
  end
  return plan
end

local function take_back(request, log, start, chooses)
  local plan = plan_for(request, log, start, chooses)
  local reply = report.plan(log, plan)
  if request.dry_run then
    local patch = report.patch(session.survey.root, log, log.manifest, plan.wanted)
    reply.text = patch.text
    tables.assign(reply.changes, patch.changes) -- the same as its first, and marked if ignored
    log:forget() -- a merge may have added to the pack
    return reply
  end
  return report.outcome(reply, plan, session:restore(plan))
end

local function deletes(record)
  for _, _, new in Log.each(record) do
    if not new then return true end
  end
end

---The runs that have changed anything and have not been taken back, the latest first.
local function runs(log)
  local found, by_id, gone = {}, {}, reverted(log)
  for i = #log.records, 1, -1 do
    local record = log.records[i]
    for _, span in ipairs(not gone[record.number] and record.by or {}) do
      if span.run and (not span.unsure or deletes(record)) then
        local run = by_id[span.run] or { id = span.run, label = span.label, time = record.time }
        found[#found + 1] = not by_id[span.run] and run or nil
        by_id[span.run], run.start, run.last = run, i, run.last or i
      end
    end
  end
  -- A run comes before one that it has started, and takes that back too.
  table.sort(
    found,
    function(a, b) return a.last > b.last or a.last == b.last and a.start < b.start end
  )
  return found, gone
end

operations.checkpoint = operation(function(request, log)
  local id = ("%s-%d"):format(log.name, log.changed)
  local left_out = request.names_left_out and report.left_out(log) or nil
  return { id = id, left_out = left_out, loan = session:lend() }
end)

operations.versions = operation(function(request, log)
  local versions = {}
  for _, path in ipairs(request.paths) do
    versions[path] = log.manifest[path] or false
  end
  for i = #log.records, after(log, request.checkpoint), -1 do
    for path, old in Log.each(log.records[i]) do
      if versions[path] ~= nil then versions[path] = old or false end
    end
  end
  return { versions = versions }
end)

local function of_box(request)
  return chooser(function(span) return span.box == request.by.box end)
end

---What a sandbox has changed since a checkpoint.
operations.diff = operation(function(request, log)
  local old, new, chooses = {}, {}, of_box(request)
  for i = after(log, request.checkpoint), #log.records do
    if chooses(log.records[i]) then
      for path, before, now in Log.each(log.records[i]) do
        ---@cast path string
        if before ~= now and not session.survey:is_covered(path) then
          if new[path] == nil then old[path] = before end
          new[path] = now or false
        end
      end
    end
  end
  return report.patch(session.survey.root, log, old, new)
end)

operations.rollback = operation(
  function(request, log)
    return take_back(request, log, after(log, request.checkpoint), of_box(request))
  end
)

---`steps` has, for each run, the first of its steps to take back.
operations.rewind = operation(function(request, log)
  local gone = reverted(log)
  local chooses = chooser(function(span, record)
    local first = not gone[record.number] and request.steps[span.run]
    return first and span.step >= first
  end)
  return take_back(request, log, after(log, request.checkpoint), chooses)
end)

operations.undo = operation(function(request, log, finished)
  -- Whoever repeats an undo that was cut short does not mean the run before it.
  if finished and not request.dry_run then return tables.assign(finished, { was_begun = true }) end
  local found, gone = runs(log)
  local run = found[1]
  if not run then return files.fail("not_found", "no run is left to take back") end
  local chooses = chooser(
    function(span, record) return span.run == run.id and not gone[record.number] end
  )
  return tables.assign(take_back(request, log, run.start, chooses), { run = run })
end)

---Takes back the latest undo or rewind.
operations.redo = operation(function(request, log)
  local gone = reverted(log)
  for i = #log.records, 1, -1 do
    local undo = log.records[i]
    if undo.by and undo.by[1].is_undo and not gone[undo.number] then
      return take_back(request, log, i, chooser(function(_, record) return record == undo end))
    end
  end
  files.fail("not_found", "no undo is left to take back")
end)

operations.runs = operation(function(_, log)
  local listed = {}
  for i, run in ipairs((runs(log))) do
    listed[i] = i <= MAX_RUNS and { time = run.time, label = run.label } or nil
  end
  return { runs = listed, left_out = report.left_out(log) }
end)

function operations.sweep(request)
  expiry.sweep(stage.open(request.home .. "/history"), request.seconds, true)
end

---The host has gone, maybe in the middle of a command.
function operations.leave()
  if session then session:close() end
end

return operations
