local sandbox = require "sandbox"

describe("execute with a function as stdin", function()
  it("sends each piece, and may wait between them", function()
    local box <close> = assert(sandbox.open())
    local pieces = { "a", "", "b" }
    local function stdin() return sandbox.sleep(0.001) and table.remove(pieces, 1) end
    assert.equal("ab", assert(box:execute("cat", { stdin = stdin })).output)
  end)

  it("ends the command and raises what the function raised", function()
    local box <close> = assert(sandbox.open())
    local function stdin() error("no input today") end
    assert.error_matches(
      function() box:execute("sleep 60", { stdin = stdin }) end,
      "no input today"
    )
  end)
end)
