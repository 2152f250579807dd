local sandbox = require "sandbox"

describe("execute with a function as stdin", function()
  it("sends each piece, and may wait between them", function()
    local box <close> = assert(sandbox.open())
    local pieces = { "a", "", "b" }
    local function stdin() return sandbox.sleep(0.001) and table.remove(pieces, 1) end
    assert.equal("ab", assert(box:execute("cat", { stdin = stdin })).output)
  end)

  it("stops asking an endless source once the command is over", function()
    local box <close> = assert(sandbox.open())
    local calls = 0
    local function stdin()
      calls = calls + 1
      return "y"
    end
    assert.equal("y", assert(box:execute("head -c 1", { stdin = stdin })).output)
    local before = calls
    sandbox.sleep(0.02)
    assert.equal(before, calls)
  end)

  it("ends the command and raises what the function raised", function()
    local box <close> = assert(sandbox.open())
    local function stdin() error("no input today") end
    assert.error_matches(
      function() box:execute("sleep 60", { stdin = stdin }) end,
      "no input today"
    )
    assert.equal("alive\n", assert(box:execute("echo alive")).output)
  end)

  it("raises on a piece that is not a string, and keeps the sandbox", function()
    local box <close> = assert(sandbox.open())
    local function stdin() return {} end
    assert.error_matches(
      function() box:execute("cat", { stdin = stdin }) end,
      "a piece of stdin must be a string"
    )
    assert.equal("running", box:info().status)
  end)
end)
