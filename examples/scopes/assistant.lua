-- One sandbox that all of an assistant's conversations share, made anew once a week.
-- The model is a replayed one; the commands really run.
--
--   lua5.4 examples/scopes/assistant.lua DIR
local sandbox = require "sandbox"

local dir = assert(arg[1], "usage: assistant.lua DIR")

local scope <close> = sandbox.scope.assistant {
  id = "receptionist",
  state_dir = dir .. "/state",
  setup = function(box) return box:write_file("visits", "set up\n") end,
  max_age = 7 * 86400,
  idle_ttl = 600,
  delete_after = 86400,
}
local agent = sandbox.agent {
  model = "replay:" .. (arg[0]:match("^.*/") or "") .. "replies.jsonl",
  backend = scope,
}

local tasks = {}
for i = 1, 3 do
  tasks[i] = sandbox.spawn(agent.run, agent, "Sign the visitors' book.")
end
for _, task in ipairs(tasks) do
  print(assert(task:wait()).text .. " (replayed model)")
end

local box <close> = assert(scope:open())
io.write(assert(box:read_file("visits")).content)
