local host = require "spec.support.host"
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

  it("counts the characters of a long result, wherever its slices end", function()
    local length = require("sandbox.agent.text").length
    for shift = 0, 3 do
      assert.equal(shift + 100000, length(("a"):rep(shift) .. ("😀"):rep(100000)))
    end
  end)

  it("filters and repairs a long result, wherever its slices end", function()
    local function unchanged()
      return function(chunk) return chunk end
    end
    local filter = require("sandbox.agent.filter").new({ unchanged }, {})
    for shift = 0, 3 do
      local body = ("a"):rep(shift) .. ("😀"):rep(300000)
      assert.is_true(filter:text("\xFF" .. body .. "\xF0") == "\u{FFFD}" .. body .. "\u{FFFD}")
    end
  end)

  it("loads nothing after preload", function()
    local dir <close> = host.directory { ["work/.env"] = "KEY=value-1234" }
    local said = host.run_lua(([[
      local sandbox = require "sandbox"
      sandbox.preload()
      table.insert(package.searchers, 1, function(name) print(name) end)
      local call = { name = "execute", args = { command = "cat .env" } }
      local replies = { { tool_calls = { call } }, {} }
      local agent <close> = sandbox.agent {
        backend = assert(sandbox.open { workspace = %q }),
        store = %q,
        model = function() return table.remove(replies, 1) end,
      }
      io.write(agent:run("Go.").status)
      sandbox.model { provider = "anthropic", name = "m", api_key = "key" }
    ]]):format(dir / "work", dir / "threads.db"))
    assert.equal("done", said)
  end)

  it("numbers a page of many lines a little at a time", function()
    local args = { file_path = "/lines", limit = 10000 }
    assert.is_true(steps_for("read_file", args, ("\n"):rep(10000)) > 100)
  end)
end)
