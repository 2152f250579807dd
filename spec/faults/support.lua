-- Runs the sweeps of this directory, each in a process of its own.
local assert = require "luassert"
local busted = require "busted"
local core = require "sandbox.core"
local host = require "spec.support.host"
local http_server = require "spec.support.http_server"
local needing_overlays = require("spec.staged.support").needing_overlays

local support = {}

local REPLY = 'data: {"choices":[{"delta":{"content":"whole"},"finish_reason":"stop"}]}\n\n'
  .. "data: [DONE]\n\n"

local MOUNT = 'mount -t tmpfs -o size=32m,nr_inodes=1500 faults "$0" && exec "$@"'
local UNSHARE = core.uid() == 0 and "unshare --mount" or "unshare --mount --map-root-user"

function support.server() return http_server.start { { body = REPLY } } end

-- Shell text that runs a program with a small file system on the directory, which only it sees.
function support.on_small_disk(dir)
  return ("%s sh -c %s %s"):format(UNSHARE, host.quote(MOUNT), host.quote(dir.path))
end

---Declares one spec for each workload.
---@param how { fault: string, script: string?, prefix: function? }
---@param samples string Such as "open=10 files=20": workloads, and how many points to draw.
---One with no number runs only if FAULTS is set.
function support.sweeps(how, samples)
  local server
  busted.lazy_setup(function() server = support.server() end)
  busted.lazy_teardown(function() local _ <close> = server end)
  for workload, sample in samples:gmatch("(%l+)=?(%d*)") do
    local is_staged = workload == "staged" or workload == "paused"
    local it = is_staged and needing_overlays(busted.it, busted.pending) or busted.it
    local declare = (sample ~= "" or os.getenv("FAULTS")) and it or function() end
    declare(workload, function()
      local dir <close> = host.directory()
      local prefix = how.prefix and how.prefix(dir) or ""
      local script = "spec/faults/" .. (how.script or "sweep.lua")
      local words = { host.build .. "/hosts/faulty", script, how.fault, workload, sample }
      local line = prefix .. (" %s"):rep(#words + 2)
      table.move({ dir.path, server.url }, 1, 2, #words + 1, words)
      local said, status = host.run(line, table.unpack(words))
      assert(status == 0 and said:find("^[1-9]%d* points, %d+ failed\n$"), said)
      if os.getenv("FAULTS") then io.write(("\n%s, %s: %s"):format(how.fault, workload, said)) end
    end)
  end
end

return support
