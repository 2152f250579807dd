local cli = require "spec.support.cli"
local host = require "spec.support.host"
local sandbox = require "sandbox"

local MAKE = "env -u MAKEFLAGS -u LUA_PATH -u LUA_CPATH make SETUP=no"
local TRAP = 'io.stderr:write("loaded from the current directory") os.exit(99)'

-- Runs `line` in a copy of the sources, which is then removed. $TREE is where to install.
local function install(dir, line)
  local output, code = host.run(
    "mkdir %s && cp -R LICENSE Makefile csrc lua rockspec spec %s && cp -R examples/sales %s "
      .. "&& cd %s && git init -q && git add . && git -c user.name=spec "
      .. "-c user.email=spec@localhost -c commit.gpgsign=false commit -qm copy "
      .. "&& TREE=%s sh -ec %s && cd .. && rm -rf source",
    dir / "source",
    dir / "source",
    dir.path,
    dir / "source",
    dir / "the tree",
    line
  )
  assert(code == 0, output)
end

local function outside(dir, line)
  return cli.run(dir, "unset LUA_PATH LUA_CPATH; ln -sf '../the tree/bin/sandbox' .bin/s; " .. line)
end

local function with_module(dir, words)
  return outside(
    dir,
    'eval "$(luarocks --lua-version=5.4 --tree "$PWD/the tree" path)"; lua5.4 ' .. words
  )
end

local function runs_the_sales_job(dir)
  local job = with_module(dir, "sales/run.lua")
  assert.same({ 0, "" }, { job.code, job.err })
  cli.has(job.out, "The host checked the report")
end

local function files(directory) return (host.run("cd %s && find . -type f | sort", directory)) end

