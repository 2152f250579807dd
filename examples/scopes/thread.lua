-- A sandbox for each conversation. Run it again with the same thread and the files are still there.
-- The model is a replayed one, good for two runs a thread; the commands really run.
--
--   lua5.4 examples/scopes/thread.lua DIR THREAD
--   lua5.4 examples/scopes/thread.lua DIR THREAD forget
local sandbox = require "sandbox"

local dir, thread = arg[1], assert(arg[2], "usage: thread.lua DIR THREAD [forget]")

local scope <close> = sandbox.scope.thread {
  state_dir = dir .. "/state",
  setup = "echo 'set up' > visits",
  idle_ttl = 600,
  delete_after = 86400,
}
local agent <close> = sandbox.agent {
  model = "replay:" .. (arg[0]:match("^.*/") or "") .. "replies.jsonl",
  backend = scope,
  store = dir .. "/threads.db",
}

if arg[3] == "forget" then
  assert(agent:forget(thread))
else
  local run = assert(agent:run("Sign the visitors' book.", { thread = thread }))
  print(run.text .. " (replayed model)")
  io.write(assert(run.backend:read_file("visits")).content)
end
