local files = require "spec.support.files"
local host = require "spec.support.host"
local sandbox = require "sandbox"

local code, others, read = files.code, files.others, files.read

describe("the filesystem backend", function()
  it("shows a host directory as /, and runs no commands", function()
    local dir <close> = host.directory { ["root/a"] = "a", outside = "kept" }
    local box = assert(sandbox.open { provider = "filesystem", root = dir / "root" })
    assert.same({ "/", "a" }, { box.cwd, read(box, "/a") })
    assert(box:write_file("../outside", "new"))
    assert(box:save_output("text"))
    assert.equal("unsupported", code(box:execute("true")))
    assert.equal("permission_denied", code(box:delete("/")))
    assert.same({ true, false }, { box:can_write(dir / "root/b"), box:can_write(dir / "outside") })
    box:close()
    assert.same(
      { { "a", "outside" }, "kept" },
      { host.list(dir / "root"), host.read(dir / "outside") }
    )
  end)

  it("follows links that stay inside", function()
    local dir <close> = host.directory { ["d/a"] = "a" }
    host.run('cd %s; ln -s "$PWD/d/a" absolute; ln -s ../d/a d/up; ln -s "$PWD" top', dir.path)
    local box <close> = assert(sandbox.open { provider = "filesystem", workspace = dir.path })
    for _, path in ipairs { "absolute", "d/up", "top/d/a" } do
      assert.same({ "a", "/d/a" }, { read(box, path), box:stat(path).real_path })
    end
  end)

  it("refuses links that leave", function()
    local dir <close> = host.directory { ["root/d/a"] = "", ["root2/a"] = "x kept" }
    local links =
      "ln -s ../root2 up; ln -s %s absolute; ln -s d/../../root2 deep; ln -s ../new dangling"
    host.run("cd %s; " .. links, dir / "root", dir / "root2")
    local box <close> = assert(sandbox.open { provider = "filesystem", root = dir / "root" })
    for _, link in ipairs { "up", "absolute", "deep" } do
      assert.same({}, others("permission_denied", box, link .. "/a"))
      assert.equal("permission_denied", code(box:grep("kept", { path = link })))
    end
    assert.equal("permission_denied", code(box:write_file("dangling", "")))
    assert.same({}, box:grep("kept").matches)
    assert.is_false(box:ls("/").entries[1].is_dir)
    assert.is_true(box:delete("up"))
    assert.same(
      { { "root", "root2" }, "x kept" },
      { host.list(dir.path), host.read(dir / "root2/a") }
    )
  end)

  it("needs one root that exists", function()
    local dir <close> = host.directory()
    assert.equal(
      "file_not_found",
      code(sandbox.open { provider = "filesystem", root = dir / "no" })
    )
    local both = { provider = "filesystem", root = dir.path, workspace = dir.path }
    assert.error_matches(function() sandbox.open(both) end, "only one")
  end)
end)
