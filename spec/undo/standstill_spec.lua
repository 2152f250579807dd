-- Spans that open and close without the history's helper, and all that may come between.
local Helper = require "sandbox.drivers.local.helper"
local cli = require "spec.support.cli"
local files = require "spec.support.files"
local host = require "spec.support.host"
local support = require "spec.undo.support"

local sh = files.sh

-- How many requests helpers get during `work`.
local function requests(work, ...)
  local ask = spy.on(Helper, "ask")
  local _ <close> = setmetatable({}, { __close = function() ask:revert() end })
  work(...)
  return #ask.calls
end

-- A sandbox whose helper has lent it what it needs.
local function open(scene)
  local box = scene:open()
  local id = assert(box:checkpoint())
  sh(box, "true")
  assert.equal(0, requests(sh, box, "true"))
  return box, id
end

local function open_span(box)
  local span
  assert.equal(
    0,
    requests(function() span = assert(box:history():span { run = "r", step = 1 }) end)
  )
  return span
end

-- Kills the helpers of the shell's parent.
local KILL = [[for p in $(cat /proc/$PPID/task/*/children); do
  [ "$(cat /proc/$p/comm)" != sandbox-stage ] || kill -9 $p; done]]

local function await_death(scene, lock)
  assert.same({ "", 0 }, { host.run("flock -w 20 %s/history/*/" .. lock .. " true", scene.state) })
end

local function kill_helper(scene)
  host.run(KILL)
  await_death(scene, "users")
end

describe("while nothing changes in the workspace,", function()
  it("calls need no helper, and a call that writes needs it once", function()
    local scene <close> = support.scene("mkdir node_modules; touch node_modules/{1..1001}")
    local box = open(scene)
    assert.equal(1, requests(sh, box, "mkdir d; echo > d/a"))
    assert.equal(0, requests(sh, box, "cat d/a; touch node_modules/1"))
  end)

  it("any change of the user's is recorded before the next call", function()
    local scene <close> = support.scene("mkdir d; echo 0 > d/a")
    local box = open(scene)
    for _, change in ipairs { "echo 1 > d/a", "mv d e", "echo 2 > e/b", "rm e/a", "chmod 711 ." } do
      local id = assert(box:checkpoint())
      scene:host(change)
      local before = scene:tree()
      sh(box, "rm -r *; chmod 700 .")
      assert(box:rollback(id))
      assert.equal(before, scene:tree())
    end
  end)

  it("so is a change in the git directory outside", function()
    local scene <close> = support.scene(([[mkdir ../main; cd ../main; git init -q
      %s commit -qm one --allow-empty; git worktree add -q ../workspace]]):format(support.GIT))
    local box, id = open(scene)
    scene:host("git branch mine")
    sh(box, "git branch -D mine")
    assert(box:rollback(id))
    assert.equal("  mine\n", scene:host("git branch --list mine"))
  end)

  it("so is a change in a directory that cannot be watched", function()
    local scene <close> = support.scene("mkdir d; echo 0 > d/a")
    host.write(
      scene.dir / "script.lua",
      [[
      local options = { provider = "local_shell", workspace = "workspace" }
      local box = assert(require("sandbox").open(options))
      local id = assert(box:checkpoint())
      assert(box:execute("true"))
      assert(os.execute("echo user > workspace/d/a"))
      assert(box:execute("rm d/a"))
      assert(box:rollback(id))]]
    )
    local limit = "unshare -Ur sh -c 'echo 1 > /proc/sys/user/max_inotify_watches && %s'"
    if cli.run(scene.dir, limit:format("true")).code ~= 0 then
      return pending("it takes a user namespace to limit the watches")
    end
    local ran = cli.run(scene.dir, limit:format(host.lua .. " script.lua"))
    assert.same({ 0, "", "user\n" }, { ran.code, ran.err, scene:read("d/a") })
  end)

  it("another sandbox's checkpoint knows when a span has opened, and when it has closed", function()
    local scene <close> = support.scene()
    local other = scene:open()
    assert(other:checkpoint())
    local box, id = open(scene)
    do
      local _ <close> = open_span(box)
      scene:host("touch agents")
      assert(other:checkpoint())
    end
    local span = open_span(box)
    assert.equal(0, requests(getmetatable(span).__close, span))
    scene:host("touch users")
    assert(other:checkpoint())
    assert(box:rollback(id))
    assert.equal("users", scene:names())
  end)

  it("a helper may be killed between calls, or in a span that it never heard of", function()
    local scene <close> = support.scene()
    local box, id = open(scene)
    kill_helper(scene)
    scene:host("echo user > a")
    sh(box, "rm a")
    do
      local _ <close> = open_span(box)
      kill_helper(scene)
      scene:host("touch agents")
    end
    assert(box:rollback(id))
    assert.same({ "a", "user\n" }, { scene:names(), scene:read("a") })
  end)

  for moment, left in pairs { ["in a call"] = "a b", ["between calls"] = "b" } do
    it("host and helper may both be killed " .. moment, function()
      local scene <close> = support.scene("touch a b")
      local script = ([[
        local box = assert(require("sandbox").open { workspace = "workspace" })
        local function span() return assert(box:history():span { run = "r", step = 1 }) end
        do local _ <close> = span(); assert(box:execute("rm b")) end
        do local _ <close> = span() end
        local _ = %s and span()
        os.execute(%q)]]):format(
        moment == "in a call",
        "rm workspace/a; " .. KILL .. "; kill -9 $PPID"
      )
      cli.run(scene.dir, host.lua .. " " .. host.write(scene.dir / "script.lua", script))
      await_death(scene, "session-*")
      scene:undo()
      assert.equal(left, scene:names())
    end)
  end
end)
