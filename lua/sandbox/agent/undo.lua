-- Internal: a run's use of the workspace's history, where writes go straight to a host directory.
-- Each call that may write is a span of it. The thread's state has a key for each run:
--   rewind.v1.history:STEP   { run, turn, checkpoint }, or {} if nothing was recorded from there on
local core = require "sandbox.core"
local scheduler = require "sandbox.base.runtime.scheduler"
local tables = require "sandbox.base.tables"
local text = require "sandbox.agent.text"

local undo = { KEY = "rewind.v1.history:" }

local KEY, STEP = undo.KEY, "%012d"
local MAX_LABEL, NAMED, PATIENCE = 120, 5, 5
local WAITING = "still recording this large workspace for undo; the next run will be quicker"

---@param backend table
---@return sandbox.History?
local function history_of(backend)
  local history = backend.history and backend:history()
  return history and history.is_shared and history or nil
end

---A subagent's calls count as those of its parent's step, and the time between them does not.
local function begin_nested(run, parent)
  local history = parent.span and history_of(parent.backend)
  run.has_history = false -- its own thread is never rewound
  if not history or history ~= history_of(run.backend) then return false end
  run.span = tables.copy(parent.span)
  return true, history:pause(parent.span)
end

---Starts the first checkpoint, which goes on while the model is asked.
---@param run sandbox.agent.Run
---@return boolean has_history
---@return table? guard To be closed when the run ends.
function undo.begin(run)
  if run.parent then return begin_nested(run, run.parent) end
  local history = run.agent.rewinds and history_of(run.backend)
  if not history then return false end
  history:warm()
  local _ <close> = scheduler.shield()
  scheduler.wait({}, 0) -- so that it has begun, even if the model never yields
  return true
end

local function give_up(run, step, err)
  run.span = nil
  if run.parent then return give_up(run.parent, step, err) end
  run.context.state:set(KEY .. STEP:format(step), {})
  if err and err.code ~= "cancelled" and err.code ~= "closed" then
    run:notice("this run cannot be taken back from here on: " .. tostring(err))
  end
end

local function name_left_out(run, history, paths)
  local names = table.concat(paths, ", ", 1, math.min(#paths, NAMED))
  if names == "" or names == history.named then return end
  history.named = names
  local more = #paths > NAMED and (" and %d more"):format(#paths - NAMED) or ""
  run:notice(("too large for undo to cover: %s%s"):format(core.repair(names), more))
end

---Before a call that may write.
---@param run sandbox.agent.Run
---@param step integer
function undo.mark(run, step)
  if run.span and not run.parent then run.span.step = step end
  if run.has_history ~= nil then return end
  local history = not run.backend.supports.staged_writes and history_of(run.backend)
  run.has_history = history and true or false
  if not history then return end
  if not run.agent.rewinds then return give_up(run, step) end
  local _, unready = history:await_warm(PATIENCE)
  if unready and unready.code == "timeout" then run:notice(WAITING) end
  local reply, err = history:ask("checkpoint", { names_left_out = true })
  if not reply then return give_up(run, step, err) end
  name_left_out(run, history, reply.left_out)
  local thread, state = run.thread, run.context.state
  local keys = state:keys(KEY) or {}
  local last = keys[1] and state:get(keys[#keys]) or {}
  local goes_on = last.turn == thread.loop_start and not run.context.prompts -- it is resumed
  local kept = { run = goes_on and last.run or core.random_id(), turn = thread.loop_start }
  kept.checkpoint = reply.id
  if kept.run ~= last.run then err = select(2, state:set(KEY .. STEP:format(step), kept)) end
  if err then return give_up(run, step, err) end
  local prompt = (thread.messages[thread.loop_start] or {}).content
  run.span = { run = kept.run, step = step, label = text.shorten(prompt or "", MAX_LABEL) }
end

---Around the work of a tool that may write.
---@param run sandbox.agent.Run
---@param name string The tool's.
---@return table? open For a `<close>` variable.
function undo.span(run, name)
  local history = run.span and history_of(run.backend)
  if not history then return nil end
  local open, err = history:span(run.span, name == "execute")
  if not open then give_up(run, run.span.step, err) end
  return open
end

---@return table? request, string? why_not
local function request_for(state, step)
  local keys, request = state:keys(KEY) or {}, { steps = {}, by = { is_undo = true } }
  for i = #keys, 1, -1 do
    local kept = state:get(keys[i]) or {}
    if not kept.run then break end
    request.steps[kept.run], request.checkpoint = step, kept.checkpoint
    if tonumber(keys[i]:sub(#KEY + 1)) <= step then return request end
  end
  return nil, "no checkpoint was taken before it"
end

---@param run sandbox.agent.Run
---@param step integer The first to take back.
---@return sandbox.Restored? restored
---@return sandbox.Error|string|nil failure A text says why the files cannot be taken back at all.
function undo.take_back(run, step)
  if not history_of(run.backend) then
    return nil, "the sandbox has neither a workspace on this machine nor staged writes"
  end
  local request, why_not = request_for(run.context.state, step)
  if not request then return nil, why_not end
  local restored, err = run.backend:ask_history("rewind", request)
  if err and err.code == "not_found" then
    return nil, "its checkpoint has expired, or is another workspace's"
  end
  return restored, err
end

return undo
