local cli = require "spec.support.cli"
local host = require "spec.support.host"
local json = require "sandbox.json"
local sandbox = require "sandbox"
local support = require "spec.snapshots.support"

local run, code = support.run, support.code
local FIXTURES = cli.root .. "/spec/snapshots/fixtures"

describe("sandbox.snapshots", function()
  local world
  before_each(function() world = support.world() end)
  after_each(function() local _ <close> = world end)

  local function contents()
    local box <close> = world:open { snapshot = "s" }
    return run(box, "cat w ~/h /tmp/t")
  end

  it("opens a store of version 1", function()
    host.run(
      "mkdir -m 700 %s; tar -xf %s -C %s",
      world.state,
      FIXTURES .. "/store-v1.tar.gz",
      world.state
    )
    assert.same({ "image", "s" }, world:names())
    assert.equal("w\nh\nt\n", contents())
    assert(sandbox.snapshots.export("image", world.dir / "e", world:with()))
    assert.equal("kept\n", (host.run("tar -xOf %s root.tar | tar -xO usr/f", world.dir / "e")))
    host.run([[sed -i 's/"version":1/"version":2/' %s/snapshots/s-*/snapshot.json]], world.state)
    assert.equal("unsupported", (code(sandbox.open(world:with { snapshot = "s" }))))
  end)

  it("imports an export of version 1, and exports it again in each compression", function()
    assert(world:import(FIXTURES .. "/export-v1.tar.gz"))
    for suffix, magic in pairs { tar = "", tgz = "\31\139", zst = "(\181", xz = "\2537z" } do
      local file = world.dir / ("é." .. suffix)
      assert(sandbox.snapshots.export("s", file, world:with()))
      assert.equal(magic, host.read(file):sub(1, #magic))
      assert.equal("600\n", (host.run("stat -c %%a %s", file)))
      assert(world:import(file))
      assert.equal("w\nh\nt\n", contents())
    end
  end)

  it("keeps the old snapshot when an export is damaged or too new", function()
    assert(world:import(FIXTURES .. "/export-v1.tar.gz"))
    for script, expected in pairs {
      ["cp home.tar workspace.tar"] = "invalid_archive",
      ["rm home.tar"] = "invalid_archive",
      ["sed -i s/home/..\\\\/home/ *.json"] = "invalid_archive",
      ["sed -i s/:1/:2/ *.json"] = "unsupported",
    } do
      local file =
        world:tar(("tar -xf %s/export-v1.tar.gz; %s"):format(host.quote(FIXTURES), script))
      assert.equal(expected, (code(world:import(file))))
    end
    assert.equal("w\nh\nt\n", contents())
  end)

  it("exports neither through a link nor what does not exist", function()
    local made = world:sh "echo mine > f; ln -s f link"
    assert.equal("not_found", (code(sandbox.snapshots.export("s", made .. "/e", world:with()))))
    assert(world:import(FIXTURES .. "/export-v1.tar.gz"))
    assert.is_nil((sandbox.snapshots.export("s", made .. "/link", world:with())))
    assert.equal("f\nlink\nmine\n", (host.run("cd %s; ls -A; cat f", made)))
  end)

  it("gives each opener a whole snapshot while other processes replace it", function()
    local program = host.write(
      world.dir / "race.lua",
      ([[local sandbox, state = require "sandbox", %q
      for _ = 1, 5 do
        local box <close> = assert(sandbox.open { state_dir = state })
        box:execute("echo $$$RANDOM | tee w > ~/h")
        assert(box:snapshot("s"))
        local copy <close> = assert(sandbox.open { state_dir = state, snapshot = "s" })
        io.write(copy:execute("cmp w ~/h").output)
      end]]):format(world.state)
    )
    assert.equal("", (host.run("for i in 1 2 3; do %s %s & done; wait", host.lua, program)))
    assert.same({ "s" }, world:names())
  end)

  it("is there as `sandbox snapshot`", function()
    local box <close> = world:open { name = "n", provider = "local_shell" }
    run(box, "echo w > w")
    assert(box:stop())
    local function snapshot(words)
      return cli.run(world.dir, "sandbox snapshot " .. words .. " --state-dir state")
    end
    assert.equal(2, json.decode(snapshot("create a n --json").out).snapshot.size)
    assert.equal("stopped", box:info().status)
    assert.equal("conflict", json.decode(snapshot("create a n --no-replace --json").out).error.code)
    assert.equal(0, snapshot("export a a.tgz").code)
    assert.equal(0, snapshot("import b a.tgz").code)
    assert.equal(0, snapshot("rm a").code)
    assert.matches("^CREATED.-NAME\n[^\n]* 1  no +b\n$", snapshot("list").out)
    assert.equal("b", json.decode(snapshot("list --json").out).snapshots[1].name)
    assert.same(
      { out = "", err = 'sandbox: no snapshot is named "a"\n', code = 1 },
      snapshot("rm a")
    )
    assert.equal(1, snapshot("create a absent").code)
    assert.equal(2, cli.run(world.dir, "sandbox snapshot").code)
  end)

  it("is made by the first success with --sandbox-snapshot-name, and then used", function()
    local function exec(command)
      return cli.run(world.dir, "sandbox exec --sandbox-snapshot-name s -- " .. host.quote(command))
    end
    assert.equal(3, exec("echo 0 >> ~/log; exit 3").code)
    cli.has(exec("echo 1 >> ~/log").err, "saved the snapshot s")
    assert.same({ out = "1\n2\n", err = "", code = 0 }, exec("echo 2 >> ~/log; cat ~/log"))
    assert.equal("1\n", exec("cat ~/log").out)
  end)
end)
