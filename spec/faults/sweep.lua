-- `faulty sweep.lua FAULT WORKLOAD SAMPLE DIR URL`: strikes one workload at point after point, in
-- one Lua state. After each, the same objects must do the work properly, and nothing may be leaked.
-- It prints each problem, and then how many points there were and how many made the work fail.
-- luacheck: read globals faulty
require "spec.faults.clock"
local audit = require "spec.faults.audit"
local draw = require "spec.faults.points"
local errors = require "sandbox.errors"
local faults = require "spec.faults.faults"
local sandbox = require "sandbox"
local workloads = require "spec.faults.workloads"

local fault_name, workload, sample, dir, url = ...
local fault, named = faults[fault_name], workload == "named" or workload == "paused"

local subject = workloads[workload](dir, url)
subject.dir = dir

function subject.begin(what) faulty.begin(what, audit.STUCK_SECONDS) end

function subject.recover()
  if subject.box then assert(subject.box:start()) end
  if subject.revive then subject.revive() end
  if subject.intact then subject.intact() end
  subject.work(true)
end

subject.begin("without a fault")
subject.recover()
assert(sandbox.shutdown())
local allowed = audit.holdings(dir, named)
local points, failures = draw(fault.count(subject), sample), 0
subject.recover()

for _, point in ipairs(points) do
  subject.begin("at " .. point)
  local ok, err = fault.strike(subject, point)
  failures = failures + (ok and 0 or 1)
  if os.getenv("FAULTS_SHOW") then faulty.report(ok and "ok" or (err.code or "") .. " " .. err) end
  if not (ok or errors.is(err) or fault.may_raise and err:find(fault.may_raise, 1, true)) then
    faulty.report("raised " .. tostring(err))
  end
  collectgarbage() -- a handle that a memory error has dropped is the collector's to close
  sandbox.step()
  local recovered, failure = pcall(subject.recover)
  if not recovered then faulty.report("did not recover: " .. tostring(failure)) end
  if fault.leaves_drafts and (named or workload == "snapshot") then audit.collect_drafts(dir) end
  audit.settle(allowed, dir, named)
  if subject.box then audit.settle_requests(subject.box) end
end

subject.begin("at the end")
if subject.box then assert(subject.box[named and "destroy" or "close"](subject.box)) end
allowed.processes, allowed.directories = 0, 0
audit.settle(allowed, dir, named)
print(("%d points, %d failed"):format(#points, failures))
