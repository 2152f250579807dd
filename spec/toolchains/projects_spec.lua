local cli = require "spec.support.cli"
local host = require "spec.support.host"
local sandbox = require "sandbox"
local support = require "spec.toolchains.support"

local function output(box, command) return assert(box:execute(command)).output end

local function lacks(program)
  return select(2, host.run("PATH=/usr/bin:/bin; command -v " .. program)) ~= 0
end

-- Runs `sandbox` on a made-up host, which has `shown` of this one and then `more` of bwrap's flags.
local function on_other_host(dir, shown, more, arguments)
  host.needs_bubblewrap("a made-up host")
  local line = "bwrap --dev /dev --bind /proc /proc --bind /tmp /tmp $(for d in "
    .. "/lib* %s %s $SPEC_BUILD $TOOLS; "
    .. "do echo --ro-bind-try $d $d; done) %s %s %s"
  return cli.run(dir, line:format(shown, cli.root, more, cli.program, arguments))
end

describe("a host workspace", function()
  it("is at its host path, to which /workspace leads", function()
    local dir <close> = host.directory { ["a/b/old"] = "" }
    local box <close> = assert(sandbox.open { workspace = dir / "a/b" })
    assert.equal(dir / "a/b", box.cwd)
    assert(box:write_file(dir / "a/b/one", "1"))
    assert(box:write_file("/workspace/two", "2"))
    assert.same({ "old", "one", "two" }, host.list(dir / "a/b"))
    assert.equal(box.cwd .. "\n", output(box, "cd /workspace && pwd -P"))
    assert.is_nil(box:write_file(dir / "a/beside", ""))
    assert.not_equal(0, box:execute("mv " .. host.quote(dir.path) .. " /tmp/moved").exit_code)
  end)

  it("keeps its path under /var/tmp and under the sandbox's own home", function()
    local dir <close> = host.directory()
    for _, place in ipairs { "/var/tmp/a/b", "/home/agent/a/b", "/workspace/a" } do
      local line = "exec --workspace " .. place .. " -- sh -c 'touch f ~/f /tmp/f && pwd -P'"
      local result = on_other_host(dir, "/usr /bin /etc", "--dir " .. place, line)
      assert.same({ out = place .. "\n", err = "", code = 0 }, result)
    end
  end)

  it("is at /workspace if its path is one that every sandbox needs", function()
    local dir <close> = host.directory()
    local line = "exec --workspace /home -- sh -c 'pwd -P; ls; touch ~/f'"
    local result = on_other_host(dir, "/usr /bin /etc", "--dir /home/someone", line)
    assert.same({ out = "/workspace\nsomeone\n", err = "", code = 0 }, result)
  end)

  it("takes mounts and rules that are written with /workspace", function()
    local dir <close> = host.directory { ["work/key"] = "k", ["data/x"] = "x" }
    local box <close> = assert(sandbox.open {
      workspace = dir / "work",
      mounts = { { source = dir / "data", target = "/workspace/data" }, { source = dir / "work" } },
      paths = { deny = { "/workspace/key" } },
    })
    assert.equal("x", output(box, "touch new && cat data/x key 2>&-"))
  end)

  it("is under permission rules and guard rules by both of its names", function()
    local dir <close> = host.directory { a = "", b = "", c = "" }
    local box <close> = assert(sandbox.open { workspace = dir.path })
    local replies = {}
    local function call(name, args)
      table.insert(replies, { tool_calls = { { name = name, args = args } } })
    end
    for _, file in ipairs { dir / "a", "/workspace/b", "/workspace/c" } do
      call("write_file", { file_path = file, content = "new" })
    end
    call("execute", { command = "tee " .. dir / "d" })
    call("execute", { command = "rm -r " .. dir.path })
    local agent = require("spec.agent.support").agent(replies, {
      backend = box,
      middleware = {
        require "sandbox.middleware.permissions" {
          rules = {
            { mode = "deny", paths = { "/workspace/a", dir / "b" } },
            { mode = "allow", paths = { "./**" } },
            { mode = "deny", paths = { "/**" } },
          },
        },
        require "sandbox.middleware.guard" {
          rules = { { mode = "deny", command = "tee", operands = "/workspace/*" } },
        },
      },
    })
    assert.matches("erase the project", assert(agent:run("go")).pending[1].reason)
    assert.equal("a:0 b:0 c:3 ", output(box, "stat --printf '%n:%s ' *"))
  end)

  it("shares a virtual environment with the host, whichever made it", function()
    local user <close> = support.user()
    local make = 'python3 -m venv --without-pip $V; cd $V/bin; echo "#!$PWD/python3" > script; '
      .. "echo 'import sys; print(sys.prefix)' >> script; chmod +x script"
    user.run("V=outer; " .. make)
    user.inside("V=inner; " .. make)
    local use = ". %s/bin/activate; script; python3 -c 'import sys; print(sys.prefix)'"
    assert.equal((user.home .. "/project/outer\n"):rep(2), user.inside(use:format("outer")))
    assert.equal((user.home .. "/project/inner\n"):rep(2), user.run(use:format("inner")).out)
  end)

  it("shares a CMake build directory with the host, whichever configured it", function()
    if lacks("cmake") then return pending("cmake is not installed") end
    local user <close> = support.user {
      ["project/CMakeLists.txt"] = "cmake_minimum_required(VERSION 3.10)\nproject(p NONE)\n"
        .. "add_custom_target(t ALL cp ${CMAKE_SOURCE_DIR}/CMakeLists.txt "
        .. "${CMAKE_BINARY_DIR}/made)\n",
    }
    user.run("cmake -B outer")
    user.inside("cmake -B inner; cmake --build outer")
    assert.equal("inner/made\nouter/made\n", user.run("cmake --build inner >&2; ls */made").out)
  end)
end)

