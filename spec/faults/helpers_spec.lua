-- A helper that stops answering. The waits for it are cut short, so that no limit is waited out.
local Helper = require "sandbox.drivers.local.helper"
local census = require "spec.faults.census"
local child = require "sandbox.base.runtime.child"
local core = require "sandbox.core"
local host = require "spec.support.host"
local sandbox = require "sandbox"
local support = require "spec.staged.support"

local it_staged = support.needing_overlays(it, pending)

local function signal(name, pid) assert.equal("", (host.run("kill -%s %s", name, pid))) end

local function await(condition)
  local deadline = os.time() + 60
  while not condition() do
    assert(os.time() < deadline, "it never came about")
    sandbox.sleep(0.001)
  end
end

-- Gives what `work` returns. Meanwhile, the library's waits run out whenever `is_due()`.
local function hurry(is_due, work, ...)
  local await_helper = child.await
  local _ <close> = setmetatable({}, { __close = function() child.await = await_helper end })
  function child.await(helper, wait, subject)
    return await_helper(helper, function()
      local outcome
      repeat
        outcome = wait(subject, 0.001)
      until outcome ~= "timeout" or is_due()
      return outcome
    end, subject)
  end
  local task = sandbox.spawn(work, ...)
  await(function() return task:done() end)
  return task:wait()
end

-- The process of that name that has a file of this state directory open, or works there.
local function helper_in(state, name)
  local found =
    host.run("find /proc/[0-9]*/fd /proc/[0-9]*/cwd -lname %s 2>/dev/null", state .. "/*")
  for pid in found:gmatch("/proc/(%d+)") do
    if census.name(pid) == (name or "sandbox-stage") then return tonumber(pid) end
  end
  error("there is no helper")
end

local function while_stopped(pid, work, ...)
  signal("STOP", pid)
  local function is_stopped() return census.state(pid) == "T" end
  await(is_stopped)
  return hurry(is_stopped, work, ...)
end

local function while_frozen(scene, ...)
  return while_stopped(helper_in(scene.options.state_dir), ...)
end

local function unstaged(scene) scene.options.writes = nil end

describe("a helper that a signal has stopped is continued", function()
  for _, name in ipairs { false, "kept" } do
    local kind = name and "a named sandbox" or "an unnamed sandbox"
    it_staged("for a command, a stop and a restart of " .. kind, function()
      local scene <close> = support.scene({}, { name = name or nil })
      local box = scene.box
      support.sh(box, "echo one >a")
      while_frozen(scene, support.sh, box, "echo two >b")
      assert(while_frozen(scene, box.stop, box))
      assert(box:start())
      support.sh(box, "echo three >c")
      assert(while_frozen(scene, function()
        box.driver.channel:close(require("sandbox.errors").stopped())
        assert(box.driver.custody.stop(box.driver)) -- with no word to the attendant
        return box:start()
      end))
      assert.equal("added a, added b, added c", support.changes(box))
    end)
  end

  it("for a checkpoint, and when the history is let go", function()
    local scene <close> = support.scene({ a = "one" }, unstaged)
    local box = scene.box
    local first = assert(box:checkpoint())
    assert(box:write_file("a", "two"))
    assert(while_frozen(scene, box.rollback, box, first))
    assert.equal("one", scene.read("a"))
    local history = box.driver:history()
    while_frozen(scene, history.let_go, history)
  end)

  it("for a command that the supervisor must hear of", function()
    local scene <close> = support.scene({}, unstaged)
    support.sh(scene.box, "true")
    local pid = helper_in(scene.options.state_dir, "sandbox-supervi")
    assert.equal("on\n", while_stopped(pid, support.sh, scene.box, "echo on"))
  end)
end)

