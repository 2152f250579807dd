-- A policy of your own: a sandbox for each customer, one running at a time, and those of trial
-- customers thrown away as soon as they are not in use. The model is a replayed one.
--
--   lua5.4 examples/scopes/custom.lua DIR
local sandbox = require "sandbox"

local dir = assert(arg[1], "usage: custom.lua DIR")
local PLANS = { ["customer-a"] = "paid", ["customer-b"] = "trial" }

local scope <close> = sandbox.scope.custom {
  id = "customer",
  key = function(thread) return thread:match("^[^/]*") end,
  state_dir = dir .. "/state",
  max_live = 1,
  idle_ttl = 600,
  delete_after = 86400,
  configure = function(config, name) config.labels.plan = PLANS[name] end,
  expired = function(info) return info.labels.plan == "trial" end,
  on_event = function(event) print(event.type, event.name, event.reason or "") end,
}
local agent = sandbox.agent {
  model = "replay:" .. (arg[0]:match("^.*/") or "") .. "replies.jsonl",
  backend = scope,
}

for _, thread in ipairs { "a/monday", "b/monday", "a/tuesday" } do
  assert(agent:run("Sign the visitors' book.", { thread = thread }))
end
-- A server would call scope:cleanup_every(600, { ... }) once instead.
assert(scope:cleanup { agent = agent, forget_after = 30 * 86400 })
