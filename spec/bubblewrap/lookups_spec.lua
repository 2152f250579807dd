-- The C lookups that a view is planned with, against plainer ways to get the same answers.
local core = require "sandbox.core"
local host = require "spec.support.host"
local path = require "sandbox.base.path"

local NAMES = { "a", "ab", "file", "link", "loop", "broken", "none", ".", "..", "...", "" }

local function some_paths(count)
  math.randomseed(7)
  local paths = {}
  for i = 1, count do
    local names = {}
    for j = 1, math.random(3) do
      names[j] = NAMES[math.random(#NAMES)]
    end
    paths[i] = "/" .. table.concat(names, "/")
  end
  return paths
end

describe("lookups of host paths", function()
  local dir
  setup(function()
    dir = host.directory { ["a/a/file"] = "", ["a/.../file"] = "", ["ab/file"] = "", file = "" }
    local link = "ln -s ../ab link && ln -s loop loop && ln -s none broken"
    host.run("cd %s/a && " .. link .. " && cd ../ab && " .. link, dir.path)
  end)
  teardown(function() local _ <close> = dir end)

  it("find the real path that realpath(1) finds", function()
    local paths, words = some_paths(400), {}
    for i, rest in ipairs(paths) do
      words[i] = host.quote(dir.path .. rest)
    end
    local loop = "for p in " .. table.concat(words, " ") .. '; do realpath -eq "$p" || echo; done'
    local next_line = host.run((loop:gsub("%%", "%%%%"))):gmatch("(.-)\n")
    for _, rest in ipairs(paths) do
      assert.equal(next_line(), core.realpath(dir.path .. rest) or "", rest)
    end
  end)

  it("call a path direct if it is normalised and has no link on its way", function()
    for _, rest in ipairs { "/a/a/file", "/a/.../file", "/none", "/a/none/link" } do
      assert.is_true(core.is_direct(dir.path .. rest), rest)
    end
    local others = "/a/link /a/link/file /a/broken /a/broken/x /a/loop /a/ /a/. /a/../a //a /a\0"
    for rest in others:gmatch("%S+") do
      assert.is_false(core.is_direct(dir.path .. rest), rest)
    end
    assert.is_false(core.is_direct("a"))
  end)

  it("pick the same items above a path as path.below does, in their order", function()
    local items = { { other = "/" } }
    for i, given in ipairs(some_paths(100)) do
      items[i + 1] = { root = path.resolve("/", given) }
    end
    for i = 2, #items do
      local expected = {}
      for _, item in ipairs(items) do
        expected[#expected + 1] = item.root and path.below(item.root, items[i].root) and item or nil
      end
      assert.same(expected, core.above(items, "root", items[i].root))
    end
  end)
end)
