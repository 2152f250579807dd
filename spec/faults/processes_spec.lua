local sweeps = require("spec.faults.support").sweeps

local ON_DEMAND = " restart named jobs files transfer ports paused"

describe("a host goes on when a process of the library's is killed during", function()
  local work = "open=5 execute=4 staged=2 history=1 snapshot network=2"
  sweeps({ fault = "kill" }, work .. ON_DEMAND)
end)

describe("a host goes on when a process of the library's is frozen during", function()
  local work = "open=5 execute=3 staged=6 history=3 snapshot=2 network"
  sweeps({ fault = "freeze" }, work .. ON_DEMAND)
end)

describe("nothing is left of a Lua state that closes during", function()
  local work = "open execute jobs transfer=2 model=2 store staged=2 snapshot ports=1 network=1"
  sweeps({ fault = "close", script = "states.lua" }, work)
end)
