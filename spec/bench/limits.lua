-- A command in a sandbox with every limit that can be had, beside one in a sandbox with none.
local measure = require "spec.bench.measure"
local sandbox = require "sandbox"

local limits = { memory = "1G", cpus = 2, processes = 256, disk = "2G", best_effort = true }
local limited <close> = assert(sandbox.open { limits = limits })
local plain <close> = assert(sandbox.open())

local function command_in(box)
  return function()
    return measure.time(function() assert(box:execute("true").exit_code == 0) end)
  end
end

local enforced = 0
for _, limit in pairs(limited:info().limits) do
  enforced = enforced + (limit.enforced and 1 or 0)
end
local ours, bare = measure.race(500, command_in(limited), command_in(plain))
measure.report_ratio(("execute with %d limits"):format(enforced), ours, "with none", bare, 3)
measure.finish()
