-- An agent changes a configuration file without seeing the password in it. Then the host filters a
-- log that it downloads. The model is a replayed one; the calls really run.
--
--   DB_PASSWORD=some-password lua5.4 examples/redaction/main.lua
local sandbox = require "sandbox"

local redact = require "sandbox.redact"

local password = os.getenv("DB_PASSWORD")
if not password or password == "" then
  io.stderr:write("usage: DB_PASSWORD=some-password lua5.4 main.lua\n")
  os.exit(2)
end
local rules = {
  secrets_env = { "DB_PASSWORD" },
  rules = { { kind = "email" }, { kind = "ticket", pattern = [[\bOPS-\d+]], strategy = "hash" } },
}

local function config(port)
  return ("# OPS-1234, ann@example.org\npassword=%s\nport=%d\n"):format(password, port)
end

local box <close> = assert(sandbox.open())
assert(box:write_file("app.conf", config(5432)))

local agent <close> = sandbox.agent {
  model = "replay:" .. (arg[0]:match("^.*/") or "") .. "replies.jsonl",
  backend = box,
  middleware = { require "sandbox.middleware.redact"(rules) },
}
local run = assert(agent:run("Move the database to port 6432.", {
  on_event = function(event)
    if event.type == "tool_result" then print(event.name .. ":\n" .. event.content) end
  end,
}))
print(("%s (replayed model): %s"):format(run.status, run.text))
local kept = assert(box:read_file("app.conf")).content == config(6432)
print(kept and "app.conf has the new port and its real password" or "app.conf is damaged")

-- The filter alone takes any stream: each chunk in turn, and then nil.
local filter = redact.filter(rules)()
local log = assert(box:download_files { "deploy.log" })[1]
io.write("deploy.log:\n", assert(filter(assert(log.content, log.error))))
io.write(assert(filter(nil)))
