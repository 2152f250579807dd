-- The library that answers GCC's lookups: csrc/programs/supervisor/preload.h.
local host = require "spec.support.host"
local sandbox = require "sandbox"

describe("the library that landlock loads into a compiler", function()
  local tools
  lazy_setup(function()
    tools = host.directory { ["outside/a"] = "" }
    host.run("cc -rdynamic spec/landlock/lookups.c -o %s", tools / "cc1")
    host.run("cd %s; cp cc1 other", tools.path)
  end)
  lazy_teardown(function() local _ <close> = tools end)

  local function open(dir, given)
    given.provider, given.workspace, given.toolchains = "landlock", dir.path, false
    given.mounts = { { source = tools.path, target = "/tools" }, given.mount }
    given.mount = nil
    return assert(sandbox.open(given))
  end

  -- Lines of shell that make directories, files and links below `top`.
  local function plant(top, depth, links, lines)
    for name in ("abc"):gmatch(".") do
      local path, kind = top .. "/" .. name, math.random(depth < 3 and depth or 6)
      if kind <= 3 and depth < 5 then
        table.insert(lines, "mkdir " .. path)
        plant(path, depth + 1, links, lines)
      elseif kind == 4 then
        table.insert(lines, ":>" .. path)
      else
        table.insert(lines, ("ln -s %s %s"):format(links[math.random(#links)], path))
      end
    end
    return lines
  end

  it("answers as libc does, among links, denied paths and paths that the host lacks", function()
    for seed = 1, 3 do
      math.randomseed(seed)
      local dir <close> = host.directory()
      local links = { "..", "a", "../b", "d", "/tmp", "/workspace/a", dir / "b/a", tools.path }
      host.run("cd %s; sh -c %s", dir.path, table.concat(plant(".", 1, links, {}), "\n"))
      local box <close> = open(dir, {
        paths = { deny = { "b/a" }, read_only = { "b/b" } },
        mount = { source = tools / "outside", target = dir / "c/d" },
      })
      local line = "mkdir -p /tmp/a/b; /tools/cc1 " .. dir.path
      assert.equal("compared\n", box:execute(line).output)
    end
  end)

  it("is given to no other program, nor to a compiler that the sandbox can change", function()
    local dir <close> = host.directory()
    local box <close> = open(dir, {})
    assert.equal(
      "libc's\nlibc's\n",
      box:execute("/tools/other /; cp /tools/cc1 .; ./cc1 /; ls /etc/ld.so.pre* 2>&-").output
    )
  end)
end)
