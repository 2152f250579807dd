local host = require "spec.support.host"

describe("examples/approval", function()
  for action, left in pairs { approve = "NOTES.md", reject = "draft.txt" } do
    it("waits in one process, and another can " .. action, function()
      local dir <close> = host.directory { ["work/draft.txt"] = "" }
      local function run(step)
        local output, status =
          host.run("%s examples/approval/main.lua %s %s", host.lua, dir.path, step)
        assert.equal(0, status, output)
        return output
      end
      assert.matches("\n%+# 1.0\n.*rm draft.txt\nwaiting", run("start"))
      assert.same({ "draft.txt" }, host.list(dir / "work"))
      assert.matches("\ndone %(replayed model%)", run(action))
      assert.same({ left }, host.list(dir / "work"))
    end)
  end
end)
