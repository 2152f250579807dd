local sweeps = require("spec.faults.support").sweeps

local ON_DEMAND = " named jobs paused snapshot"

describe("a host goes on after one Lua allocation has failed in", function()
  local work = "tasks=30 open=3 execute=4 files=10 transfer=8 http=10 model=10 store=2 ports=2 "
  sweeps({ fault = "allocation" }, work .. "network=4 restart=8 staged=6 history=3" .. ON_DEMAND)
end)

describe("a host goes on after every allocation from some point on has failed in", function()
  local work = "tasks=20 open execute files=8 transfer http model=10 store=2 ports network restart"
  sweeps({ fault = "memory" }, work .. " staged=6 history=2" .. ON_DEMAND)
end)

describe(
  "a host goes on after an allocation has failed while the library loads for",
  function() sweeps({ fault = "first_allocation", script = "states.lua" }, "open model=2 store") end
)
