-- Command lines given to these are only ever judged as text. None is run.
local assert = require "luassert"
local guard = require "sandbox.middleware.guard"

-- What the middleware does with a line: "allow", "ask" or "deny", and the reason.
local function judging(options)
  local middleware = guard(options)
  return function(line)
    local mode, reason = "deny", nil
    local context = { filter = function(text) return text end }
    function context.ask(question)
      mode, reason = "ask", question.reason
      return { content = "", code = "waiting" }
    end
    local call = { name = "execute", args = { command = line }, context = context }
    local result = middleware.tool(call, function() mode = "allow" end)
    return mode, reason or result and result.content
  end
end

-- `lines` is a list, or text with one on each line, where ¶ stands for a newline.
local function expect(mode, judge, lines)
  if type(lines) == "string" then
    local text = lines
    lines = {}
    for line in text:gmatch("%S[^\n]*") do
      lines[#lines + 1] = line:gsub("¶", "\n")
    end
  end
  local wrong = {}
  for _, line in ipairs(lines) do
    local actual, reason = judge(line)
    if actual ~= mode then wrong[line:sub(1, 200)] = reason or actual end
  end
  assert.same({}, wrong)
end

return { judging = judging, expect = expect }
