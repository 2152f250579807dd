local conformance = require "spec.support.conformance"
local tree = require "spec.support.tree"

local glob, code = tree.glob, tree.code

conformance(describe, "glob", function(open, supports)
  local function with(files) return tree.fill(open(), files) end

  -- Each case is a pattern, and then all that it finds.
  local function check(files, cases)
    local box <close> = with(files)
    for _, case in ipairs(cases) do
      assert.same({ table.unpack(case, 2) }, glob(box, case[1]), case[1])
    end
  end

  it(
    "matches *, ?, classes and escapes within a name, by case",
    function()
      check({ "a1.c", "a2.c", "a10.c", "B1.c", "b.h", "*.c", "[x]", "]", "-", "{q}" }, {
        { "a*.c", "a1.c", "a10.c", "a2.c" },
        { "*.h", "b.h" },
        { "a?.c", "a1.c", "a2.c" },
        { "[a-b]1.c", "a1.c" },
        { "[aB]1.c", "B1.c", "a1.c" },
        { "[!a]1.c", "B1.c" },
        { "A*" },
        { "\\*.c", "*.c" },
        { "\\[x]", "[x]" },
        { "[]-]", "-", "]" },
        { "\\{q}", "{q}" },
        { "*.rs" },
      })
    end
  )

  it(
    "matches names at any depth without a slash, and from the directory with one",
    function()
      check({ "m.c", "src/m.c", "src/deep/er/m.c", "lib/src/n.c" }, {
        { "m.c", "m.c", "src/deep/er/m.c", "src/m.c" },
        { "./*.c", "m.c" },
        { "src/*.c", "src/m.c" },
        { "*/*.c", "src/m.c" },
        { "src/m.c", "src/m.c" },
        { "src//./deep/../*.c", "src/m.c" },
        { "src?m.c" },
        { "missing/*.c" },
        { "m.c/*" },
      })
    end
  )

  it(
    "takes ** as any number of directories",
    function()
      check({ "t.md", "a/t.md", "a/b/c/t.md", "a/b/u.txt" }, {
        { "**/t.md", "a/b/c/t.md", "a/t.md", "t.md" },
        { "a/**/t.md", "a/b/c/t.md", "a/t.md" },
        { "**/b/**/*.md", "a/b/c/t.md" },
        { "a/b/**", "a/b/c/", "a/b/c/t.md", "a/b/u.txt" },
        { "./a**", "a/" },
      })
    end
  )

  it(
    "expands braces, also nested, empty or holding a slash",
    function()
      check({ "a.c", "a.h", "a.hpp", "a.py", "x/y/k", "z/k" }, {
        { "*.{c,h}", "a.c", "a.h" },
        { "a.{py,h{,pp}}", "a.h", "a.hpp", "a.py" },
        { "{x/y,z}/k", "x/y/k", "z/k" },
        { "{a,*}.c", "a.c" },
      })
    end
  )

  it(
    "gives directories a final slash, and sorts by bytes",
    function()
      check({ "a/x", "a.b", "a0", "B", "a-/y", "é" }, {
        { "*", "B", "a-/", "a-/y", "a.b", "a/", "a/x", "a0", "é" },
        { "a", "a/" },
        { "*/", "a-/", "a/" },
        { "a0/" },
      })
    end
  )

  it("treats dot files as ordinary, and reads no ignore file", function()
    local box <close> = with { [".gitignore"] = "*\n", [".ignore"] = "*\n", ".cfg/a.md", ".env" }
    assert.same({ ".cfg/a.md" }, glob(box, "**/a.md"))
    assert.same({ ".cfg/", ".env", ".gitignore", ".ignore" }, glob(box, ".*"))
    assert.same({ ".env" }, glob(box, "*env"))
  end)

  it("skips .git unless the path or the pattern names it", function()
    local box <close> = with { ".git/config", "sub/.git/config", "config" }
    assert.same({ "config", "sub/" }, glob(box, "*"))
    assert.same({ ".git/config" }, glob(box, ".git/*"))
    assert.same({ ".git/config", "sub/.git/config" }, glob(box, "**/.git/config"))
    assert.same({ ".git/config" }, glob(box, "config", { path = ".git" }))
  end)

  it("searches from `path`, unless the pattern is absolute", function()
    local box <close> = with { "we[i]rd {dir}*/a.c", "other/b.c" }
    local path = "we[i]rd {dir}*"
    assert.same({ path .. "/a.c" }, glob(box, "*.c", { path = path }))
    assert.same({ "other/b.c" }, glob(box, "../other/*", { path = path }))
    assert.same({ "other/b.c" }, glob(box, tree.absolute(box, "oth*/*.c"), { path = path }))
  end)

  it(
    "takes a character of UTF-8, or a stray byte, as one",
    function()
      check({ "é", "中", "\xE9", "ab", "new\nline" }, {
        { "?", "é", "中", "\xE9" },
        { "[à-ü]", "é" },
        { "\xE9", "\xE9" },
        { "new?line", "new\nline" },
      })
    end
  )

  it("gives the first max_count results that `keep` accepts", function()
    local box <close> = with { "a", "b", "c", "d" }
    local function keep(path) return not path:find("/[ad]$") end
    assert.same({ { "a", "b" }, true }, { glob(box, "*", { max_count = 2 }) })
    assert.same({ { "a", "b", "c", "d" }, false }, { glob(box, "*", { max_count = 4 }) })
    assert.same({ { "b", "c" }, false }, { glob(box, "*", { max_count = 2, keep = keep }) })
    assert.same({ { "b" }, true }, { glob(box, "*", { max_count = 1, keep = keep }) })
  end)

  it("refuses a directory that is missing or is a file", function()
    local box <close> = with { "file" }
    assert.equal("file_not_found", code(box:glob("*", { path = "missing" })))
    assert.equal("file_not_found", code(box:glob("sub/*", { path = "missing" })))
    assert.equal("not_a_directory", code(box:glob("*", { path = "file" })))
    assert.equal("invalid_path", code(box:glob("*", { path = "" })))
  end)

  it("refuses a malformed or oversized pattern", function()
    local box <close> = open()
    local malformed = { "", "[a", "[z-a]", "[[:digit:]]", "{a,b", "a\\", "a\0", "*/../a" }
    for _, pattern in ipairs { ("{a,b}"):rep(11), ("a"):rep(4097), table.unpack(malformed) } do
      assert.equal("invalid_argument", code(box:glob(pattern)), pattern)
    end
  end)

  it(
    "answers patterns that would make a backtracking matcher run for years",
    function()
      check({ ("a"):rep(200), ("a/"):rep(40) .. "c" }, {
        { ("*a"):rep(60) .. "b" },
        { ("**/a/"):rep(20) .. "b" },
      })
    end
  )

  if not supports.execute then return end

  it("lists links without following them, but follows those that it is given", function()
    local box <close> = with { "real/f" }
    assert.equal(0, box:execute("ln -s real link; ln -s . loop; ln -s gone dangling").exit_code)
    assert.same({ "dangling", "link", "loop", "real/", "real/f" }, glob(box, "*"))
    assert.same({ "link/f" }, glob(box, "*", { path = "link" }))
    assert.same({ "link/f" }, glob(box, "link/*"))
    assert.equal("file_not_found", code(box:glob("*", { path = "dangling" })))
    assert.equal("permission_denied", code(box:glob("link/*", { follow_links = false })))
  end)
end)
