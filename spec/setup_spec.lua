local cli = require "spec.support.cli"
local host = require "spec.support.host"

-- The real script, with stand-ins for the system's tools: a spec must not change the machine.
local function set_up(files)
  local function program(body) return "#!/bin/sh\n" .. body .. "\n" end
  local dir <close> = host.directory {
    ["setup.sh"] = host.read("rockspec/setup.sh"),
    ["packages.txt"] = "# note\n\na here\na gone\na found true\na lost false\nb other\n",
    [".bin/dpkg-query"] = program("printf '" .. (files.state or "installed:here ") .. "'"),
    [".bin/id"] = program("echo " .. files.uid),
    [".bin/sudo"] = program(files.sudo or 'echo sudo >> log; exec "$@"'),
    [".bin/apt-get"] = program('echo "$*" >> log'),
  }
  local result = cli.run(dir, "sh setup.sh a")
  return result, host.read(dir / "log")
end

describe("the set-up", function()
  it("installs only what is missing from its groups", function()
    local result, log = set_up { uid = 0, state = "installed:here config-files:gone " }
    assert.equal(0, result.code)
    assert.matches("install .*%-%-no%-remove gone lost\n$", log)
    assert.not_matches("sudo", log)
  end)

  it("goes through sudo for a user, and only if something is missing", function()
    assert.matches("sudo\n[^\n]* install ", (select(2, set_up { uid = 1000 })))
    local result, log =
      set_up { uid = 1000, state = "installed:here installed:gone installed:lost " }
    assert.same({ out = "", err = "", code = 0 }, result)
    assert.is_nil(log)
  end)

  it("prints the command for an administrator if sudo refuses", function()
    local result, log = set_up { uid = 1000, sudo = "exit 1" }
    assert.equal(1, result.code)
    cli.has(result.err, "apt-get install --no-install-recommends gone lost\n")
    assert.is_nil(log)
  end)
end)
