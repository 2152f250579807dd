local files = require "spec.support.files"
local sandbox = require "sandbox"

local code, names, read = files.code, files.names, files.read

local function state(contents)
  return files.with(assert(sandbox.open { provider = "state" }), contents or {})
end

local function composite(default, routes)
  return sandbox.open { provider = "composite", default = default, routes = routes }
end

describe("the composite backend", function()
  it("routes by the longest prefix of whole names, which the route does not see", function()
    local default, outer, inner = state(), state(), state()
    local box <close> = assert(composite(default, { ["/m/"] = outer, ["/m/deep"] = inner }))
    files.with(
      box,
      { ["/m/a"] = "", ["/m/deep/b"] = "", ["/m/deeper"] = "", ["/mx"] = "", ["/m/../c"] = "" }
    )
    assert.same(
      { { "c", "mx" }, { "a", "deeper" }, { "b" } },
      { names(default), names(outer), names(inner) }
    )
    assert.equal("/m/deep/b", box:stat("/m/deep/b").real_path)
  end)

  it("shows routes, and the way to them, as directories that cover the default's files", function()
    local box <close> =
      assert(composite(state { a = "", m = "x", z = "" }, { ["/m/n/o"] = state { f = "" } }))
    assert.same(
      { { "a", "m", "z" }, { "n" }, { "f" } },
      { names(box), names(box, "/m"), names(box, "/m/n/o") }
    )
    assert.same({ true, true }, { box:ls("/").entries[2].is_dir, box:stat("/m/n").is_dir })
    local cut = box:ls("/", { max_count = 2 })
    assert.same({ 2, "/m", true }, { #cut.entries, cut.entries[2].path, cut.truncated })
    for _, path in ipairs { "/m", "/m/n", "/m/n/o" } do
      assert.same({}, files.others("is_directory", box, path, "read write edit download"))
      assert.equal("permission_denied", code(box:delete(path)))
    end
    assert.same({ "/m/n/o/", "/m/n/o/f" }, box:glob("*", { path = "/m/n" }).paths)
  end)

  it("merges searches in order, less what a route covers", function()
    local default = state { ["a.md"] = "hit", ["m/covered.md"] = "hit", ["z.md"] = "hit" }
    local routes =
      { ["/m"] = state { ["b.md"] = "hit", ["n/covered"] = "hit" }, ["/m/n"] = state { c = "hit" } }
    local box <close> = assert(composite(default, routes))
    assert.same({ "/a.md", "/m/", "/m/b.md", "/m/n/", "/m/n/c", "/z.md" }, box:glob("*").paths)
    assert.same({ "/m/b.md" }, box:glob("m/*.md").paths)
    assert.same({
      matches = { { path = "/a.md" }, { path = "/m/b.md" }, { path = "/m/n/c" } },
      truncated = true,
    }, box:grep("hit", { mode = "files", max_count = 3 }))
    assert.same(
      { { path = "/m/n/c", line = 1, text = "hit" } },
      box:grep("hit", { path = "/m/n/c" }).matches
    )
  end)

  it("may be a route of another", function()
    local inner =
      assert(composite(state { a = "", ["r/covered"] = "" }, { ["/r"] = state { b = "b" } }))
    local box <close> = assert(composite(state(), { ["/in"] = inner }))
    assert.same({ "/in/", "/in/a", "/in/r/", "/in/r/b" }, box:glob("*").paths)
    assert.equal("b", read(box, "/in/r/b"))
  end)

  it("sends commands to the default, with its settings, where they see no route", function()
    local default <close> = assert(sandbox.open { env = { A = "1" }, max_output = 20 })
    local box <close> =
      assert(composite(default, { ["/workspace/m"] = state(), ["/tmp"] = state() }))
    files.with(box, { a = "", ["m/b"] = "" })
    assert.equal("1\na\n", files.sh(box, "echo $A; ls"))
    assert.matches("\n100\n$", read(box, box:execute("seq 100").output_path))
    assert.same({ "/workspace/a", "/workspace/m/", "/workspace/m/b" }, box:glob("*").paths)
    assert.is_true(box:can_write(default:info().workspace))
  end)

  it("leaves its members open, and fails where one is closed", function()
    local default, route = state { a = "a" }, state()
    local box = assert(composite(default, { ["/m"] = route }))
    route:close()
    assert.same({}, files.others("closed", box, "/m/a"))
    box:close()
    assert.equal("a", read(default, "a"))
    assert.equal("closed", code(composite(default, { ["/m"] = route })))
  end)

  it("raises on routes that make no sense", function()
    for message, routes in pairs {
      ["absolute path"] = { memories = state() },
      ['not "/"'] = { ["/"] = state() },
      ["two routes"] = { ["/m"] = state(), ["/m/"] = state() },
      ["sandbox.open returns"] = { ["/m"] = { provider = "state" } },
    } do
      assert.error_matches(function() composite(state(), routes) end, message)
    end
  end)
end)
