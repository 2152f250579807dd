local code = require("spec.support.files").code
local Helper = require "sandbox.drivers.local.helper"
local host = require "spec.support.host"
local mapping = require "spec.support.mapping"
local sandbox = require "sandbox"
local support = require "spec.staged.support"

local it = support.needing_overlays(it, pending)
local sh, changes = support.sh, support.changes

describe("box:apply", function()
  it("gives files the present time, and leaves an output that was stale the older", function()
    local scene <close> = support.scene { ["a.c"] = "1\n" }
    sh(scene.box, "echo 2 | tee a.c a.o b.c >b.o; touch -d @1000 a.o b.c; touch -d @2000 a.c b.o")
    assert(scene.box:apply())
    assert.equal("a.c\nb.o\n", scene.host("find * -newer a.o -newer b.c | sort"))
    assert.equal("", scene.host("find * -mmin +60"))
  end)

  for name, case in pairs {
    changed = { "echo ours >> a", "echo theirs > a" },
    ["changed, between two edits,"] = { "echo 1 >> a", "echo 2 > a", "sed -i p a" },
    ["changed, keeping its size and time,"] = { "rm a", "cp -p a t; echo 9 > a; touch -r t a" },
    created = { "echo ours > new", "echo theirs > new" },
    deleted = { "sed -i s/1/2/ a", "rm a" },
    ["added to a replaced directory"] = { "rm -r d; touch d", "touch d/new" },
    ["put a link above"] = { "echo ours > d/new", "mv d ../outside; ln -s ../outside d" },
  } do
    it("changes nothing if the host has " .. name .. " a file", function()
      local scene <close> = support.scene { a = "1\n", ["d/f"] = "2\n" }
      sh(scene.box, "touch other; " .. case[1])
      scene.host(case[2])
      sh(scene.box, case[3] or "true")
      local everything = "cd ..; find outside 2>&1; cd workspace; " .. support.TREE
      local before = scene.host(everything)
      assert.equal("conflict", code(scene.box:apply()))
      assert.equal(before, scene.host(everything))
    end)
  end

  it("changes nothing if the host has written a file through a memory map", function()
    local scene <close> = support.scene { a = "1\n" }
    local map <close> = mapping(scene.workspace .. "/a")
    map:write("2")
    sh(scene.box, "echo ours > a")
    assert.equal("modified a", changes(scene.box))
    map:write("3")
    assert.equal("conflict", code(scene.box:apply()))
    assert.equal("3\n", scene.read("a"))
  end)

  it("leaves out the draft of a file tool that was killed as it wrote", function()
    local scene <close> = support.scene { a = "1\n" }
    sh(scene.box, "echo 2 > a; echo 3 > .sandbox-0123456789abcdef")
    assert.equal(1, #assert(scene.box:apply()).changes)
    assert.equal("a\n", scene.host("ls -A"))
  end)

  it("takes no offence at the host's other or earlier changes", function()
    local scene <close> = support.scene { a = "1\n", b = "2\n" }
    scene.host("echo host >> a")
    sh(scene.box, "sed -i s/1/one/ a; touch new")
    scene.host("echo host >> b; touch theirs")
    assert(scene.box:apply())
    assert.equal("one\nhost\n", scene.read("a"))
    scene.host("echo later > a")
    assert.equal("later\n", sh(scene.box, "cat a"))
    assert.equal("", changes(scene.box))
  end)

  it("keeps a host's edit that came between a job's change and a command's", function()
    local scene <close> = support.scene { a = "1\n" }
    assert(assert(scene.box:spawn("echo job >> a")):wait())
    scene.host("sleep 0.02; echo host >> a; sleep 0.02")
    sh(scene.box, "sed -i s/job/JOB/ a")
    assert.equal("conflict", code(scene.box:apply()))
    assert.equal("1\nhost\n", scene.read("a"))
  end)

  it("deletes a file that the host edited before that, but after another deletion", function()
    local scene <close> = support.scene { a = "1\n", b = "2\n" }
    sh(scene.box, "rm a")
    scene.host("sleep 0.02; echo host >> b")
    sh(scene.box, "rm b")
    assert(scene.box:apply())
    assert.same({}, host.list(scene.workspace))
  end)

  it("reverses two applies, but not a host's edit between them", function()
    local scene <close> = support.scene { a = "0\n", b = "0\n" }
    local start = assert(scene.box:checkpoint())
    sh(scene.box, "echo 1 | tee -a a b")
    assert(scene.box:apply())
    scene.host("echo host >> a")
    sh(scene.box, "echo 2 | tee -a a b")
    assert(scene.box:apply())
    assert(scene.box:rollback(start))
    assert.equal("conflict", code(scene.box:apply()))
    assert(scene.box:apply { paths = { "b" } })
    assert(scene.box:rollback(start))
    assert.equal("conflict", code(scene.box:apply()))
    assert.same({ "0\n1\nhost\n2\n", "0\n" }, { scene.read("a"), scene.read("b") })
  end)

  it("leaves no directory of a sandbox that ends while its layers are being written", function()
    local scene <close> = support.scene()
    local layers = ("%s/scratch/%s/staged"):format(scene.options.state_dir, scene.box:info().id)
    local script = "cd %s && for i in $(seq 900); do echo > $i || break; [ $i = 300 ] && echo; done"
    local writer <close> = assert(io.popen(script:format(host.quote(layers)) .. " 2>&1"))
    writer:read()
    assert(scene.box:close())
    assert.same({}, host.list(scene.options.state_dir .. "/scratch"))
  end)

  it("takes only the content that was shown", function()
    local scene <close> = support.scene { a = "1\n" }
    sh(scene.box, "echo 2 > a")
    local shown = assert(scene.box:diff())
    sh(scene.box, "echo 3 > a")
    assert.equal("conflict", code(scene.box:apply { expect = shown.id }))
    sh(scene.box, "echo 2 > a")
    assert.same(shown.changes, assert(scene.box:apply { expect = shown.id }).changes)
    assert.equal("2\n", scene.read("a"))
  end)

  it("takes the id that release 0.1.0 gave a waiting change, unless a mode differs", function()
    local scene <close> = support.scene { a = "old\n", b = "old\n" }
    scene.host("chmod 600 a")
    sh(scene.box, "umask 022; echo new >a; rm b; mkdir d; echo x >d/c; chmod +x d/c; ln -s a l")
    local stored = { expect = "eaedbbe6364032281117d8963bad76966f37223a0a4acb1d4149d7174e83e0e2" }
    for _, modes in ipairs { "chmod 644 a", "chmod 600 a; chmod 700 d/c" } do
      sh(scene.box, modes)
      assert.equal("conflict", code(scene.box:apply(stored)))
    end
    sh(scene.box, "chmod 755 d/c")
    assert(scene.box:apply(stored))
  end)

  it("leaves other paths staged, with their conflicts", function()
    local scene <close> = support.scene { a = "1\n", ["d/x"] = "", ["d/y"] = "" }
    sh(scene.box, "echo 2 > a; rm -r d; mkdir -p n/m; touch n/m/1 n/m/2")
    scene.host("echo host > a")
    assert.equal("invalid_argument", code(scene.box:apply { paths = { "typo" } }))
    assert(scene.box:apply { paths = { "d/x", "/workspace/n/m/1" } })
    assert.equal("modified a, deleted d/y, added n/m/2", changes(scene.box))
    assert.is_true(assert(scene.box:diff()).changes[1].conflict)
    assert(scene.box:apply { paths = { "d", "n" } })
    assert.equal("a\nn\n1\n2\n", scene.host("ls; ls n/m"))
    assert.equal("conflict", code(scene.box:apply()))
  end)

  it("replaces a link rather than write through it, and keeps modes safe", function()
    local scene <close> = support.scene { key = "1\n" }
    scene.host("echo safe > ../target; ln -s ../target link; chmod 600 key")
    assert(scene.box:stop() and scene.box:start())
    sh(scene.box, "rm link; echo new > link; echo 2 > key; touch run; chmod 777 run key")
    scene.box:execute("chmod u+s run")
    assert(scene.box:apply())
    assert.equal("safe\nnew\n700\n755\n", scene.host("cat ../target link; stat -c %a key run"))
  end)

  it("keeps a chmod 600, of a new file, a changed one and an unchanged one", function()
    local scene <close> = support.scene { a = "1\n", b = "1\n" }
    scene.host("chmod 644 a b")
    sh(scene.box, "echo 2 | tee a c; chmod 600 a b c")
    local shown = assert(scene.box:diff())
    assert.matches("# b: mode 600, was 644\n", shown.patch, 1, true)
    assert(scene.box:apply { expect = shown.id })
    assert.equal("600\n600\n600\n", scene.host("stat -c %a a b c"))
    assert.equal("", changes(scene.box))
  end)

  it("gives one of two sandboxes a conflict, whatever their state directories", function()
    local scene <close> = support.scene { a = "0\n" }
    scene.options.state_dir = scene.dir / "other"
    local other <close> = assert(sandbox.open(scene.options))
    local boxes = { scene.box, other }
    for round = 1, 20 do
      local tasks, codes = {}, {}
      for i, box in ipairs(boxes) do
        sh(box, ("echo %d.%d > f%d"):format(round, i, round))
      end
      for i, box in ipairs(boxes) do
        tasks[i] = sandbox.spawn(function() codes[i] = code(box:apply()) end)
      end
      tasks[1]:wait()
      tasks[2]:wait()
      local winner = codes[1] == "ok" and 1 or 2
      assert.same({ "ok", "conflict" }, { codes[winner], codes[3 - winner] })
      assert.equal(("%d.%d\n"):format(round, winner), scene.read("f" .. round))
      sh(boxes[3 - winner], ("echo %d.%d > f%d"):format(round, winner, round))
    end
  end)

  it("keeps earlier checkpoints valid", function()
    local scene <close> = support.scene { a = "0\n", ["d/f"] = "" }
    local start, before = assert(scene.box:checkpoint()), scene.host(support.TREE)
    for i = 1, 5 do
      sh(scene.box, ("echo %d > a; rm -rf d; mkdir n%d; touch n1/%d"):format(i, i, i))
      assert(scene.box:apply())
    end
    assert(scene.box:rollback(start))
    assert.equal(before, sh(scene.box, support.TREE))
    assert.equal("5\n", scene.read("a"))
    assert(scene.box:apply())
    assert.equal(before, scene.host(support.TREE))
  end)

  it("points out what the host would run, and shows .git as comments", function()
    local scene <close> = support.scene { [".git/config"] = "", [".git/hooks/x.sample"] = "" }
    sh(scene.box, "echo evil > .git/hooks/pre-commit; echo x > .git/config; echo 1 > notes")
    sh(scene.box, "touch package.json run .bashrc; chmod +x run; ln -s /etc out; ln -s notes in")
    local diff, flagged = assert(scene.box:diff()), {}
    for i, warning in ipairs(diff.warnings) do
      flagged[i] = warning.path:sub(#scene.workspace + 2)
    end
    local expected = ".bashrc .git/config .git/hooks/pre-commit out package.json run"
    assert.equal(expected, table.concat(flagged, " "))
    assert.matches("\n# +evil\n", diff.patch, 1, true)
    host.write(scene.dir / "patch", diff.patch)
    scene.host("git apply --check ../patch")
    assert.same(diff.warnings, assert(scene.box:apply()).warnings)
  end)

  -- The attendant's script, made to die before its nth change in an apply, with its host.
  local DYING = [[
    local stage, left = require "sandbox.stage", %d
    local host = io.open("/proc/self/stat"):read("a"):match("^%%d+ %%b() . (%%d+)")
    for _, name in ipairs { "rename", "link", "copy", "mkdir", "rmdir", "sync" } do
      local real = stage[name]
      stage[name] = function(...)
        left = left - (package.loaded["sandbox.helpers.staging.apply"] and 1 or 0)
        if left == 0 then
          local helper = io.open("/proc/self/stat"):read("a"):match("^%%d+")
          os.execute("kill -9 " .. host .. " " .. (%s and helper or ""))
        end
        return real(...)
      end
    end
    assert(loadfile(%q))(...)]]
  local HOST = [[
    local options = { workspace = %q, state_dir = %q, name = %s, writes = "staged" }
    local box = assert(require("sandbox").open(options))
    require("sandbox.drivers.local.helper").script = %q
    assert(box:execute(%q))
    box:apply()]]

  it("is all or nothing when it is killed at any point", function()
    local CHANGE = "echo 2 | tee a b; rm -r c d; mkdir -p c/e; touch c/e/f; ln -s a d"
    local random, outcomes = math.random, {}
    math.randomseed(4)
    for round = 1, 10 do
      local dir <close> =
        host.directory { ["w/a"] = "", ["w/b"] = "", ["w/c"] = "", ["w/d/x"] = "" }
      local function tree(name) return (host.run("cd " .. dir / name .. "; " .. support.TREE)) end
      host.run("cp -a %s %s; cd %s; " .. CHANGE, dir / "w", dir / "after", dir / "after")
      local before, name = tree("w"), round % 2 == 0 and "named" or nil
      local point = round * 2 + random(0, 1)
      local script =
        host.write(dir / "dying.lua", DYING:format(point, round % 5 > 0, Helper.script))
      local _, status =
        host.run_lua(HOST:format(dir / "w", dir / "s", ("%q"):format(name), script, CHANGE))
      assert.equal(137, status)
      local box = assert(sandbox.open { state_dir = dir / "s", name = name })
      local applied, staged = tree("w") == tree("after"), name and changes(box)
      local again = name and code(box:apply())
      assert(box:destroy())
      assert.equal((applied or name) and tree("after") or before, tree("w"))
      assert.equal(name and "ok", again)
      if name then assert.equal(applied, staged == "") end
      outcomes[applied] = true
    end
    assert.same({ [true] = true, [false] = true }, outcomes)
  end)

  it("leaves the checkpoints true when it is killed at any point", function()
    local outcomes = {}
    for point = 1, math.huge do
      local dir <close> = host.directory { ["w/a"] = "1\n", ["w/b"] = "1\n" }
      local options =
        { workspace = dir / "w", state_dir = dir / "s", name = "n", writes = "staged" }
      local box = assert(sandbox.open(options))
      local start = assert(box:checkpoint())
      assert(box:stop())
      assert(box:close())
      local script = host.write(dir / "dying.lua", DYING:format(point, true, Helper.script))
      local _, status =
        host.run_lua(HOST:format(dir / "w", dir / "s", '"n"', script, "echo 2 > a; mv b c"))
      box = assert(sandbox.open(options))
      local is_applied = host.read(dir / "w/a") == "2\n"
      assert(box:rollback(start))
      local view, staged = sh(box, "grep . *"), changes(box)
      assert(box:destroy())
      assert.equal("a:1\nb:1\n", view)
      assert.equal(is_applied, staged ~= "")
      if status ~= 137 then break end
      outcomes[is_applied] = true
    end
    assert.same({ [true] = true, [false] = true }, outcomes)
  end)
end)
