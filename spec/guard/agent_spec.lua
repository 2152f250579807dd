local guard = require "sandbox.middleware.guard"
local sandbox = require "sandbox"
local support = require "spec.agent.support"

local ONLY_ECHO = { default = "ask", rules = { { mode = "allow", command = "echo" } } }

local function start(box, options, command, ...)
  local config = { backend = box, middleware = { guard(options), ... } }
  local agent = support.agent({ support.calls("execute", { command = command }) }, config)
  local listener, _, joined = support.listen()
  return agent, assert(agent:run("go", { thread = "t", on_event = listener })), joined
end

local function decide(agent, run, decision)
  return support.results(assert(agent:resume("t", { [run.pending[1].id] = decision })))[1]
end

describe("an agent with a guard", function()
  it("with only echo allowed, waits before any part of `echo hi && touch x` runs", function()
    local box <close> = assert(sandbox.open())
    local agent, run, joined = start(box, ONLY_ECHO, "echo hi && touch x")
    assert.equal("waiting", run.status)
    assert.equal("`touch x`: no rule allows touch", run.pending[1].reason)
    assert.equal("", joined("tool_output", "chunk"))
    assert.is_nil((box:stat("x")))
    assert.matches("^hi\n", decide(agent, run, { type = "approve" }))
    assert(box:stat("x"))
  end)

  it("tells the model why a command was denied or rejected", function()
    local box <close> = assert(sandbox.open())
    local rules = { { mode = "deny", command = "touch", reason = "use write_file" } }
    local _, denied = start(box, { rules = rules }, "mkdir d; touch x")
    local expected = "Error (blocked): nothing was run: `touch x`: use write_file"
    assert.same({ expected }, support.results(denied))
    local agent, run = start(box, ONLY_ECHO, "touch x")
    local told = decide(agent, run, { type = "reject", message = "not now" })
    assert.matches("^Error %(rejected%).*not now.*no rule allows touch", told)
    assert.same({}, assert(box:ls(".")).entries)
  end)

  it("judges a reviewer's edit again", function()
    local box <close> = assert(sandbox.open())
    local options = { default = "ask", rules = { { mode = "deny", command = "touch" } } }
    local agent, run = start(box, options, "ls")
    assert.matches("blocked", decide(agent, run, { type = "edit", args = { command = "touch x" } }))
    assert.is_nil((box:stat("x")))
  end)

  it("quotes no piece of a secret that the shell would split", function()
    local box <close> = assert(sandbox.open())
    for separator in ("&;|> "):gmatch(".") do
      local secret = "left" .. separator .. "right-side"
      local redact = require "sandbox.middleware.redact" { secrets = { secret } }
      for _, line in ipairs { "login -p %s now", "%s", "sh -c 'login %s'" } do
        local _, run = start(box, ONLY_ECHO, line:format(secret), redact)
        local reason = run.pending[1].reason
        assert.is_nil(reason:find("left") or reason:find("right"), reason)
        assert.matches("[REDACTED:secret]", reason, 1, true)
      end
    end
  end)

  it("filters a command before cutting it for the reason", function()
    local box <close> = assert(sandbox.open())
    local command = "ls " .. ("a"):rep(190) .. " ann@example.org and more"
    local _, run = start(box, ONLY_ECHO, command, support.masking)
    assert.matches("[MAIL]", run.pending[1].reason, 1, true)
  end)
end)
