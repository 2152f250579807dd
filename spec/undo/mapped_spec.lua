local agents = require "spec.agent.support"
local host = require "spec.support.host"
local mapping = require "spec.support.mapping"
local support = require "spec.undo.support"

describe("undo, where the user's program writes through a memory map,", function()
  for name, command in pairs {
    deleted = "rm *",
    replaced = "sed -i s/./X/ *",
    overwritten = 'for f in *; do echo agent > "$f"; done',
  } do
    it("restores the latest writes to a file that the agent has " .. name, function()
      local scene <close> = support.scene [[echo 0 > $'a b\nc']]
      local map <close> = mapping(scene.workspace .. "/a b\nc")
      map:write("1")
      scene:run { "true", function() map:write("2") end, command }
      assert.not_equal("2\n", scene:read("a b\nc"))
      scene:undo()
      assert.equal("2\n", scene:read("a b\nc"))
    end)
  end

  it("finds a map that is newer than the last run, of a file that is too large to poll", function()
    support.with_limits({ mapped_bytes = 1 }, function()
      local scene <close> = support.scene "echo 0 > a"
      scene:run { "touch first" }
      local map <close> = mapping(scene.workspace .. "/a")
      map:write("1")
      scene:run { "rm a" }
      scene:undo()
      assert.equal("1\n", scene:read("a"))
    end)
  end)

  it("finds one in the middle of a long run", function()
    support.with_limits({ mapped_seconds = 0 }, function()
      local scene <close> = support.scene "echo 0 > a"
      local box = scene:open()
      assert(box:checkpoint())
      local map <close> = mapping(scene.workspace .. "/a")
      map:write("1")
      local before = assert(box:checkpoint())
      map:write("2")
      assert(box:execute("rm a"))
      assert(box:rollback(before))
      assert.equal("2\n", scene:read("a"))
    end)
  end)

  it("has the last writes of a map that came and went between two looks", function()
    local scene <close> = support.scene "echo 0 > a"
    local map
    local function open()
      map = mapping(scene.workspace .. "/a")
      map:write("1")
      scene:host "chmod 600 a; sleep 0.1"
    end
    local function close()
      local _ <close> = map
      map:write("2")
    end
    scene:run { "true", open, "true", close, "rm a" }
    scene:undo()
    assert.equal("2\n", scene:read("a"))
  end)

  it("finds one whose name has what the kernel writes for a newline", function()
    local scene <close> = support.scene [[echo 0 > 'a\012b']]
    local map <close> = mapping(scene.workspace .. "/a\\012b")
    map:write("1")
    scene:run { "true", function() map:write("2") end, "rm a*" }
    scene:undo()
    assert.equal("2\n", scene:read("a\\012b"))
  end)

  it("spares a write that is first found as a tool ends", function()
    support.with_limits({ mapped_seconds = 2, mapped_bytes = 1 }, function()
      local scene <close> = support.scene "echo 0 > a"
      local map <close> = mapping(scene.workspace .. "/a")
      map:write("1")
      local function write()
        map:write("2")
        host.run("sleep 2.1")
      end
      local new = { file_path = scene:open().cwd .. "/new", content = "x" }
      scene:run { "true", write, agents.calls("write_file", new) }
      scene:undo()
      assert.equal("a\n2\n", scene:host "ls; cat a")
    end)
  end)

  it("keeps an unchanged file that there is no room to copy again", function()
    support.with_limits({ bytes = 3 << 20 }, function()
      local scene <close> = support.scene "yes | head -c 2000000 > a; sleep 0.1"
      scene:run { "touch first" }
      local map <close> = mapping(scene.workspace .. "/a")
      map:write("y")
      scene:run { "true", function() scene:host "touch a" end, "rm a" }
      scene:undo()
      assert.is_true(scene:read("a") == ("y\n"):rep(1000000))
    end)
  end)

  it("does not let a busy file push earlier runs out", function()
    support.with_limits({ bytes = 4 << 20, mapped_copy_bytes = 1 << 20 }, function()
      local scene <close> = support.scene "yes | head -c 500000 > a"
      local map <close> = mapping(scene.workspace .. "/a")
      map:write("_")
      scene:run { "touch first" }
      local steps = {}
      for i = 0, 9 do
        steps[#steps + 1] = function() map:write(tostring(i)) end
        steps[#steps + 1] = "touch " .. i
      end
      scene:run(steps)
      scene:undo()
      scene:undo()
      assert.equal("a\n9", scene:host "ls; head -c 1 a")
    end)
  end)

  it("spares those writes, and copies nothing from a tree that is left out", function()
    support.with_limits({ ignored_entries = 1 }, function()
      local scene <close> = support.scene "mkdir .cache; echo 0 | tee a .cache/{b,c}"
      local kept <close> = mapping(scene.workspace .. "/a")
      local ignored <close> = mapping(scene.workspace .. "/.cache/b")
      kept:write("1")
      ignored:write("1")
      scene:run { "touch new", function() kept:write("2") end, "rm .cache/b" }
      scene:undo()
      assert.equal("2\nc\n", scene:host "cat a; ls .cache")
    end)
  end)
end)
