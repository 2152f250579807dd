local agents = require "spec.agent.support"
local host = require "spec.support.host"
local redact = require "sandbox.middleware.redact"
local sandbox = require "sandbox"

local SECRET, R = "hunter2-abc", "[REDACTED:secret]"

describe("an agent with redaction", function()
  local box, config
  before_each(function()
    box = assert(sandbox.open())
    config = {
      backend = box,
      middleware = { redact { secrets = { SECRET }, rules = { { kind = "email" } } } },
    }
  end)
  after_each(function() box:close() end)

  it("cuts no secret in the message about a long, malformed glob", function()
    local told = agents.call(config, "glob", { pattern = ("a"):rep(192) .. SECRET .. "{" })
    assert.matches("^Error %(invalid_argument%)", told)
    assert.is_nil(told:find("hunt"))
  end)

  it("puts no part of a secret that a command prints in two pieces into an event", function()
    local on_event, events, joined = agents.listen()
    assert(
      box:write_file(
        "run.sh",
        "printf 'go\\nhunt'; until [ -e seen ]; do sleep 0.01; done; echo er2-abc"
      )
    )
    local agent = agents.agent({ agents.calls("execute", { command = "sh run.sh" }) }, config)
    assert(agent:run("go", {
      on_event = function(event)
        on_event(event)
        if event.type == "tool_output" then box:write_file("seen", "") end
      end,
    }))
    assert.equal("go\n" .. R .. "\n", joined("tool_output", "chunk"))
    assert.is_false(agents.mentions(events, "hunt") or agents.mentions(events, "er2"))
  end)

  it("masks the start of a secret where a command is killed", function()
    assert.matches(
      "a " .. R .. "\n",
      agents.call(config, "execute", { command = "printf 'a hunt'; kill -9 $$" }),
      1,
      true
    )
    local task
    task = sandbox.spawn(box.execute, box, "printf 'a hunt'; sleep 60", {
      filter = config.middleware[1].filter,
      on_output = function() task:cancel() end,
    })
    assert.equal("a " .. R, select(2, task:wait()).output)
  end)

  it("masks read_file and grep", function()
    assert(box:write_file("f", "to ann@example.org\n"))
    assert.equal("1  to [REDACTED:email]", agents.call(config, "read_file", { file_path = "f" }))
    local found = agents.call(config, "grep", { pattern = "to", output_mode = "content" })
    assert.equal("/workspace/f:\n  1: to [REDACTED:email]", found)
  end)

  it("masks a large result before it is saved", function()
    local half = ("word "):rep(10000)
    config.tools =
      { { name = "big", run = function() return half .. "ann@example.org " .. half end } }
    local shown = agents.call(config, "big", {})
    assert.not_matches("ann@", shown)
    local saved = assert(box:read_file(shown:match("page it at ([^%]]+)"))).content
    assert.is_true(saved == half .. "[REDACTED:email] " .. half)
  end)

  it("masks a call's arguments in events and messages, but runs the real ones", function()
    local note, ran = agents.note()
    local on_event, events = agents.listen()
    config.tools = { note }
    local agent = agents.agent({ agents.calls("note", { to = { "ann@example.org" } }) }, config)
    local run = assert(agent:run("go", { on_event = on_event }))
    assert.same({ to = { "[REDACTED:email]" } }, run.messages[2].tool_calls[1].args)
    assert.is_false(agents.mentions({ events, run.messages }, "ann@"))
    assert.same({ { to = { "ann@example.org" } } }, ran)
  end)

  it("masks a secret that the command never named", function()
    assert(
      box:execute(
        "git init -q . && git remote add origin https://" .. SECRET .. "@example.org/r.git"
      )
    )
    config.middleware = { redact { secrets = { SECRET } } }
    local shown = agents.call(config, "execute", { command = "git remote -v" })
    assert.matches("https://" .. R .. "@example.org/r.git (fetch)", shown, 1, true)
  end)

  it("masks prompts, errors and the names of files", function()
    config.tools = { { name = "fail", run = function() error("no " .. SECRET, 0) end } }
    assert(box:write_file(SECRET .. ".txt", ""))
    local agent, requests = agents.agent({ agents.calls("fail", {}, "ls", {}) }, config)
    local run = assert(agent:run("use " .. SECRET))
    assert.same(
      { "Error (tool_failed): fail failed: no " .. R, "/workspace/" .. R .. ".txt" },
      agents.results(run)
    )
    assert.is_false(agents.mentions(requests[2].messages, SECRET))
  end)

  it("withholds a whole result with block", function()
    config.middleware = { redact { secrets = { SECRET }, strategy = "block" } }
    assert(box:write_file("f", "before " .. SECRET))
    local shown = agents.call(config, "execute", { command = "cat f" })
    assert.equal(
      "Error (blocked): the text is withheld: it holds a value of the kind secret",
      shown
    )
  end)

  it("hashes under a key that stays with the store", function()
    local dir <close> = host.directory()
    local function hashed(store)
      local middleware = { redact { secrets = { SECRET }, strategy = "hash" } }
      local agent <close> = agents.agent(
        {},
        { backend = box, store = dir / store, middleware = middleware }
      )
      return assert(agent:run(SECRET)).messages[1].content
    end
    local first = hashed("a.db")
    assert.matches("^%[REDACTED:secret:%x%x%x%x%x%x%x%x%]$", first)
    assert.equal(first, hashed("a.db"))
    assert.not_equal(first, hashed("b.db"))
  end)
end)
