local sandbox = require "sandbox"

-- With no budget and no I/O, a step ends exactly where the task offers the frame back.
local function steps_for(name, args, content)
  local box <close> = assert(sandbox.open { provider = "state" })
  assert(box:write_file("/lines", content))
  local replies = { { tool_calls = { { name = name, args = args } } }, { content = "done" } }
  local agent = sandbox.agent {
    backend = box,
    model = function() return table.remove(replies, 1) end,
    tools = { { name = "long", run = function() return content end } },
  }
  local task, steps = sandbox.spawn(agent.run, agent, "go"), 0
  while not task:done() do
    sandbox.step(0)
    steps = steps + 1
  end
  assert.equal("done", task:wait().text)
  return steps
end

describe("an agent in a frame loop", function()
  it(
    "previews a result of many lines a little at a time",
    function() assert.is_true(steps_for("long", {}, ("x\n"):rep(100000)) > 100) end
  )

  it("numbers a page of many lines a little at a time", function()
    local args = { file_path = "/lines", limit = 10000 }
    assert.is_true(steps_for("read_file", args, ("\n"):rep(10000)) > 100)
  end)
end)
