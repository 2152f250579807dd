-- A policy for an agent that looks after a service. It may look around and change the
-- configuration, but it restarts the service only after a check, and only if a person agrees.
-- examples/README.md shows how to run it.
local audit = require "sandbox.middleware.audit"
local budget = require "sandbox.middleware.budget"
local guard = require "sandbox.middleware.guard"
local permissions = require "sandbox.middleware.permissions"
local redact = require "sandbox.middleware.redact"

local here = ... -- this file's directory
local CHANGES = { write_file = true, edit_file = true, delete = true }

-- The rule of our own. Its flag is kept with the thread, since the approval may come days later.
local check_before_restart = {
  tool = function(call, proceed)
    local state, command = call.context.state, call.args.command or ""
    if command:find("restart", 1, true) and state:get("ops.unchecked") then
      return {
        content = "the configuration has changed; run ./service check first",
        is_error = true,
      }
    end
    local result = proceed(call)
    if CHANGES[call.name] and not result.is_error then
      assert(state:set("ops.unchecked", true))
    elseif command == "./service check" and result.content:find("%[exit code 0%]$") then
      assert(state:set("ops.unchecked", nil))
    end
    return result
  end,
}

return {
  budget { run = { tool_calls = 50, seconds = 600 }, thread = { tokens = 2000000 } },
  redact { secrets_env = { "DB_PASSWORD" }, rules = { { kind = "email" } } },
  check_before_restart,
  guard {
    default = "deny",
    rules = {
      { mode = "allow", command = { "ls", "grep", "tail", "./service check" } },
      { mode = "ask", command = "./service restart", reason = "it drops open connections" },
    },
  },
  permissions {
    rules = {
      { mode = "allow", operations = { "write" }, paths = { "*.conf" } },
      { mode = "deny", operations = { "write" }, paths = { "/**" } },
    },
  },
  audit { path = here .. "/audit.db" },
}
