-- The promises of docs/security.md on landlock, where the supervisor holds what namespaces would.
-- An older ABI is imitated by leaving its successors' rights out.
local core = require "sandbox.core"
local host = require "spec.support.host"
local sandbox = require "sandbox"
local uv = require "luv"

local SECRET = "secret-" .. host.unique()
local HERE = assert(core.realpath("spec/landlock"))
local READS = "stat read list run by_root by_parents\n"

local function run(box, command, ...)
  return assert(box:execute(command:format(...), { timeout = 100 })).output
end

-- Every file's name, mode, size, and time of its last change of any kind.
local function survey(directory)
  return (host.run("find %s -printf '%%p %%m %%s %%C@\\n' | sort", directory))
end

local function fill(directory)
  host.write(directory .. "/file", SECRET)
  host.run("cd %s; mkdir empty; cp /bin/true program", directory)
end

-- Gives the ports of servers on the host, and a function that names those that were reached.
local function serve(directory)
  local line = ("exec python3 %s/probes.py serve %s >%s/reached"):format(HERE, directory, directory)
  local server = assert(io.popen(line, "w"))
  local ports = host.eventually(
    function() return (host.read(directory .. "/ports") or ""):match("(.*)\n") end
  )
  return ports, function() return server:close() and host.read(directory .. "/reached") end
end

for _, abi in ipairs { "2", "4", "6" } do
  describe("a landlock sandbox at ABI " .. abi, function()
    local box, dir
    lazy_setup(function()
      dir = host.directory { ["work/.env"] = SECRET, ["work/plain"] = "" }
      for _, name in ipairs { "outside", "mounted", "work/locked", "work/denied", "work/free" } do
        fill(dir / name)
      end
      host.run("cc -O1 -pthread %s/racer.c -o %s", HERE, dir / "work/racer")
      uv.os_setenv("SANDBOX_LANDLOCK_ABI", abi)
      box = assert(sandbox.open {
        provider = "landlock",
        workspace = dir / "work",
        toolchains = false,
        mounts = { { source = dir / "mounted" }, { source = HERE, target = "/spec" } },
        paths = { deny = { ".env", "denied" }, read_only = { "locked" } },
      })
      uv.os_unsetenv("SANDBOX_LANDLOCK_ABI")
    end)
    lazy_teardown(function()
      local _ <close> = dir
      box:close()
    end)

    local function probe(...)
      return run(box, "python3 /spec/probes.py %s", table.concat({ ... }, " "))
    end

    it("reads and changes no file out of view, and changes none that is read-only", function()
      for name, allowed in pairs {
        outside = "\n",
        ["work/denied"] = "\n",
        mounted = READS,
        ["work/locked"] = READS,
      } do
        local before = survey(dir / name)
        assert.equal(allowed, probe("files", dir / name))
        assert.equal(before, survey(dir / name))
      end
      assert.matches(
        "append reopen empty truncate chmod fchmod chown fchown utime futime .*"
          .. "link create .*mkdir bind rmdir rename\n",
        probe("files", dir / "work/free")
      )
    end)

    it("cannot signal, limit, trace or read a process of the host", function()
      local line = "exec setsid sh -c 'echo $$ >%s; exec cat'"
      local _ <close> = assert(io.popen(line:format(dir / "pid"), "w"))
      local pid = host.eventually(
        function() return (host.read(dir / "pid") or ""):match("(%d+)\n") end
      )
      assert.equal("\n", probe("process", pid))
      assert.equal(
        "kill killpg tkill tgkill sigqueue arguments variables memory descriptors\n",
        run(
          box,
          "set -m; sleep 99 & python3 /spec/probes.py process $! | sed 's/ trace//'; kill $!"
        ):match("^[^\n]*\n")
      )
    end)

    it("keeps commands from its guest and its supervisor", function()
      local guest = run(box, "cut -d' ' -f4 /proc/$PPID/stat"):match("%d+")
      local supervisor = host.read("/proc/" .. guest .. "/stat"):match("%) %S (%d+)")
      -- A signal to the guest is dropped, as one to a namespace's first process is.
      assert.equal("kill tkill tgkill sigqueue arguments\n", probe("process", guest))
      assert.equal("\n", probe("process", supervisor))
      assert.equal("on\n", run(box, "kill -9 %s; echo on", guest))
    end)

    it("reaches no socket of the host, on its loopback or by any name", function()
      local ports, reached = serve(dir / "outside")
      probe("sockets", dir / "outside", ports)
      assert.equal("\n", reached())
    end)

    it("gives nothing to a thread that rewrites arguments or swaps links", function()
      local outside <close> = host.directory { file = SECRET }
      host.write(
        outside / "say.c",
        ('int puts(const char*); int main(){puts("%s");}'):format(SECRET)
      )
      host.run("cd %s; cc say.c -o say", outside.path)
      local _, reached = serve(outside.path)
      local before = survey(outside.path) .. survey(dir / "work/locked")
      for _, race in ipairs {
        "read plain .env",
        "read plain " .. outside / "file",
        "link plain .env",
        "link plain " .. outside / "file",
        "write plain locked/file",
        "chmod plain locked/file",
        "chmod plain " .. outside / "file",
        "exec /bin/echo " .. outside / "say",
        "connect /tmp/own " .. outside / "stream",
      } do
        assert.equal("raced\n", run(box, "./racer %s || echo $?", race), race)
      end
      assert.equal(before, survey(outside.path) .. survey(dir / "work/locked"))
      assert.equal("\n", reached())
    end)
  end)
