local approval = require "sandbox.middleware.approval"
local host = require "spec.support.host"
local sandbox = require "sandbox"
local support = require "spec.agent.support"

local code = support.code
local function sh(command) return support.calls("execute", { command = command }) end

local function times_told(run)
  local count = 0
  for _, message in ipairs(run.messages) do
    if (message.content or ""):find("^%[Your sandbox expired") then count = count + 1 end
  end
  return count
end

describe("a scope", function()
  local dir
  local function scope(given, kind)
    given = given or {}
    given.state_dir = dir / "state"
    return sandbox.scope[kind or "thread"](given)
  end
  local function find(name) return sandbox.find { name = name, state_dir = dir / "state" } end
  local function listed()
    local found = {}
    for _, info in ipairs(assert(sandbox.list { state_dir = dir / "state" })) do
      found[info.name] = info.status
    end
    return found
  end
  -- A new agent each time, on one store, as after a restart of the host.
  local function agent(backend, replies, asking)
    local middleware =
      { asking and approval { tools = { execute = true }, timeout = asking } or nil }
    local config = { backend = backend, store = dir / "threads.db", middleware = middleware }
    return (support.agent(replies or {}, config))
  end
  local function run(backend, thread, command, asking)
    local runner <close> = agent(backend, { sh(command) }, asking)
    local ran = assert(runner:run("go", { thread = thread }))
    return table.remove(support.results(ran)), ran
  end
  local function approve(backend, waiting)
    local decided = { [waiting.pending[1].id] = { type = "approve" } }
    local ran = assert(agent(backend, {}, math.huge):resume(waiting.thread, decided))
    return table.remove(support.results(ran)), ran
  end

  before_each(function() dir = host.directory() end)
  after_each(function()
    for name in pairs(listed()) do
      find(name):destroy()
    end
    local _ <close> = dir
  end)

  it("gives each thread its own sandbox, until the thread is forgotten", function()
    local threads = scope()
    local _, first = run(threads, "a", "echo 1 > f")
    assert.equal("[exit code 0]", run(threads, "b\n", "ls"))
    assert.equal("1\n[exit code 0]", run(threads, "a", "cat f"))
    assert.equal("1\n", first.backend:read_file("f").content)
    assert(agent(threads):forget("a"))
    assert.same({ ["thread-b%0A"] = "running" }, listed())
    assert.equal("closed", code(first.backend:read_file("f")))
    assert.same({}, host.list(dir / "state/scopes"))
  end)

  it("shares an assistant's sandbox, and keeps it when a thread is forgotten", function()
    local shared = scope({ id = "x" }, "assistant")
    run(shared, "a", "echo 1 > f")
    local _, waiting = run(shared, "a", "true", math.huge)
    assert.same({ "waiting", true }, { waiting.status, shared:list()[1].held })
    assert(agent(shared):forget("a"))
    assert.is_false(shared:list()[1].held)
    assert.equal("1\n[exit code 0]", run(shared, "b", "cat f"))
    assert.same({ ["assistant-x"] = "running" }, listed())
  end)

  it("sets up once when tasks and processes race", function()
    local script = host.write(
      dir / "race.lua",
      ([[local sandbox = require "sandbox"
      local scope = sandbox.scope.thread { state_dir = %q, setup = "sleep 0.2; echo x >> f" }
      local function read() io.write(assert(scope:open("t")):read_file("f").content) end
      local one, other = sandbox.spawn(read), sandbox.spawn(read)
      one:wait() other:wait()]]):format(dir / "state")
    )
    assert.equal(
      ("x\n"):rep(6),
      (host.run("for i in 1 2 3; do %s %s & done; wait", host.lua, script))
    )
  end)

  it("keeps nothing of a setup that failed, raised, was cancelled or crashed", function()
    local _, err = scope({ setup = "echo why; exit 3" }):open("t")
    assert.same({ "setup_failed", "why\n", {} }, { err.code, err.output, listed() })
    assert.error_matches(function()
      scope({ setup = function() error("oops") end }):open("t")
    end, "oops")
    local slow = scope { setup = "sleep 600" }
    local task = sandbox.spawn(slow.open, slow, "t")
    host.eventually(function() return listed()["thread-t"] == "running" end)
    task:cancel()
    assert.same({ "cancelled", {} }, { code(task:wait()), listed() })
    host.run_lua(
      ([[require("sandbox").scope.thread { state_dir = %q, setup = function(box)
      box:write_file("half", ""); os.execute("kill -9 $PPID") end }:open("t")]]):format(
        dir / "state"
      )
    )
    assert.same({ ["thread-t"] = "running" }, listed())
    assert.equal("whole\n[exit code 0]", run(scope { setup = "touch whole" }, "t", "ls"))
  end)

  it("starts a sandbox that idled out while the model thought, and keeps its files", function()
    local replies = { sh "echo 1 > f", sh "cat f" }
    local function model()
      if #replies == 1 then
        host.eventually(function() return listed()["thread-t"] == "stopped" end)
        sandbox.gc { state_dir = dir / "state" }
      end
      return table.remove(replies, 1) or { content = "done" }
    end
    local backend = scope { idle_ttl = 0.5, delete_after = 0 }
    local ran =
      assert(sandbox.agent({ model = model, backend = backend }):run("go", { thread = "t" }))
    assert.same({ "1\n[exit code 0]", 0 }, { support.results(ran)[2], times_told(ran) })
  end)

  it("tells the model once of each new sandbox, after max_age or a reset", function()
    run(scope(), "t", "touch f")
    local said, ran = run(scope { max_age = 0.001 }, "t", "ls")
    assert.same({ "[exit code 0]", 1 }, { said, times_told(ran) })
    assert.equal(1, times_told(select(2, run(scope(), "t", "ls"))))
    do
      local _ <close> = scope():open("t")
      assert.equal("busy", code(scope():reset("t")))
    end
    assert(scope():reset("t"))
    assert.equal(2, times_told(select(2, run(scope(), "t", "ls"))))
  end)

  it("tells it again if a rewind takes that message away", function()
    run(scope(), "t", "touch f")
    assert(scope():reset("t"))
    run(scope(), "t", "ls")
    local runner <close> = agent(scope())
    assert(runner:rewind("t", 2, { files = false }))
    assert.equal(1, times_told(select(2, run(scope(), "t", "ls"))))
  end)

  it("resets to a snapshot, and keeps what is done afterwards", function()
    local threads = scope()
    assert(select(2, run(threads, "t", "touch saved")).backend:snapshot("base"))
    run(threads, "t", "touch later")
    assert.equal("not_found", code(threads:reset("t", { snapshot = "typo" })))
    assert.equal("later\nsaved\n[exit code 0]", run(threads, "t", "ls"))
    assert(threads:reset("t", { snapshot = "base" }))
    local said, ran = run(threads, "t", "ls; touch new")
    assert.same({ "saved\n[exit code 0]", 1 }, { said, times_told(ran) })
    assert.equal("new\nsaved\n[exit code 0]", run(threads, "t", "ls"))
    assert.equal(
      "saved\n[exit code 0]",
      run(scope { snapshot = "base", max_age = 0.001 }, "t", "ls")
    )
  end)

  it("runs no call of a step whose sandbox is destroyed, and goes on in a new one", function()
    local replies = { sh "touch first", sh "touch second; ls" }
    local function model()
      if #replies == 2 then assert(find("thread-t"):destroy()) end
      return table.remove(replies, 1) or { content = "done" }
    end
    local ran =
      assert(sandbox.agent({ model = model, backend = scope() }):run("go", { thread = "t" }))
    assert.matches("^Error %(sandbox_lost%)", support.results(ran)[1])
    assert.same({ "second\n[exit code 0]", 1 }, { support.results(ran)[2], times_told(ran) })
  end)

  for kind, open in pairs {
    scope = function() return scope { delete_after = 0 } end,
    ["named box"] = function()
      return assert(sandbox.open { name = "thread-t", state_dir = dir / "state", delete_after = 0 })
    end,
  } do
    it("holds a waiting thread's files, on a " .. kind, function()
      local backend = open()
      run(backend, "t", "echo 1 > f")
      local _, waiting = run(backend, "t", "cat f", math.huge)
      assert(find("thread-t"):stop())
      assert.same({}, sandbox.gc { state_dir = dir / "state" })
      assert.equal("1\n[exit code 0]", approve(backend, waiting))
      assert.is_false(find("thread-t"):info().held)
      run(backend, "t", "true", 0.2)
      host.eventually(function() return not find("thread-t"):info().held end)
    end)

    it("does not run an approved call whose sandbox was deleted, on a " .. kind, function()
      local _, waiting = run(open(), "t", "touch f", math.huge)
      assert(find("thread-t"):destroy())
      local said, ran = approve(open(), waiting)
      assert.matches("^Error %(sandbox_lost%)", said)
      assert.same({ 1, {} }, { times_told(ran), ran.backend:ls(".").entries })
    end)
  end

  it("does not run a call whose sandbox was deleted during on_approval", function()
    local function on_approval()
      assert(find("thread-t"):destroy())
      return { type = "approve" }
    end
    local runner = agent(scope(), { sh "touch f" }, math.huge)
    local ran = assert(runner:run("go", { thread = "t", on_approval = on_approval }))
    assert.matches("^Error %(sandbox_lost%)", support.results(ran)[1])
    assert.same({ 1, {} }, { times_told(ran), ran.backend:ls(".").entries })
  end)

  it("stops the least recently used under max_live, and never one in use", function()
    local capped = scope { max_live = 2, max_wait = 0 }
    for _, thread in ipairs { "b", "a", "c" } do
      run(capped, thread, "sleep 0.05")
    end
    assert.same(
      { ["thread-a"] = "running", ["thread-b"] = "stopped", ["thread-c"] = "running" },
      listed()
    )
    local _ <close> = assert(sandbox.open { name = "thread-a", state_dir = dir / "state" })
    local used = assert(capped:open("c"))
    assert.equal("busy", code(capped:open("b")))
    local patient = scope { max_live = 2 }
    local task = sandbox.spawn(patient.open, patient, "b")
    assert.equal("timeout", code(task:wait(0.1)))
    used:close()
    assert(task:wait()):close()
    assert.same(
      { ["thread-a"] = "running", ["thread-b"] = "running", ["thread-c"] = "stopped" },
      listed()
    )
  end)

  it("cleans up old threads and sandboxes, but none that runs or waits", function()
    local threads, thinking = scope(), sandbox.future()
    run(threads, "old", "true")
    run(threads, "waits", "true", math.huge)
    threads:open("unused"):close()
    local function model() return thinking:wait() end
    local runner = sandbox.agent { model = model, backend = threads, store = dir / "threads.db" }
    local task = sandbox.spawn(runner.run, runner, "go", { thread = "runs" })
    host.eventually(function() return #runner:threads() == 3 end)
    assert.same(
      { threads = {}, sandboxes = {} },
      threads:cleanup { agent = runner, forget_after = 600 }
    )
    assert.same(
      { threads = { "old" }, sandboxes = { "thread-unused" } },
      scope({ max_age = 0.001 }):cleanup { agent = runner, forget_after = 0 }
    )
    assert.same({ ["thread-runs"] = "running", ["thread-waits"] = "running" }, listed())
    thinking:resolve { content = "done" }
    assert.equal("done", task:wait().status)
  end)

  it("cleans up periodically, in a task that keeps no loop going", function()
    local aging <close> = scope { max_age = 0.001 }
    local task = aging:cleanup_every(0.02)
    aging:open("t"):close()
    host.eventually(function() return not next(listed()) end)
    assert.is_false(sandbox.step())
    aging:close()
    task:wait()
  end)

  it("keeps no descriptor for a thread that is not running", function()
    local runner, runs = support.agent({}, { backend = scope { max_live = 2 } }), {}
    collectgarbage("stop")
    finally(function() collectgarbage("restart") end)
    runner:run("go")
    local before = #host.list("/proc/self/fd")
    for i = 1, 12 do
      runs[i] = assert(runner:run("go"))
    end
    host.eventually(function() return #host.list("/proc/self/fd") <= before end)
    assert.equal("done", runs[12].status)
  end)

  it("serves a provider without names for as long as it lives", function()
    local function setup(box, name) return box:write_file("who", name) end
    local files =
      sandbox.scope.thread { provider = "state", setup = setup, idle_ttl = 0.001, delete_after = 0 }
    local a, b = assert(files:open("a")), assert(files:open("b"))
    assert.same(
      { "thread-a", "thread-b" },
      { a:read_file("who").content, b:read_file("who").content }
    )
    b:close()
    sandbox.sleep(0.01)
    assert.same({ "thread-b" }, files:cleanup().sandboxes)
    local runner = support.agent(
      { support.calls("read_file", { file_path = "who" }) },
      { backend = files }
    )
    assert.matches("thread%-a", support.results(assert(runner:run("go", { thread = "a" })))[1])
    files:close()
    assert.same({ "closed", "closed" }, { code(a:ls("/")), code(files:open("a")) })
  end)
end)
