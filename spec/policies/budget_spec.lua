local approval = require "sandbox.middleware.approval"
local budget = require "sandbox.middleware.budget"
local host = require "spec.support.host"
local sandbox = require "sandbox"
local support = require "spec.agent.support"

-- An agent that calls `poll` for ever, with the arguments and results that `script(n)` gives.
local function polling(middleware, script, store)
  local count = { replies = 0, calls = 0 }
  script = script or function(n) return n, n end
  local function model()
    count.replies = count.replies + 1
    local reply = support.calls("poll", { n = (script(count.replies)) })
    reply.usage = { input_tokens = 70, output_tokens = 30 }
    return reply
  end
  local function poll()
    count.calls = count.calls + 1
    return tostring((select(2, script(count.calls))))
  end
  local tools = { { name = "poll", run = poll } }
  return sandbox.agent { model = model, tools = tools, middleware = middleware, store = store },
    count
end

describe("budget", function()
  it("makes no model call once the tokens are spent", function()
    local agent, count = polling { budget { run = { tokens = 250 } } }
    local run = assert(agent:run("go", { thread = "t" }))
    assert.same(
      { "stopped", "the run's budget of 250 tokens is spent" },
      { run.status, run.reason }
    )
    assert.equal(3, count.replies)
    assert(agent:run("again", { thread = "t" }))
    assert.equal(6, count.replies)
  end)

  it("lets an answer stand that went over", function()
    local reply = { content = "ok", usage = { input_tokens = 99, output_tokens = 1 } }
    local agent = support.agent({ reply }, { middleware = { budget { run = { tokens = 5 } } } })
    assert.equal("done", agent:run("go").status)
  end)

  it("runs exactly the tool calls it allows, and counts those an outer policy blocks", function()
    local agent, count = polling { budget { run = { tool_calls = 2 } } }
    local run = assert(agent:run("go"))
    assert.same({ 2, "the run's budget of 2 tool calls is spent" }, { count.calls, run.reason })
    assert.matches("not run, because the run was stopped", support.results(run)[3])
    local deny = { tool = function() return { content = "no", is_error = true } end }
    agent, count = polling { deny, budget { run = { tool_calls = 2 } } }
    assert.same({ "stopped", 3 }, { agent:run("go").status, count.replies })
  end)

  it("keeps a thread's totals across agents, counted once by two budgets", function()
    local dir <close> = host.directory()
    local function calls(thread)
      local both = { budget { thread = { tool_calls = 5 } }, budget { run = { tool_calls = 3 } } }
      local agent <close>, count = polling(both, nil, dir / "threads.db")
      local reason = agent:run("go", { thread = thread }).reason
      return count.calls, reason
    end
    assert.equal(3, (calls("a")))
    assert.same({ 2, "the thread's budget of 5 tool calls is spent" }, { calls("a") })
    assert.equal(0, (calls("a")))
    assert.equal(3, (calls("b")))
  end)

  it("kills a command when the time is up, and the thread's time stays spent", function()
    local box <close> = assert(sandbox.open())
    local replies =
      { support.calls("execute", { command = "sleep 600; touch late", timeout = 3600 }) }
    local agent, requests = support.agent(
      replies,
      { backend = box, middleware = { budget { thread = { seconds = 0.5 } } } }
    )
    local run = assert(agent:run("go", { thread = "t" }))
    assert.same(
      { "stopped", "the thread's budget of 0.5 seconds is spent" },
      { run.status, run.reason }
    )
    assert.matches("^Error %(cancelled%)", support.results(run)[1])
    assert.equal(1, box:execute("pgrep -x sleep").exit_code)
    assert.equal("stopped", agent:run("again", { thread = "t" }).status)
    assert.equal(1, #requests)
  end)

  it("ends a model call that overruns", function()
    local agent = sandbox.agent {
      model = function() return sandbox.sleep(600) end,
      middleware = { budget { run = { seconds = 0.02 } } },
    }
    assert.equal("the run's budget of 0.02 seconds is spent", agent:run("go").reason)
  end)

  it("does not count the time that a person takes", function()
    local note, ran = support.note()
    local middleware = { budget { run = { seconds = 1 } }, approval { tools = { note = true } } }
    local agent = support.agent(
      { support.calls("note", {}) },
      { tools = { note }, middleware = middleware }
    )
    local function slowly() return sandbox.sleep(1.1) and { type = "approve" } end
    assert.same({ "done", 1 }, { agent:run("go", { on_approval = slowly }).status, #ran })
  end)

  it("passes a cancellation on to the call that it times", function()
    local started = sandbox.future()
    local nap =
      { name = "nap", run = function() return started:resolve() and sandbox.sleep(600) end }
    local config = { tools = { nap }, middleware = { budget { run = { seconds = 600 } } } }
    local agent = support.agent({ support.calls("nap", {}) }, config)
    local task = sandbox.spawn(agent.run, agent, "go")
    started:wait()
    task:cancel()
    assert.equal("cancelled", task:wait().status)
  end)

  for name, case in pairs {
    ["one call"] = { function() return 1, "same" end, 5, "the same call gave" },
    ["a cycle"] = { function(n) return n % 3, "same" end, 15, "the same 3 calls gave" },
    ["a poll that has stalled"] = {
      function(n) return 1, math.min(n, 7) end,
      11,
      "5 times in a row",
    },
  } do
    it("stops an agent that repeats " .. name, function()
      local agent, count = polling({ budget() }, case[1])
      assert.matches(case[3], agent:run("go").reason)
      assert.equal(case[2], count.calls)
    end)
  end

  it("leaves alone a poll whose result changes, and any repeat if told to", function()
    assert.equal("step_limit", polling({ budget() }, function(n) return 1, n end):run("go").status)
    local agent = polling({ budget { repeats = false } }, function() return 1, 1 end)
    assert.equal("step_limit", agent:run("go").status)
  end)

  it("sees a repeat in results that are saved under new names", function()
    local agent, count = polling(
      { budget { repeats = 2 } },
      function() return 1, ("x\n"):rep(50000) end
    )
    assert.same({ "stopped", 2 }, { agent:run("go").status, count.calls })
  end)

  it("refuses a misspelt or negative limit", function()
    assert.error_matches(function() budget { run = { token = 1 } } end, 'did you mean "run.tokens"')
    assert.error_matches(function() budget { thread = { seconds = -1 } } end, "0 or more")
  end)
end)
