-- What the guest's search does with large, deep or hostile trees.
local host = require "spec.support.host"
local sandbox = require "sandbox"
local tree = require "spec.support.tree"

local function prepared(command, options)
  local box = assert(sandbox.open(options))
  local ran = assert(box:execute(command, { timeout = 60 }))
  assert(ran.exit_code == 0, ran.output)
  return box
end

local ENDLESS = "seq 3000 > big; truncate -s 1T big; echo hit > a"

describe("a search in the guest", function()
  it("keeps its order across threads, and stops at 100,000 results", function()
    local box <close> = prepared("for i in $(seq 100 499); do seq $((i % 7 ? 5 : 4000)) > $i; done")
    local found = assert(box:grep(".", { regex = true }))
    assert.same({ 100000, true }, { #found.matches, found.truncated })
    local file, line = 100, 0
    for _, match in ipairs(found.matches) do
      line = line + 1
      if line > (file % 7 > 0 and 5 or 4000) then
        file, line = file + 1, 1
      end
      assert(match.path == "/workspace/" .. file and match.line == line, match.path)
      assert(match.text == tostring(line))
    end
  end)

  it("returns what it has at the sandbox's timeout", function()
    local box <close> = prepared(ENDLESS, { timeout = 1 })
    assert.same({ { "a:1:hit" }, true }, { tree.grep(box, "hit") })
    local function filter(chunk) return chunk end
    assert.same({ { "a:1:hit" }, true }, { tree.grep(box, "hit", { filter = filter }) })
  end)

  it("ends early at max_count", function()
    local box <close> = prepared(ENDLESS .. "; echo hit >> a", { timeout = math.huge })
    assert.same({ { "a:1:hit" }, true }, { tree.grep(box, "hit", { max_count = 1 }) })
  end)

  it("stops reading when its task is cancelled", function()
    local box <close> = prepared(ENDLESS, { provider = "local_shell", timeout = math.huge })
    local function readers()
      return host.run("ls -l /proc/[0-9]*/fd 2>/dev/null | grep -F %s", box.cwd .. "/big")
    end
    local task = sandbox.spawn(function() return box:grep("hit") end)
    if host.run("id -u") ~= "0\n" then -- only root can look into the guest
      sandbox.sleep(0.1)
    else
      host.eventually(function() return readers() ~= "" end)
    end
    task:cancel()
    assert.equal("cancelled", tree.code(task:wait()))
    host.eventually(function() return readers() == "" end)
    assert.same({ "a" }, tree.glob(box, "a"))
  end)

  it("says that it left out what lies over 256 directories deep", function()
    local box <close> = prepared(
      "d=$(printf 'd/%.0s' $(seq 256)); mkdir -p $d/d; echo x > $d/near; echo x > $d/d/far"
    )
    assert.same({ { ("d/"):rep(256) .. "near:1:x" }, true }, { tree.grep(box, "x") })
    assert.same({ { "d/d/" }, false }, { tree.glob(box, "*/*") })
  end)

  it("skips what it cannot open, and procfs", function()
    local box <close> =
      prepared("mkdir shut; echo x | tee shut/f locked open; chmod 00000 shut locked")
    assert.same({ { "open:1:x" }, false }, { tree.grep(box, "x") })
    assert.equal("permission_denied", tree.code(box:grep("x", { path = "shut" })))
    assert.same({ "/proc/" }, assert(box:glob("/{proc,proc/*}")).paths)
    assert.equal("permission_denied", tree.code(box:grep("x", { path = "/proc/1" })))
  end)
end)

describe("the host, given search results by a guest that lies,", function()
  local function outcome(mode, ...)
    local box <close> = assert(sandbox.open())
    local chunks = { table.concat { ... } }
    local request = setmetatable({
      queue = function() end,
      read = function() return table.remove(chunks) end,
      reply = function() return { 0 } end,
    }, { __close = function() end })
    box.driver.channel.request = function() return request end
    if mode == "names" then return tree.code(box:glob("*")) end
    return tree.code(box:grep("x", { mode = mode }))
  end
  local function record(number, bytes) return string.pack("<i8s4", number, bytes) end

  it("takes sound ones", function()
    assert.is_false(outcome("names", record(0, "/..a/"), record(0, "/a")))
    assert.is_false(outcome("lines", record(0, "/a"), record(1, "x")))
  end)

  it("drops the sandbox for a path that is not plainly inside the root", function()
    local paths = { "/../etc", "/a/..", "/./a", "a", "//a", "/", "/a\0", ("/a"):rep(2048) }
    for _, path in ipairs(paths) do
      assert.equal("sandbox_lost", outcome("names", record(0, path)), path)
    end
  end)

  it("drops it for records that are out of order, too large or cut short", function()
    assert.equal("sandbox_lost", outcome("files", record(0, "/b"), record(0, "/a")))
    assert.equal("sandbox_lost", outcome("lines", record(1, "x")))
    assert.equal("sandbox_lost", outcome("lines", record(0, "/a"), record(1, ("x"):rep(2001))))
    assert.equal("sandbox_lost", outcome("lines", record(0, "/abc"):sub(1, -2)))
  end)
end)