describe("the distribution's programs", function()
  for program, command in pairs { mvn = "mvn -v", lscpu = "lscpu" } do
    it("find what they need: " .. program, function()
      if lacks(program) then return pending(program .. " is not installed") end
      local box <close> = assert(sandbox.open())
      local result = assert(box:execute(command))
      assert.equal(0, result.exit_code, result.output)
    end)
  end

  it("see nothing in /etc that is private, or that holds a password", function()
    local dir <close> = host.directory {
      ["fonts/open"] = "open\n",
      ["fonts/deep/closed"] = "SECRET",
      ["fonts/private/inner"] = "SECRET",
      ["maven/settings.xml"] = "<settings><servers>SECRET</servers></settings>\n",
      ["pip.conf"] = "index-url = https://me:SECRET@a.test\n",
      ["service.conf"] = "SECRET",
    }
    host.run("cd %s && chmod -R a+rX . && chmod go= fonts/deep/closed fonts/private", dir.path)
    local state <close> = host.directory()
    local as_root = "--unshare-user --uid 0 --cap-add ALL --bind " .. dir.path .. " /etc"
    local line = "exec -- sh -c 'cat /etc/fonts/open /etc/pip.conf; grep -rl SECRET /etc'"
    local result = on_other_host(state, "/usr /bin", as_root, line)
    assert.equal("open\nindex-url = https://a.test\n", result.out, result.err)
  end)

  it("run where the shell and the tools are only under /nix", function()
    local dir <close> = host.directory()
    host.run("cd %s && mkdir -p store/tools/bin", dir.path)
    host.run("cp /bin/bash /bin/ls $(command -v bwrap) %s", dir / "store/tools/bin")
    local nix = "--ro-bind store /nix/store --symlink /nix/store/tools /run/profile "
      .. "--setenv PATH /run/profile/bin"
    local result = on_other_host(dir, "/usr/lib* /usr/share", nix, "exec -- ls /nix/store")
    assert.same({ out = "tools\n", err = "", code = 0 }, result)
  end)

  it("can open a device that is mounted writable", function()
    local mounts = { { source = "/dev/zero", target = "/dev/probe", writable = true } }
    local box <close> = assert(sandbox.open { mounts = mounts })
    assert.equal("2\n", output(box, "echo x > /dev/probe && head -c 2 /dev/probe | wc -c"))
  end)
end)

describe("a result's note", function()
  it("says why a 32-bit program was stopped", function()
    if not host.run("uname -m"):find("x86_64") then return pending("the program is for x86") end
    -- An ELF header, one segment, and exit(0) by int 0x80.
    local program = "\127ELF\1\1\1"
      .. ("\0"):rep(9)
      .. string.pack(
        "<I2I2I4I4I4I4I4I2I2I2I2I2I2",
        2,
        3,
        1,
        0x8048054,
        52,
        0,
        0,
        52,
        32,
        1,
        0,
        0,
        0
      )
      .. string.pack("<I4I4I4I4I4I4I4I4", 1, 0, 0x8048000, 0x8048000, 93, 93, 5, 4096)
      .. "\x31\xdb\xb8\1\0\0\0\xcd\x80"
    local dir <close> = host.directory { old = program }
    if select(2, host.run("cd %s && chmod +x old && ./old", dir.path)) ~= 0 then
      return pending("this kernel runs no 32-bit programs")
    end
    local box <close> = assert(sandbox.open { workspace = dir.path })
    assert.matches("32%-bit", assert(box:execute("./old")).note)
  end)

  it("names --allow-host once, for a command that tried to reach a host with no network", function()
    local box <close> = assert(sandbox.open())
    for _, command in ipairs { "getent hosts a.invalid", "curl -s a.invalid | cat" } do
      assert.matches("%-%-allow%-host", assert(box:execute(command)).note)
      assert.is_nil(assert(box:execute("curl -s localhost:9")).note)
    end
    local dir <close> = host.directory()
    assert.matches("%-%-allow%-host", cli.run(dir, "sandbox exec -- curl -s a.invalid").err)
  end)

  it("says why a connection straight to an address fails, with no network", function()
    host.needs_bubblewrap("a table of routes")
    local own = host.run("hostname -I"):match("%d+%.%d+%.%d+%.%d+")
    if not own then return pending("this machine has no address but its loopback") end
    local dir <close> = host.directory {
      ["listen.py"] = [[
import socket, subprocess, sys
listener = socket.create_server((sys.argv[1], 0))
subprocess.run(["sandbox", "exec", "--", "curl", "-sm9", "%s:%d" % listener.getsockname()])]],
    }
    cli.has(cli.run(dir, "python3 listen.py " .. own).err, "no network")
  end)
end)
