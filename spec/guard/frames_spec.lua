local sandbox = require "sandbox"
local support = require "spec.guard.support"

describe("the guard in a task", function()
  it("gives frames back while it parses a long script", function()
    -- The last line does not parse, so no frame is given back by any later stage.
    local script = ("echo hello | grep h > out\n"):rep(200) .. "fi"
    local task, frames = sandbox.spawn(support.judging(), script), 0
    while not task:done() do
      sandbox.step(0)
      frames = frames + 1
    end
    assert.matches("cannot be parsed", select(2, task:wait()))
    assert.is_true(frames >= 200, frames .. " frames")
  end)
end)
