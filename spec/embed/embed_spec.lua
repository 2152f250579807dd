local cli = require "spec.support.cli"
local host = require "spec.support.host"

local EMBED = host.build .. "/embed"

local JOB = [[
  local sandbox = require "sandbox"
  local box <close> = assert(sandbox.open { workspace = "project", writes = "staged" })
  local agent <close> = sandbox.agent {
    model = "replay:replies.jsonl", backend = box, store = "threads.db",
    middleware = {
      require "sandbox.middleware.redact" { secrets = { "hunter2-abc" } },
      require "sandbox.middleware.guard" {},
    },
  }
  local run = assert(agent:run("go"))
  print(run.status, (run.messages[3].content:gsub("\n", " ")), box:diff().changes[1].kind)
]]

local function project(script)
  return host.directory {
    ["main.lua"] = script,
    ["project/a"] = "",
    ["replies.jsonl"] = cli.replay { "echo hunter2-abc | tee new", { content = "done" } },
  }
end

local function run(dir, kilobytes, program, helpers)
  local words = { host.quote(program or EMBED .. "/capped"), kilobytes, "main.lua", helpers }
  return cli.run(dir, table.concat(words, " "))
end

describe("libsandbox.a", function()
  it("runs an agent with policies, a store and staged writes in 4 MB, from no Lua file", function()
    local probe <close>, err = require("sandbox").open { writes = "staged" }
    if not probe then return pending(err.message) end
    local dir <close> = project(JOB)
    local result = run(dir, 4096)
    assert.same(
      { out = "done\t[REDACTED:secret] [exit code 0]\tadded\n", err = "", code = 0 },
      result
    )
  end)

  it("runs the proxy and mounts a repository, with the scripts beside its helpers", function()
    local dir <close> = project [[
      local box <close> = assert(require("sandbox").open {
        network = {}, mounts = { { git = "project" } },
      })
      local result = box:execute("ls -A /mnt/project; curl -so /dev/null http://a.test/")
      print(result.output .. result.refused[1].reason)
    ]]
    host.run("git init -q %s", dir / "project")
    assert.same({ out = ".git\nno allow rule matches it\n", err = "", code = 0 }, run(dir, 4096))
  end)

  it("adds credentials, opens ports, and takes its guest to a remote provider", function()
    local servers <close> = require("spec.network.support").start()
    local cloud <close> = require("spec.standins").start("modal")
    local script = [[
      local sandbox = require "sandbox"
      local box <close> = assert(sandbox.open { network = {
        allow = { "api.test" }, hosts = { ["api.test"] = "127.0.0.1" }, ca_file = %q,
        credentials = { { host = "api.test", headers = { Authorization = "Bearer abcdef" } } },
      } })
      box:execute("curl https://api.test:$HTTPS/")
      print(box:expose(8000):match("^http"), box:tunnel(8000).host)
      local remote <close> = assert(sandbox.open { provider = "modal" })
      print(remote:execute("printf far").output, remote:info().mode ~= "sh")
    ]]
    local dir <close> = project(servers:fill(script):format(servers.ca_file))
    local line = ("%s %s 16384 main.lua"):format(
      cloud:assignments(),
      host.quote(EMBED .. "/capped")
    )
    assert.same({ out = "http\t127.0.0.1\nfar\ttrue\n", err = "", code = 0 }, cli.run(dir, line))
    assert.equal("Bearer abcdef", servers:requests()[1].headers.authorization)
  end)

  it("gives the host only two names, and needs no shared Lua", function()
    local names = host.run("nm -g --defined-only %s | grep -o '[^ ]*$'", EMBED .. "/libsandbox.a")
    assert.equal("sandbox.o:\nsandbox_preload\nsandbox_set_helpers\n", names)
    local needs = host.run("cd %s && readelf -d capped sandbox/sandbox-* | grep NEEDED", EMBED)
    assert.matches("libuv", needs)
    assert.not_matches("liblua", needs)
  end)

  it("holds every module that the library can ask for", function()
    local dir <close> = project [[
      require "sandbox"
      for name in pairs(package.preload) do
        if not name:find("^sandbox%.staged%.helper") then require(name) end
      end
      print(require("cjson").encode { 1 }, require("lpeg").match(1, "x"))
    ]]
    assert.equal("[1]\t2\n", run(dir, 65536).out)
  end)

  it("finds its helpers where it is told, and says when they are missing", function()
    local dir <close> = project [[
      local box <close> = assert(require("sandbox").open { workspace = "." })
      io.write(box:execute("echo hi; touch data/helpers/x 2>/dev/null || echo protected").output)
    ]]
    host.run(
      "cd %s && mkdir data && cp %s . && cp -R %s data/helpers",
      dir.path,
      EMBED .. "/capped",
      EMBED .. "/sandbox"
    )
    cli.has(run(dir, 4096, "./capped").out, "the helper programs are not in " .. dir / "sandbox")
    assert.equal("hi\nprotected\n", run(dir, 4096, "./capped", "data/helpers").out)
  end)

  local function is_sanitized()
    return host.build:find("sanitized$") and pending("a sanitized build ships no libraries")
  end

  it("links into a shared library, which finds the folder beside itself", function()
    if is_sanitized() then return end
    local dir <close> = project [[
      assert(package.loadlib("./plugin/mod.so", "luaopen_mod"))()
      package.path, package.cpath = "", ""
      local box <close> = assert(require("sandbox").open())
      local hidden = ("kill -0 %d 2>&- || echo hidden"):format(require("sandbox.core").pid())
      print(require("sandbox.json").encode { box:execute(hidden).output })
    ]]
    host.write(
      dir / "plugin/mod.c",
      "#include <sandbox.h>\nint luaopen_mod(struct lua_State *L) { return sandbox_preload(L); }"
    )
    local link = "cd %s && cc -shared -fPIC mod.c $(pkg-config --cflags --libs %s) "
      .. "-Wl,-rpath,'$ORIGIN/sandbox/lib' -o mod.so && ln -s %s ."
    assert.same(
      { "", 0 },
      { host.run(link, dir / "plugin", EMBED .. "/sandbox.pc", EMBED .. "/sandbox") }
    )
    local version = host.run("pkg-config --modversion %s", EMBED .. "/sandbox.pc")
    assert.equal(require("sandbox").version .. "\n", version)
    assert.same({ out = '["hidden\\n"]\n', err = "", code = 0 }, cli.run(dir, "lua5.4 -E main.lua"))
  end)

  it("runs on the bubblewrap and the libraries that it ships, after a move", function()
    host.needs_bubblewrap("trying the shipped one")
    if is_sanitized() then return end
    local dir <close> = project [[
      local box <close> = assert(require("sandbox").open { workspace = "project", network = {} })
      local plain <close> = assert(require("sandbox").open())
      assert(plain:snapshot("one"))
      io.write(box:execute("uname -n").output)
    ]]
    host.run(
      "cd %s && mkdir 'a game' && cp -R %s %s 'a game'",
      dir.path,
      EMBED .. "/capped",
      EMBED .. "/sandbox"
    )
    -- The machine's own are covered with files that cannot be loaded.
    local script = [[
      for name in $(ls 'a game/sandbox/lib' | grep -E 'lib(uv|curl|archive|ssl|cap)\.'); do
        mount --bind replies.jsonl "$(cc -print-file-name=$name)"; done
      mkdir bin; cp /bin/sh /bin/bash /bin/ls /bin/uname bin; mount --bind bin /usr/bin
      PATH=/usr/bin exec './a game/capped' 8192 main.lua]]
    local result =
      cli.run(dir, "unshare --mount $(test $UID = 0 || echo -r) sh -ec " .. host.quote(script))
    assert.same({ out = "sandbox\n", err = "", code = 0 }, result)
  end)

  it("ends in a memory error under any cap that is too low, and leaves nothing", function()
    local dir <close> = project [[
      local box <close> = assert(require("sandbox").open())
      assert(box:execute("head -c 2000000 /dev/zero", { max_output = 2000000 }))
    ]]
    for kilobytes = 10, 1000, 45 do
      local result = run(dir, kilobytes)
      assert.same({ 1, "" }, { result.code, result.err })
      assert(result.out == "failed\n" or result.out:find("not enough memory"), result.out)
      assert.not_matches("given back", result.out)
    end
    host.eventually(function() return not cli.leftovers(dir)[1] end)
  end)
end)
