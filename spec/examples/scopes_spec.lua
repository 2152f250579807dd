local host = require "spec.support.host"
local sandbox = require "sandbox"

describe("examples/scopes", function()
  local dir
  local function run(name, more)
    local line = "%s examples/scopes/" .. name .. ".lua %s " .. (more or "")
    local output, status = host.run(line, host.lua, dir.path)
    assert.equal(0, status, output)
    return output
  end

  before_each(function() dir = host.directory() end)
  after_each(function()
    for _, info in ipairs(assert(sandbox.list { state_dir = dir / "state" })) do
      sandbox.find({ name = info.name, state_dir = dir / "state" }):destroy()
    end
    local _ <close> = dir
  end)

  it("keeps each thread's files apart, from one process to the next", function()
    local once = "Signed. (replayed model)\nset up\nvisit\n"
    assert.same(
      { once, once, once .. "visit\n" },
      { run("thread", "a"), run("thread", "b"), run("thread", "a") }
    )
    run("thread", "a forget")
    assert.equal(once, run("thread", "a"))
  end)

  it(
    "shares an assistant's files among its threads",
    function() assert.matches("%)\nset up\nvisit\nvisit\nvisit\n$", run("assistant")) end
  )

  it(
    "applies a custom policy",
    function()
      assert.equal(
        "created customer-a \nstopped customer-a max_live\ncreated customer-b \n"
          .. "stopped customer-b max_live\nremoved customer-b expired\n",
        (run("custom"):gsub("\t", " "))
      )
    end
  )
end)