end

describe("a landlock sandbox, at any ABI,", function()
  local function open(given)
    given.provider, given.toolchains = "landlock", false
    given.mounts = { { source = HERE, target = "/spec" }, table.unpack(given.mounts or {}) }
    return assert(sandbox.open(given))
  end

  it("keeps a rule in each view of a directory that a command renames", function()
    local dir <close> = host.directory { ["work/a/b/key.pem"] = SECRET }
    local box <close> = open {
      workspace = dir / "work",
      mounts = { { source = dir.path, target = "/other", writable = true } },
      paths = { deny = { "**/*.pem" } },
    }
    local output =
      run(box, "mv a c; cat /other/work/c/b/*; mv /other/work/c/b /other/work/d; cat d/*")
    assert.equal(2, select(2, output:gsub("key.pem: Permission denied", "")), output)
  end)

  it("keeps a denied file from a job while another sandbox renames its directory", function()
    local dir <close> = host.directory { ["a/key.pem"] = SECRET }
    local box <close> = open { workspace = dir.path, paths = { deny = { "**/*.pem" } } }
    local other <close> = open { workspace = dir.path, paths = { deny = { "**/*.pem" } } }
    assert(
      box:spawn("until [ -d b ]; do sleep 0.01; done; cat b/key.pem >draft 2>&1; mv draft seen")
    )
    run(other, "mv a b")
    assert.matches(
      "Permission denied",
      host.eventually(function() return host.read(dir / "seen") end)
    )
  end)

  it("runs no denied program, by a race or as another's loader, and runs all others", function()
    local dir <close> = host.directory {
      ["say.c"] = ('int puts(const char*); int main(){puts("%s");}'):format(SECRET),
      ["thread.py"] = [[import os, threading
threading.Thread(target=os.execv, args=("/bin/echo", ["echo", "1"])).start()]],
    }
    host.run(
      [[cd %s; mkdir shut; cc say.c -o shut/say; cc -O1 -pthread %s/racer.c -o racer
      cp $(ldd racer | grep -o '/.*/ld-[^ ]*') shut/ld; cc say.c -Wl,-I$PWD/shut/ld -o loaded]],
      dir.path,
      HERE
    )
    assert.equal(SECRET .. "\n", (host.run("%s", dir / "loaded")))
    for _, denied in ipairs { { "shut" }, { "shut/say", "shut/ld" } } do
      local box <close> = open { workspace = dir.path, paths = { deny = denied } }
      assert.equal("raced\n", run(box, "./racer exec /bin/echo %s", dir / "shut/say"))
      assert.matches("Killed", run(box, "./loaded; :"))
      assert.equal(
        "1\n2\n",
        run(box, "python3 thread.py; echo 'echo 2' >/tmp/s; chmod +x /tmp/s; /tmp/s")
      )
    end
  end)

  it("reaches no server of the host on a port that one of its own has had", function()
    local box <close> = open {}
    local job = assert(box:spawn("python3 /spec/probes.py stale"))
    local port = run(box, "until [ -s real ]; do sleep 0.05; done; cat real"):match("^(%d+)\n")
    local server = assert(uv.new_tcp())
    local is_reached = false
    if server:bind("0.0.0.0", tonumber(port)) then
      server:listen(1, function() is_reached = true end)
    end
    run(box, "touch taken")
    job:wait()
    uv.run("nowait")
    server:close()
    uv.run("nowait")
    assert.is_false(is_reached)
  end)

  it("cannot use up the host's terminals, or hold its supervisor up with a lease", function()
    local box <close> = open {}
    assert.equal("\n", run(box, "python3 /spec/probes.py hoard"))
  end)

  it("takes a slash at the end of a name as the kernel does", function()
    local box <close> = open {}
    local bare <close> = assert(sandbox.open { provider = "local_shell" })
    local script = [[
      mkdir d; touch f; ln -s d link; ln -s gone dangling
      for step in "mv f new/" "mv link/ x" "rmdir link/" "mkdir dangling/" "ln -s f new/" \
        "ln f new/" "mkfifo new/" "mv f d/" "mv d/ e/" "mkdir new/" "rmdir new//"; do
        $step 2>&-; echo $step $? *
      done]]
    assert.equal(run(bare, script), run(box, script))
  end)

  it("lets a Unix socket bind before it connects, and try again", function()
    local box <close> = open {}
    local source = [[
import socket
server, client, late = [socket.socket(socket.AF_UNIX) for _ in range(3)]
server.bind("/tmp/server"); client.bind("/tmp/client")
early = client.connect_ex("/tmp/server")
server.listen()
print(early, client.connect_ex("/tmp/server"), server.close(), late.connect_ex("/tmp/server"))]]
    assert.equal("111 0 None 111\n", box:execute("python3", { stdin = source }).output)
  end)

  it("gives a script in /tmp thousands of arguments, with no use of its caller's stack", function()
    local box <close> = open {}
    assert(box:write_file(
      "small.c",
      [[
      #include <sched.h>
      #include <stdio.h>
      #include <string.h>
      #include <sys/wait.h>
      #include <unistd.h>
      char *arguments[3002], memory[1 << 16] __attribute__((aligned(16))), zeros[60000];
      int run(void *unused) { return execve("/tmp/count", arguments, NULL); }
      int main(void) {
        for (int i = 0; i < 3001; i++) arguments[i] = "x";
        clone(run, memory + sizeof memory, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
        puts(wait(NULL) > 0 && memcmp(memory, zeros, sizeof zeros) == 0 ? "whole" : "damaged");
      }]]
    ))
    assert(box:write_file("/tmp/count", "#!/bin/sh\necho $#"))
    assert.equal(
      "3000\nwhole\n",
      run(box, "chmod +x /tmp/count; cc -D_GNU_SOURCE -Wl,-z,now small.c && ./a.out")
    )
  end)

  it("enters its own directories while signals arrive", function()
    local box <close> = open {}
    assert.equal("wander\n", run(box, "python3 /spec/probes.py signalled"))
  end)
end)

describe("the probes of these specs", function()
  it("get through where there is no isolation", function()
    local dir <close> = host.directory()
    local box <close> = assert(sandbox.open { provider = "local_shell", workspace = dir.path })
    local ports, reached = serve(dir.path)
    run(box, "python3 %s/probes.py sockets %s %s", HERE, dir.path, ports)
    assert.equal("stream abstract datagram tcp udp\n", reached())
  end)
end)
