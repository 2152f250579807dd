local host = require "spec.support.host"
local sweeps = require("spec.faults.support").sweeps

describe("a host gets an error, and goes on, when it has too few descriptors for", function()
  local work = "open=4 restart named=2 execute transfer=3 store=2 snapshot ports network=2"
  sweeps({ fault = "descriptors" }, work .. " staged=2 paused history")
end)

describe(
  "a host with too few descriptors while the library loads gets an error from",
  function()
    sweeps({ fault = "first_descriptors", script = "states.lua" }, "open http=5 model store")
  end
)

describe("a guest that runs out of descriptors", function()
  it("refuses commands, and takes as many as before once the others have ended", function()
    local said = host.run_lua(
      [[
      local sandbox, census = require "sandbox", require "spec.faults.census"
      local box <close> = assert(sandbox.open { shell = "/bin/sh" })
      local guest, counts = census.descendants(box:info().pid)[2], {}
      for round = 1, 3 do
        local go, tasks, refusal = sandbox.future(), {}, nil
        local function stdin() go:wait() end
        repeat
          local started = sandbox.future()
          tasks[#tasks + 1] = sandbox.spawn(function()
            local given = { stdin = stdin, on_output = function() started:resolve() end }
            local result, err = box:execute("echo; cat", given)
            started:resolve(err)
            return result
          end)
          refusal = started:wait()
        until refusal
        go:resolve()
        for i = 1, #tasks - 1 do assert(tasks[i]:wait().exit_code == 0) end
        assert(refusal.message:find("Too many open files"), refusal)
        counts[round] = #tasks
      end
      print(counts[3] >= counts[1], box:execute("echo on").output)
    ]],
      "ulimit -n 48;"
    )
    assert.equal("true\ton\n\n", said)
  end)
end)