describe("a helper that does not run at all is ended", function()
  it_staged("and the staged work is all there for the next", function()
    local scene <close> = support.scene { a = "old" }
    local box = scene.box
    assert(box:write_file("a", "new"))
    local pid = helper_in(scene.options.state_dir)
    local lock <close> = assert(core.try_lock(scene.options.state_dir .. "/apply.lock"))
    local _, err = hurry(function()
      if census.state(pid) == "Z" then lock:close() end
      return census.state(pid) == "S"
    end, box.apply, box)
    assert.equal("timeout", err.code)
    assert.matches("sandbox-stage has not run for 300 s", err.message, 1, true)
    assert.equal("old", scene.read("a"))
    assert.equal(1, #assert(box:apply()).changes)
    assert.equal("new", scene.read("a"))
  end)

  it("along with its children", function()
    local dir <close> = host.directory()
    local wrapper = { "/bin/sh", "-c", 'sleep 600 & echo $! >"$0"; wait', dir / "pid" }
    local function pid() return tonumber(host.read(dir / "pid") or "") end
    local _, err = hurry(pid, Helper.run, {}, { program = "sandbox-archive", wrapper = wrapper })
    assert.equal("timeout", err.code)
    await(function() return census.state(pid()) == "Z" end)
  end)
end)

describe("a silent helper is left to work", function()
  local function outlasts_the_limit(script, timeout, has_run)
    local dir <close> = host.directory { log = "" }
    local wrapper = { "/bin/sh", "-c", script .. '; exec "$@"', dir.path }
    local request = { module = "sandbox.helpers.staging.operations", operation = "recover" }
    request.state = dir.path
    local waits, size = 0, 0
    assert(host.run("mkfifo %s", dir / "pipe"))
    local reply, err = hurry(function()
      local before = size
      size = core.stat(dir / "log").size
      if waits == 80 or not has_run(before, size) then return false end
      waits = waits + 1
      if waits == 80 then host.run("touch %s; echo >%s", dir / "done", dir / "pipe") end
      return true
    end, Helper.run, request, { wrapper = wrapper, timeout = timeout })
    assert.same({ { text = "" }, nil, 80 }, { reply, err, waits })
  end

  it("for as long as a child of its runs", function()
    local script = '(until [ -e "$0/done" ]; do echo >>"$0/log"; done); read _ <"$0/pipe"'
    outlasts_the_limit(script, nil, function(before, size) return size > before + 1 end)
  end)

  it("until the timeout that it was given, even if it sleeps", function()
    outlasts_the_limit('read _ <"$0/pipe"', 600, function() return true end)
  end)

  it("while the kernel flushes a slow disk for it", function()
    local dir <close> = host.directory {
      ["slow.c"] = [[
        #include <fcntl.h>
        #include <sys/stat.h>
        int syncfs(int fd) {
          return mkdirat(fd, "begun", 0700) || openat(fd, "pipe", O_RDONLY) < 0;
        }]],
    }
    assert.same({ "", 0 }, { host.run("cd %s; mkfifo pipe; cc -shared slow.c -o slow", dir.path) })
    local preload = { "LD_PRELOAD=" .. dir / "slow", "ASAN_OPTIONS=verify_asan_link_order=0" }
    local given = { program = "sandbox-archive", arguments = { "sync", dir.path } }
    given.wrapper = { "/usr/bin/env", table.unpack(preload) }
    local helper = assert(Helper.start({}, given))
    await(function() return core.stat(dir / "begun") end)
    for _ = 1, 5 do
      local used = core.cpu_time(helper.process)
      await(function() return core.cpu_time(helper.process) ~= used end)
    end
    host.run("timeout 60 tee %s </dev/null", dir / "pipe")
    assert(helper:wait())
  end)
end)

describe("a host that runs out of memory while it waits for", function()
  local function starve(box, method, ...)
    local reader = require "sandbox.base.reader"
    local take = stub(reader, "take", function() error("not enough memory", 0) end)
    local ok = pcall(box[method], box, ...)
    take:revert()
    assert.is_false(ok)
  end

  it_staged("the attendant goes on with a new connection", function()
    local scene <close> = support.scene()
    assert(scene.box:write_file("a", "kept"))
    starve(scene.box, "diff")
    assert.equal(1, #assert(scene.box:apply()).changes)
    assert.equal("kept", scene.read("a"))
  end)

  it("the supervisor never takes that reply for the next order's", function()
    local scene <close> = support.scene({}, unstaged)
    local box = scene.box
    assert(box:write_file("a", "kept"))
    starve(box, "execute", "true")
    assert.equal("sandbox_lost", select(2, box:execute("true")).code)
    assert(box:start())
    assert.equal("kept", support.sh(box, "cat a"))
  end)
end)
