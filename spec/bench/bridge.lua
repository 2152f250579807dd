-- One command through the bridge, beside the same command on the direct path.
local measure = require "spec.bench.measure"

local PAUSE, ROUNDS, BATCH, BATCHES = 0.003, 300, 20, 25

local module = os.getenv("SPEC_BUILD") .. "/bridge/lua5.4/sandbox.so"
local direct = require "sandbox"
local bridged = assert(package.loadlib(module, "luaopen_sandbox"))()
table.remove(package.searchers, 2) -- the bridge's, which would take the direct path's modules too

-- A sandbox starts its next shell as soon as a command ends. If the other one's command followed at
-- once, the two would compete, and even two direct sandboxes would differ by a tenth or more.
local function timer(box, commands)
  local function work()
    for _ = 1, commands do
      assert(box:execute("true").exit_code == 0)
    end
  end
  return function()
    measure.await(-1, PAUSE) -- in neither library, which would be left warm
    return measure.time(work) / commands
  end
end

for _, shell in ipairs { "/bin/bash", "/bin/sh" } do
  local near <close> = assert(direct.open { shell = shell })
  local far <close> = assert(bridged.open { shell = shell })
  local function compare(how, rounds, commands)
    local ours, baseline = measure.race(rounds, timer(far, commands), timer(near, commands))
    local name = ("through the bridge, %s, %s"):format(shell:match("%a+$"), how)
    measure.report_ratio(name, ours, "direct", baseline, 1.1)
  end
  compare("after a pause", ROUNDS, 1)
  compare("back to back", BATCHES, BATCH)
end
measure.finish()
