local approval = require "sandbox.middleware.approval"
local guard = require "sandbox.middleware.guard"
local redact = require "sandbox.middleware.redact"
local sandbox = require "sandbox"
local support = require "spec.agent.support"

describe("the job tools", function()
  local box
  before_each(function() box = assert(sandbox.open()) end)
  after_each(function() box:close() end)

  local function run(middleware, ...)
    local config = { backend = box, jobs = true, middleware = middleware }
    return assert(support.agent({ support.calls(...) }, config):run("go"))
  end
  local function background(command) return { command = command, background = true } end

  it("are offered only when asked for", function()
    for jobs, count in pairs { [false] = 8, [true] = 12 } do
      local agent, requests = support.agent({}, { backend = box, jobs = jobs })
      assert(agent:run("go"))
      assert.equal(count, #requests[1].tools)
    end
    assert.matches(
      "invalid_argument",
      support.call({ backend = box }, "execute", background("true"))
    )
  end)

  it("start, feed, read, list and kill", function()
    -- stylua: ignore
    local results = support.results(run({},
      "job_list", {},
      "execute", background("tr a-z A-Z"),
      "job_input", { id = 1, text = "abc\n", close = true },
      "job_output", { id = 1, until_exit = true },
      "execute", { command = "sleep 60", pty = true },
      "job_kill", { id = 2 },
      "job_list", {},
      "job_output", { id = 9 }))
    assert.same({
      "[there are no jobs]",
      "[started job 1; job_output gives its output]",
      "[wrote 4 bytes to job 1, and ended its input]",
      "ABC\n[job 1 ended with exit code 0]",
      "[started job 2; job_output gives its output]",
      "[job 2 was killed]",
      "job 1 ended with exit code 0: tr a-z A-Z\njob 2 was killed: sleep 60",
      "Error (not_found): there is no job 9; list the jobs to see which exist",
    }, results)
  end)

  it("keep a secret and a character whole across reads, and across runs", function()
    local function read(middleware)
      return support.results(run(middleware, "job_output", { id = 1 }))[1]
    end
    local masking = { redact { secrets = { "hunter2-abc" } } }
    local job = assert(
      box:spawn([[printf 'a hunt'; read -r; printf 'er2-abc \344\270'; read -r; printf '\255']])
    )
    assert.matches("^a ?\n%[job 1 has been running", read(masking))
    job:write("\n")
    assert.matches("^ ?%[REDACTED:secret%] ?\n%[job", read(masking))
    job:write("\n")
    job:wait()
    assert.matches("^ ?中\n%[job 1 ended", read(masking))
  end)

  it("are judged by the guard, whether a command starts a job or is fed to one", function()
    local rules = { guard { rules = { { mode = "deny", command = "touch" } } } }
    assert.matches("blocked", support.results(run(rules, "execute", background("touch x")))[1])
    assert.same({}, box:jobs())
    local shell = assert(box:spawn("sh"))
    local fed = run(rules, "job_input", { id = 1, text = "touch x\n" })
    assert.matches("blocked", support.results(fed)[1])
    assert.equal("waiting", run(rules, "job_input", { id = 1, text = "tou" }).status)
    assert.equal("done", run(rules, "job_input", { id = 1, close = true }).status)
    assert.same({ 0, {} }, { shell:wait().exit_code, box:ls(".").entries })
  end)

  it("follow the guard's option for input", function()
    assert(box:spawn("cat"))
    local function send(mode, text)
      local ran = run({ guard { job_input = mode } }, "job_input", { id = 1, text = text })
      return ran.status == "waiting" and "asked" or support.results(ran)[1]:match("%a+")
    end
    assert.equal("wrote", send("allow", "yes\n"))
    assert.equal("asked", send("allow", "echo 'unfinished"))
    assert.equal("Error", send("deny", "yes\n"))
    assert.equal("wrote", send("deny", "\3"))
  end)

  it("are asked about wherever execute is, unless the operator says otherwise", function()
    local function status(tools, ...) return run({ approval { tools = tools } }, ...).status end
    assert.equal("waiting", status({ execute = true }, "execute", background("true")))
    assert(box:spawn("cat"))
    local input = { id = 1, text = "x" }
    assert.equal("waiting", status({ execute = function() end }, "job_input", input))
    assert.equal("done", status({ execute = true, job_input = false }, "job_input", input))
  end)
end)