describe("the rock", function()
  it(
    "has the library's version",
    function()
      assert.truthy(host.read(("rockspec/agent-sandbox-%s-1.rockspec"):format(sandbox.version)))
    end
  )

  it("is packed by LuaRocks as it is checked in, once git knows where the repository is", function()
    local dir <close> = host.directory()
    install(
      dir,
      [[export HOME=$PWD/..; unset LUA_PATH LUA_CPATH
      git config --global url."file://$PWD".insteadOf file:///agent-sandbox
      luarocks pack rockspec/*.rockspec; unzip -q *.rock -d ../packed]]
    )
    assert.equal(
      host.run("cat rockspec/*.rockspec"),
      (host.run("cat %s/*.rockspec", dir / "packed"))
    )
    assert.equal(files("lua"), files(dir / "packed/agent-sandbox/lua"))
  end)

  it("needs a TREE", function()
    local output, code = host.run(MAKE .. " install TREE=")
    assert.equal(2, code)
    cli.has(output, "add TREE=DIR")
  end)

  it("is what the specs of the command run", function()
    local installed = require "spec.support.installed"
    local dir <close> = host.directory()
    local hidden = 'kill -0 $$ && sandbox exec -- sh -c "kill -0 $$ 2>&- || echo hidden"'
    local ran = installed.run(dir, "command -v sandbox; " .. hidden)
    assert.same({ out = installed.program .. "\nhidden\n", err = "", code = 0 }, ran)
    assert.equal(host.build:find("sanitized$") and 1, installed.program:find(cli.root, 1, true))
  end)

  it("leaves out the parts whose headers are missing, and those that it is told to", function()
    local dir <close> =
      host.directory { ["curl/curl.h"] = "", ["sqlite3.h"] = "", ["archive.h"] = "" }
    local show = MAKE .. " -s --eval 'show: ; @echo $(LEFT_OUT)' show LLHTTP_SHARE= CPPFLAGS=%s "
    local flags = "-nostdinc -I" .. dir.path
    local left_out = host.run(show, flags)
    assert.matches("^proxy http1 duplex server editor", left_out)
    assert.equal("sqlite " .. left_out, (host.run(show .. "WITHOUT=sqlite", flags)))
    cli.has(host.run(show .. "WITHOUT=guest", flags), 'WITHOUT takes "all", or some of: http')
  end)

  it("runs a script that an operator has edited, and not its bytecode", function()
    local dir <close> = host.directory()
    local script = host.read("lua/sandbox/helpers/stage/main.lua")
    local run = "%s %s /nowhere"
    local stage = host.build .. "/lib/sandbox/sandbox-stage"
    local unedited = host.run(run, stage, host.write(dir / "same.lua", script))
    assert.matches("^sandbox/helpers/stage/main.lua:%d+: module", unedited) -- the bytecode's name
    local edited = script:gsub("sandbox%.services%.codec", "sandbox.services.cedoc")
    cli.has(host.run(run, stage, host.write(dir / "edited.lua", edited)), "sandbox.services.cedoc")
  end)

  it(
    "builds with only its core for a Lua that pkg-config lacks, and names what is left out",
    function()
      if host.build:find("sanitized$") then
        return pending("the rock is the same in the plain run")
      end
      local dir <close> = host.directory {
        ["lua/bin/pkg-config"] = "#!/bin/sh\nexit 1\n",
        replies = cli.replay {
          "touch new; echo x > .git/hooks/pre-commit; cat .env",
          { content = "Done." },
        },
        ["project/.env"] = "API_TOKEN=sk-0123456789abcdef\n",
        ["use.lua"] = [[
        local sandbox = require "sandbox"
        local function show(_, err) print(err.code, err.message:match("install ([^ ,]+)")) end
        local box <close> = assert(sandbox.open())
        show(sandbox.open { network = { allow = { "a.test" } } })
        show(sandbox.open { provider = "store", path = "notes.db" })
        show(sandbox.http { url = "http://127.0.0.1:1/" })
        show(box:snapshot("one"))
        show(box:expose(8000))]],
      }
      install(
        dir,
        [[
      cd ../lua; lua=$PWD; chmod +x bin/*; ln -s "$(command -v lua5.4)" bin/lua; mkdir lib
      cp -RL /usr/include/lua5.4 include
      LC_ALL=C sed s/LuaVersion/OurOwnLua!/ "$(cc -print-file-name=liblua5.4.a)" > lib/liblua.a
      cd ../source
      unset MAKEFLAGS LUA_PATH LUA_CPATH; export LUAROCKS_CONFIG=$PWD/rockspec/luarocks-config.lua
      PATH=$lua/bin:$PATH WITHOUT=all luarocks --lua-dir="$lua" --tree="$TREE" make]]
      )
      assert.truthy(host.read(dir / "the tree/bin/sandbox"):find("$OurOwnLua!", 1, true))
      runs_the_sales_job(dir)

      assert.equal(
        ("unavailable\t%s-dev\n")
          :rep(5)
          :format("libllhttp", "libsqlite3", "libcurl4-openssl", "libarchive", "libllhttp"),
        with_module(dir, "use.lua").out
      )
      cli.has(outside(dir, "s --version").out, ", without http, sqlite, ")
      cli.has(outside(dir, "s doctor").out, "left out: stores in SQLite; needs libsqlite3-dev\n")
      assert.equal(0, outside(dir, "s --help").code)
      local served = outside(dir, "s serve --port 0 --model replay:replies")
      assert.equal(1, served.code)
      assert.matches("^sandbox: this build has no support for .*; install lib", served.err)

      -- What protects by default is all there: masking, the guard of .git, and undo.
      host.run("git init -q %s", dir / "project")
      local ran = outside(dir, "s run --workspace project --model replay:replies go")
      assert.same({ 0, "Done.\n" }, { ran.code, ran.out })
      cli.has(ran.err, "API_TOKEN=[REDACTED")
      assert.is_nil(host.read(dir / "project/.git/hooks/pre-commit"))
      assert.truthy(host.read(dir / "project/new"))
      assert.equal(0, outside(dir, "s undo --workspace project").code)
      assert.is_nil(host.read(dir / "project/new"))
    end
  )

  for _, target in ipairs { "install-rock", "install-git" } do
    it("works outside the checkout after make " .. target, function()
      if host.build:find("sanitized$") then
        return pending("the rock is the same in the plain run")
      end
      local dir <close> = host.directory {
        replies = cli.replay { "echo $((6 * 7))", { content = "Done." } },
        ["use.lua"] = [[
          local box <close> = assert(require("sandbox").open { network = {} })
          local hidden = ("kill -0 %d 2>&- || echo hidden"):format(require("sandbox.core").pid())
          io.write(assert(box:execute(hidden)).output)
          require "sandbox.services.http" require "sandbox.services.sqlite"]],
      }
      install(dir, MAKE .. " " .. target)
      runs_the_sales_job(dir)
      local shipped, suite = files(dir / "the tree/share/lua/5.4"):gsub("%./sandbox/suite/.-\n", "")
      assert.equal(files("lua"), shipped)
      assert(suite > 0, "the providers' suite is missing")
      local used = with_module(dir, "use.lua")
      assert.same({ out = "hidden\n", err = "", code = 0 }, used)

      local planted =
        "sandbox sandbox/cli/init argparse cjson lpeg luarocks/loader luarocks/core/hardcoded init"
      for name in planted:gmatch("%S+") do
        host.write(dir / (name .. ".lua"), TRAP)
      end
      local ran = outside(dir, "LUA_INIT=@init.lua s run --model replay:replies go")
      assert.same({ 0, "Done.\n" }, { ran.code, ran.out })
      cli.has(ran.err, "  42\n")

      local attempt = "touch ok && cd the* && ! touch bin/sandbox && ! touch share/lua/5.4/lpeg.lua"
      assert.equal(0, outside(dir, "s exec --workspace . -- " .. host.quote(attempt)).code)
    end)
  end
end)
