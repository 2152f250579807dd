-- An approval flow across two processes. The first stops at the calls that need a person and exits;
-- the second, any time later, decides them. The model is a replayed one; the calls really run.
--
--   mkdir -p DIR/work
--   lua5.4 examples/approval/main.lua DIR start
--   lua5.4 examples/approval/main.lua DIR approve    (or: reject)
local sandbox = require "sandbox"

local approval = require "sandbox.middleware.approval"

local dir, action = arg[1], arg[2]
if not ({ start = true, approve = true, reject = true })[action] then
  io.stderr:write("usage: main.lua DIR start|approve|reject, where DIR/work is a directory\n")
  os.exit(2)
end

local box <close> = assert(sandbox.open { workspace = dir .. "/work" })
local agent <close> = sandbox.agent {
  model = "replay:" .. (arg[0]:match("^.*/") or "") .. "replies.jsonl",
  backend = box,
  store = dir .. "/threads.db", -- outside the workspace, where the agent cannot approve itself
  middleware = { approval { tools = { execute = true, write_file = true } } },
}

-- What a model wrote must not reach the terminal as control codes.
local function show(text)
  text = text:gsub("[\0-\9\11-\31\127]", "?"):gsub("\194[\128-\159]", "?")
  print(text)
end

local function on_event(event)
  if event.type == "approval" then
    show(event.reason .. ":\n" .. (event.details and event.details.patch or event.args.command))
  elseif event.type == "tool_result" then
    show(event.name .. ": " .. event.content)
  end
end

local run
if action == "start" then
  assert(box:write_file("draft.txt", "The first release.\n"))
  run = assert(
    agent:run("Turn the draft into release notes.", { thread = "notes", on_event = on_event })
  )
else
  local decisions = {}
  for _, question in ipairs(assert(agent:pending("notes"))) do
    decisions[question.id] = { type = action, by = os.getenv("USER") }
  end
  run = assert(agent:resume("notes", decisions, { on_event = on_event }))
end
show(("%s (replayed model): %s"):format(run.status, run.text))
