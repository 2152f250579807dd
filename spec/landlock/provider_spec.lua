local core = require "sandbox.core"
local host = require "spec.support.host"
local sandbox = require "sandbox"
local uv = require "luv"

local NO_NAMESPACES = host.quote(host.build .. "/hosts/no_namespaces")

local function open(given)
  given = given or {}
  given.provider = "landlock"
  return sandbox.open(given)
end

describe("a landlock sandbox", function()
  local box
  lazy_setup(function() box = assert(open()) end)
  lazy_teardown(function() box:close() end)

  local function output(command) return assert(box:execute(command)).output end
  local function python(source) return box:execute("python3", { stdin = source }).output end

  it("has its own /tmp, home and /workspace, and runs programs and scripts there", function()
    local name = "own-" .. host.unique()
    assert.equal(
      ("/tmp/%s\n/home/agent/sh\n/workspace/s a b c\n/tmp\n"):format(name),
      output(([[
        cp /bin/readlink /tmp/%s; /tmp/%s /proc/self/exe; cp /bin/sh ~/sh
        printf '#!/home/agent/sh -e\nreadlink /proc/$$/exe; echo $0 "$@"' > s; chmod +x s
        /workspace/s 'a b' c; cd /tmp; /bin/pwd]]):format(name, name))
    )
    assert.is_nil(core.stat("/tmp/" .. name))
  end)

  it(
    "has pipes by name, FIFOs and /dev/stdin",
    function()
      assert.equal(
        "a\nb\nc\n124\nd\n",
        output [[cat <(echo a); echo b | cat /dev/stdin; mkfifo f; echo c >f & cat f
        timeout 0.05 cat f; echo $?; echo d >f & cat f]]
      )
    end
  )

  it(
    "has Unix sockets, terminals and watches of its own",
    function()
      assert.equal(
        "/tmp/s b'\\x00s' b'one' b'tty' True\n",
        python [[
import ctypes, os, socket
def served(name):
    server = socket.socket(socket.AF_UNIX)
    server.bind(name); server.listen(); socket.socket(socket.AF_UNIX).connect(name)
    return server.getsockname()
near, far = socket.socketpair(type=socket.SOCK_DGRAM)
near.send(b"one"); near.send(b"two")
master, other = os.openpty()
os.write(os.open(os.ttyname(other), os.O_WRONLY), b"tty")
libc = ctypes.CDLL(None)
watch = libc.inotify_init()
libc.inotify_add_watch(watch, b"/tmp", 0x100); open("/tmp/seen", "w")
seen = b"seen" in os.read(watch, 99)
print(served("/tmp/s"), served("\0s"), far.recv(9), os.read(master, 3), seen)]]
      )
    end
  )

  it("cannot open a terminal that it has not made", function()
    local other <close> = assert(open())
    other:execute [[python3 -c '
import os, signal
master, end = os.openpty(); open("name", "w").write(os.ttyname(end) + "\n"); signal.pause()' &]]
    local name = host.eventually(
      function() return other:execute("cat name").output:match("^/dev/pts/%d+\n") end
    )
    assert.equal(0, other:execute(": < " .. name).exit_code)
    assert.matches("No such file", output(": < " .. name))
  end)

  it(
    "lets a shell fork while its children are ending",
    function()
      assert.equal("", output [[sh -c 'for i in $(seq 100); do : | : | : | : | test -d /; done']])
    end
  )

  it("keeps a rule on a file whose directory a command renames", function()
    local dir <close> = host.directory { ["a/b/key.pem"] = "secret" }
    local own <close> = assert(open { workspace = dir.path, paths = { deny = { "**/*.pem" } } })
    assert.equal("moved\n", own:execute("mv a c && echo moved; cat c/b/key.pem 2>&-").output)
  end)

  it("leaves no process when it is closed, or when its supervisor is killed", function()
    for _, kills in ipairs { false, true } do
      local own <close> = assert(open())
      local stray = own:execute("setsid sleep 99 >/dev/null 2>&1 & echo $!").output:match("%d+")
      if kills then
        uv.kill(tonumber((host.run("pgrep -P %s sandbox-superv", own:info().pid))), "sigkill")
      else
        own:close()
      end
      host.eventually(function() return not core.stat("/proc/" .. stray) end)
    end
  end)

  it("shows no failed call of an operation that it is stopped under", function()
    local state <close> = host.directory()
    local function attach() return assert(open { name = "stopped", state_dir = state.path }) end
    local function repeated(own, method, ...)
      return sandbox.spawn(function(...)
        while true do
          local result, err = own[method](own, ...)
          if not result then return err end
          assert.same({ 0, "" }, { result.exit_code or 0, result.output or "" })
        end
      end, ...)
    end
    for _ = 1, 15 do
      local own <close> = attach()
      local other <close> = attach()
      local tasks = {}
      for i = 1, 6, 2 do
        tasks[i] = repeated(own, "execute", "/bin/true", { cwd = "/tmp" })
        tasks[i + 1] = repeated(own, "ls", "/usr/bin")
      end
      assert(own:execute("true"))
      assert(other:stop())
      for _, task in ipairs(tasks) do
        local err = task:wait()
        assert(err.code == "closed" or err.code == "sandbox_lost", err.message)
      end
    end
  end)

  it("leaves a thread its processors while it opens files", function()
    local source = [[
import os, sys, threading
sys.setswitchinterval(1e-5)
def spin():
    global last
    for _ in range(300): os.close(os.open("/etc/passwd", os.O_RDONLY))
    last = os.sched_getaffinity(0)
every, seen, thread = os.sched_getaffinity(0), set(), threading.Thread(target=spin)
thread.start()
try:
    while thread.is_alive(): seen.add(frozenset(os.sched_getaffinity(thread.native_id)))
except ProcessLookupError: thread.join()
os.sched_setaffinity(os.getpid(), {max(every)})
open("/etc/passwd")
print(seen <= {frozenset(every)}, last == every, os.sched_getaffinity(0) == {max(every)})]]
    assert.equal("True True True\n", python(source))
  end)

  it("leaves a program its processors when a second thread has started it", function()
    local dir <close> = host.directory()
    host.run("cc -pthread spec/landlock/heir.c -o %s", dir / "heir")
    local own <close> = assert(open { workspace = dir.path })
    assert.equal("kept\n", own:execute("./heir 500").output)
  end)

  it("gives no listener to a command, which could then answer its own calls", function()
    local source = [[
import ctypes, platform
libc = ctypes.CDLL(None, use_errno=True)
seccomp = {"x86_64": 317, "aarch64": 277}[platform.machine()]
print(libc.syscall(seccomp, 1, 8, 0), ctypes.get_errno())]]
    assert.equal("-1 1\n", python(source))
  end)

  it("keeps the host's /proc shut in a mount that holds it", function()
    local own <close> = assert(open { mounts = { { source = "/proc", target = "/host" } } })
    assert.matches("Permission denied", own:execute("cat /host/self/environ").output)
  end)

  it("says when a command has failed for want of a network", function()
    assert.matches("%-%-allow%-host", box:execute("getent hosts a.test").note)
    assert.is_nil(box:execute("getent hosts localhost").note)
  end)

  it("has shared memory of its own, which ends with it", function()
    local other <close> = assert(open())
    local id = other:execute("ipcmk -M 4096").output:match("%d+")
    assert.equal(1, box:execute("ipcrm -m " .. id).exit_code)
    assert.equal("", output("ipcrm -m $(ipcmk -M 4096 | tr -dc 0-9)"))
    local function exists() return host.read("/proc/sysvipc/shm"):find("\n +0 +" .. id .. " ") end
    assert.is_truthy(exists())
    other:close()
    host.eventually(function() return not exists() end)
  end)

  it("says what it cannot do", function()
    assert.equal("unsupported", select(2, open { writes = "staged" }).code)
    assert.matches("not implemented", output("ipcmk -Q"))
  end)

  it("runs nothing on a kernel whose Landlock is too old", function()
    local source = 'print(select(2, require("sandbox").open()))'
    local said = host.run_lua(source, "SANDBOX_LANDLOCK_ABI=1 " .. NO_NAMESPACES)
    assert.matches("^cannot isolate: .*\ncannot isolate with landlock: .*Linux 5.19", said)
    assert.matches("\nNothing was run", said)
  end)
end)

describe("where bubblewrap cannot start", function()
  it("landlock is chosen, says why, and keeps its names", function()
    local state <close> = host.directory()
    local source = ([[
      local sandbox = require "sandbox"
      local box = assert(sandbox.open { name = "kept", state_dir = %q })
      local info = box:info()
      print(info.provider, info.skipped.bubblewrap ~= nil, box:execute("echo x >f").exit_code)
      print(select(2, sandbox.open { writes = "staged" }).code)
      print(select(2, sandbox.open { provider = "bubblewrap" }).code)]]):format(state.path)
    assert.equal(
      "landlock\ttrue\t0\nunsupported\nunavailable\n",
      host.run_lua(source, NO_NAMESPACES)
    )
    assert.equal("landlock", sandbox.list({ state_dir = state.path })[1].provider)
    local box <close> = assert(sandbox.open { name = "kept", state_dir = state.path })
    assert.equal("x\n", box:execute("cat f").output)
    assert(box:destroy())
  end)
end)

describe("a landlock view that is refused while the programs start", function()
  it("gives its own reason, and leaves nothing behind", function()
    local dir <close> = host.directory { ["work/file"] = "" }
    local mounts = { { source = dir.path, target = dir / "work" } }
    local box, err = open { workspace = dir / "work", state_dir = dir / "state", mounts = mounts }
    assert.is_nil(box)
    assert.matches("where the workspace is", err.message)
    assert.same({}, core.list(dir / "state/scratch"))
  end)
end)
