local approval = require "sandbox.middleware.approval"
local host = require "spec.support.host"
local json = require "sandbox.json"
local sandbox = require "sandbox"
local support = require "spec.agent.support"

local random = math.random
local TYPES = { "approve", "approve", "edit", "reject", "respond" }

local after = {
  tool = function(call, proceed)
    local result = proceed(call)
    return call.args.after and call.context.ask { reason = "after" } or result
  end,
}

-- One thread of random calls, decided at random, a few at a time, by ever new agents.
local function play(dir, thread)
  local serial, ran, allowed, refused = 0, {}, {}, {}
  local function new_args()
    serial = serial + 1
    local to = random(4) == 1 and "ann@example.org" or nil
    return { n = serial, before = random(2) == 1, after = random(3) == 1, to = to }
  end
  local function note(args)
    assert.is_true(args.to ~= "[MAIL]" and not ran[args.n] and not refused[args.n])
    assert.is_true(allowed[args.n] or not args.before)
    ran[args.n] = true
  end
  local function decide(question)
    local kind = TYPES[random(#TYPES)]
    local args = kind == "edit" and new_args() or nil
    if question.reason ~= "after" then
      (kind == "approve" and allowed or refused)[question.args.n] = true
    end
    if args then allowed[args.n] = true end
    return { type = kind, args = args, message = kind == "respond" and "ok" or nil }
  end
  local function reply(request)
    local calls = {}
    for i = 1, #request.messages < 12 and random(4) or 0 do
      calls[i] = { name = "note", args = new_args() }
    end
    return { tool_calls = calls }
  end
  local function new_agent()
    local before = approval { tools = { note = function(call) return call.args.before end } }
    return sandbox.agent {
      model = reply,
      store = dir / "threads.db",
      tools = { { name = "note", run = note } },
      middleware = { before, after, support.masking },
    }
  end
  local given =
    { on_approval = function(question) return random(4) == 1 and decide(question) or nil end }

  local agent = new_agent()
  local run = assert(agent:run("go", { thread = thread }))
  while run.status == "waiting" do
    if random(2) == 1 then agent = agent:close() or new_agent() end
    assert.same(run.pending, agent:pending(thread))
    local decisions = {}
    for _, question in ipairs(run.pending) do
      if random(3) > 1 then decisions[question.id] = decide(question) end
    end
    run = assert(agent:resume(thread, decisions, given))
  end
  agent:close()
  return run
end

describe("any sequence of decisions", function()
  it("runs only what was allowed, at most once, and answers every call in order", function()
    local dir <close> = host.directory()
    for seed = 1, 25 do
      math.randomseed(seed)
      local run, asked, answered = play(dir, "t" .. seed), {}, {}
      for _, message in ipairs(run.messages) do
        for _, call in ipairs(message.tool_calls or {}) do
          asked[#asked + 1] = call.id
        end
        answered[#answered + 1] = message.tool_call_id
        -- An assertion in the tool would show as tool_failed.
        assert.is_nil(
          message.content:match("^Error %(tool_failed.*") or message.content:match("waiting")
        )
      end
      assert.same({ "done", asked }, { run.status, answered })
      assert.is_nil(json.encode(run.messages):find("ann@"))
    end
  end)
end)
