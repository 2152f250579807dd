-- Internal: works through the tool calls of a reply, so that each gets exactly one tool message.
local chain = require "sandbox.agent.chain"
local decisions = require "sandbox.agent.decisions"
local present = require "sandbox.agent.present"
local questions = require "sandbox.agent.questions"
local result = require "sandbox.agent.result"

---A call with no tool message yet. It is stored, so it is plain data and its text is filtered.
---@class sandbox.agent.Entry
---@field id string
---@field name string
---@field args table
---@field masked? string Set if `args` differ from the real ones: the token of those, in memory.
---@field invalid? string Why it must not run.
---@field started integer How often the tool has been started for it.
---@field questions? sandbox.agent.Question[]
---@field asked? integer
---@field edited? boolean
---@field granted? string The tool's own question that an edit answered.
---@field journal? table<string, { result: sandbox.ToolResult, runs: integer }>
---@field layers? integer The length of the chain that made the journal.
---@field waited? string|true The identity of the sandbox in which it began to wait.
---@field held? boolean Whether it has had its pass behind a call that waits.
---@field answer? sandbox.ToolResult What a middleware answered in that pass.

local calls = {}

local ARGUMENTS_GONE = "not run: its arguments held masked text, and the real text was known only "
  .. "to the process that received the call; make the call again"

-- Whether the tool was started and its result never recorded.
local function interrupted(entry)
  return entry.started > 0 and not (entry.journal and entry.journal["run " .. entry.started])
end

local function attempt(run, entry, held)
  if entry.invalid then return result.failure("invalid_argument", entry.invalid) end
  if interrupted(entry) then return chain.unknown_outcome() end
  local args, refusal = entry.args, nil
  if entry.masked then args = run.unmasked[entry.masked] end
  if not args then refusal = result.failure("blocked", ARGUMENTS_GONE) end
  local identity = run.backend.identity
  if identity and type(entry.waited) == "string" and entry.waited ~= identity then
    refusal = questions.sandbox_lost()
  end
  if refusal and entry.started == 0 then return questions.refusal(entry) or refusal end
  return chain.pass(run, entry, args or entry.args, held, refusal)
end

---@return sandbox.ToolResult? outcome Nil if the call waits.
local function resolve(run, entry)
  questions.apply_edit(entry, false)
  run:announce(entry)
  while not run:halted() do
    local outcome = entry.answer or attempt(run, entry, false)
    if not questions.apply_edit(entry, true) and (outcome or not run:halted()) then
      return outcome
    end
  end
  if interrupted(entry) then return chain.unknown_outcome() end
  if entry.started == 0 then return run:not_run() end
  return result.failure("cancelled", "the call ran, but the run ended before it was reviewed")
end

local function answer(run, entry, outcome)
  local shown = present(run, entry, outcome)
  table.remove(run.thread.calls, 1)
  local failed = shown.is_error or nil
  run:append { role = "tool", tool_call_id = entry.id, content = shown.content, error = failed }
  if not run:save() then return end
  run:emit {
    type = "tool_result",
    id = entry.id,
    name = entry.name,
    content = shown.content,
    is_error = shown.is_error,
    code = shown.code,
  }
end

-- The calls behind one that waits make a pass, so that a reviewer sees all questions at once.
local function hold_the_rest(run)
  for i, entry in ipairs(run.thread.calls) do
    if i > 1 and not entry.held and not run:halted() then
      entry.held, entry.waited = true, run.thread.calls[1].waited
      local outcome = attempt(run, entry, true)
      -- A middleware that served the call itself has done the work, and must not do it twice.
      local served = outcome and not outcome.is_error and run.filter:text(outcome.content)
      if served then entry.answer = { content = served } end
    end
  end
end

---@param run sandbox.agent.Run
---@return boolean answered False if some call waits for a decision.
function calls.answer_all(run)
  for _, open in ipairs(decisions.open(run.thread)) do
    questions.consult(run, open.entry, open.question)
  end
  if decisions.open(run.thread)[1] and not run:halted() then return false end
  local entries = run.thread.calls
  while entries[1] and not run.failure do
    local outcome = resolve(run, entries[1])
    if outcome then
      answer(run, entries[1], result.from_hook(outcome))
    else
      hold_the_rest(run)
      if not run:halted() then return false end
    end
  end
  return true
end

return calls
