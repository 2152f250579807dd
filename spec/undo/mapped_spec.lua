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
