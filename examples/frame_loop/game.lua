-- The script of main.c. An agent builds a level in a sandbox while the frames go on.
--   make frame-loop     (SANDBOX_MODEL=openai:NAME or anthropic:NAME takes a live model)
local sandbox = require "sandbox"

local here = (...):match("^(.*)/") or "."
local model = os.getenv("SANDBOX_MODEL") or "replay:" .. here .. "/replay.jsonl"
local frame = 0

-- What a model or a sandbox wrote must not reach the terminal as control characters.
local function log(text) print(("frame %3d  %s"):format(frame, (text:gsub("[^ -~]", "?")))) end

-- Callbacks run only inside sandbox.step, so they may touch the game's state.
local function on_event(event)
  if event.type == "tool_call" then log("the agent calls " .. event.name) end
  if event.type == "tool_output" then log((event.chunk:gsub("\n$", ""))) end
end

-- This reads as if it blocked. Inside a task, each wait gives the frame back.
local task = sandbox.spawn(function()
  local box <close> = assert(sandbox.open())
  local agent = sandbox.agent { model = model, backend = box }
  local prompt = "Write a script that draws a small ASCII dungeon into level.txt, and run it."
  assert(agent:run(prompt, { on_event = on_event }))
  return assert(box:read_file("level.txt")).content
end)

log((model:find("^replay:") and "replayed model: " or "model: ") .. model)

return function(number)
  frame = number
  sandbox.step(0.002)
  if not task:done() then return true end
  for row in task:wait():gmatch("[^\n]+") do
    log(row)
  end
  return false
end
