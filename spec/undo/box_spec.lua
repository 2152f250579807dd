local files = require "spec.support.files"
local host = require "spec.support.host"
local needing_overlays = require("spec.staged.support").needing_overlays
local sandbox = require "sandbox"
local support = require "spec.undo.support"

local sh = files.sh

local function changes(box, id)
  local lines = {}
  for i, change in ipairs(assert(box:diff(id)).changes) do
    lines[i] = change.kind .. " " .. change.path:gsub("^.*/workspace", "")
  end
  return table.concat(lines, ", ")
end

describe("checkpoints without staged writes", function()
  it("bring an ignored output back older than its source, so that it is built again", function()
    local dir <close> =
      host.directory { ["p/.gitignore"] = "*.o\n", ["p/a.c"] = "", ["p/a.o"] = "" }
    local box <close> = assert(sandbox.open { workspace = dir / "p", state_dir = dir / "state" })
    local before = assert(box:checkpoint())
    sh(box, "echo 2 | tee a.c >a.o")
    assert(box:rollback(before))
    assert.equal("a.c\n", (host.run("cd %s; find a.* -newer a.o", dir / "p")))
  end)

  for _, provider in ipairs { host.provider(), "local_shell", "filesystem" } do
    it("go back and forth in any order, on " .. provider, function()
      local dir <close> = host.directory()
      local box <close> = assert(sandbox.open { provider = provider, state_dir = dir.path })
      assert.equal("invalid_argument", files.code(box:diff()))
      local empty = assert(box:checkpoint())
      assert(box:write_file("a", "1\n"))
      local one = assert(box:checkpoint())
      assert.equal(one, box:checkpoint())
      assert(box:write_file("a", "2\n"))
      assert(box:write_file("d/b", "new\n"))
      local two = assert(box:checkpoint())
      assert.equal("added /a, added /d/b", changes(box))
      assert.equal("modified /a, added /d/b", changes(box, one))
      assert(box:rollback(empty))
      assert.same({}, files.names(box))
      assert(box:rollback(two))
      assert.same({ "2\n", "new\n" }, { files.read(box, "a"), files.read(box, "d/b") })
      assert(box:rollback(one))
      assert.same({ { "a" }, "1\n" }, { files.names(box), files.read(box, "a") })
      assert.equal("not_found", files.code(box:rollback("0-1")))
    end)
  end

  it("give a patch that git applies, without the user's changes", function()
    local scene <close> = support.scene("seq 5 > a; echo x > gone; cp -a . ../copy")
    local box = scene:open()
    assert(box:checkpoint())
    sh(box, "sed -i 3d a; rm gone; printf '\\0\\1' > binary; chmod +x binary; ln -s /etc link")
    scene:host("echo user > mine")
    local diff = assert(box:diff())
    assert.equal(2, #diff.warnings)
    host.write(scene.dir / "patch", diff.patch)
    scene:host("rm mine; cd ../copy; git apply ../patch; diff -r --no-dereference . ../workspace")
  end)

  it("neither show, copy nor touch what a rule denies, or a repository's own files", function()
    local scene <close> = support.scene("echo SECRET | tee .env > a.pem; mkdir d")
    local box = scene:open { paths = { deny = { ".env", "**/*.pem" } } }
    local id = assert(box:checkpoint())
    -- The host's changes while a command runs count as the sandbox's.
    local task = sandbox.spawn(sh, box, "touch began; until [ -e go ]; do sleep 0.01; done; rm go")
    host.eventually(function() return sandbox.step() and false or scene:read("began") end)
    scene:host("echo SECRET2 | tee .env > d/b.pem; rm a.pem; git init -q inner; touch go")
    assert(task:wait())
    assert.equal("added /began, added /inner", changes(box))
    assert(box:rollback(id))
    assert.equal("./.env:SECRET2\n./d/b.pem:SECRET2\n", scene:host("grep -r SECRET . | sort"))
    assert.equal("", host.run("grep -rl SECRET %s", scene.state .. "/history"))
  end)

  it("list ignored files, and keep what those hold out of the patch", function()
    local scene <close> = support.scene("echo SECRET | tee .env > keys; echo keys > .gitignore")
    local box = scene:open()
    assert(box:checkpoint())
    sh(box, "echo more >> .env; rm keys; touch a")
    assert.equal("modified /.env, added /a, deleted /keys", changes(box))
    assert.is_nil(assert(box:diff()).patch:find("SECRET"))
  end)

  it("take back one sandbox's work, and leave another's", function()
    local scene <close> = support.scene()
    local one, other = scene:open(), scene:open()
    local id = assert(one:checkpoint())
    assert(other:checkpoint())
    for i = 1, 3 do
      sh(one, "touch one" .. i)
      sh(other, "touch other" .. i)
    end
    assert(one:rollback(id))
    assert.equal("other1 other2 other3", scene:names())
  end)

  it("of a named sandbox serve another handle, also while it is stopped", function()
    local scene <close> = support.scene("echo 0 > a")
    local box = scene:open { name = "kept" }
    local id = assert(box:checkpoint())
    sh(box, "echo 1 > a")
    assert(box:stop())
    local found <close> = assert(sandbox.find { name = "kept", state_dir = scene.state })
    assert(found:rollback(id))
    assert.same({ "0\n", "stopped" }, { scene:read("a"), found:info().status })
  end)
end)

describe("a server in the sandbox", function()
  local SERVER = [[exec node -e 'require("http").createServer((_, response) =>
    response.end(process.pid + " " + require("fs").readFileSync("page"))).listen(8123)']]
  local GET = "curl -s --retry 50 --retry-connrefused --retry-delay 1 localhost:8123"

  local function answers_throughout(scene, box)
    local job = assert(box:spawn(SERVER))
    local pid = assert(sh(box, GET):match("^(%d+) old\n$"))
    local id = assert(box:checkpoint())
    sh(box, "echo new > page")
    assert.equal(pid .. " new\n", sh(box, GET))
    assert(box:rollback(id))
    assert.equal(pid .. " old\n", sh(box, GET))
    if box.supports.staged_writes then
      sh(box, "echo applied > page")
      assert(box:apply())
      assert.same({ pid .. " applied\n", "applied\n" }, { sh(box, GET), scene:read("page") })
      scene:undo()
      assert.equal(pid .. " old\n", sh(box, GET))
    end
    assert(job:kill())
  end

  it("answers across a checkpoint and a rollback", function()
    local scene <close> = support.scene("echo old > page")
    answers_throughout(scene, scene:open())
  end)

  needing_overlays(it, pending)("answers across an apply and its undo too, if staged", function()
    local scene <close> = support.scene("echo old > page")
    answers_throughout(scene, scene:open { writes = "staged" })
  end)
end)
