-- Has a person decide about tool calls before they run. See docs/approval.md.
local options = require "sandbox.options"
local preview = require "sandbox.agent.preview"

---@class sandbox.ApprovalOptions
---@field tools table<string, boolean|fun(call: sandbox.ToolCall): any, string?> What to ask about.
---A function says whether to ask, and may add the reason.
---@field timeout? number Seconds, after which a call is rejected.

local SCHEMA = {
  tools = { type = "table", required = true, items = { type = "boolean|function" } },
  timeout = { type = "number", min = 0 },
}

---@param given sandbox.ApprovalOptions
---@return sandbox.Middleware
return function(given)
  local config = options.check("approval", given, SCHEMA)
  return {
    name = "approval",
    tool = function(call, proceed)
      local asks, reason = config.tools[call.name], nil
      if type(asks) == "function" then
        asks, reason = asks(call)
      end
      if not asks then return proceed(call) end
      local question =
        { reason = reason, details = preview.details(call), timeout = config.timeout }
      return call.context.ask(question) or proceed(call)
    end,
  }
end
