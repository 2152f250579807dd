-- File operations in a sandbox, beside the commands that would otherwise do them.
local host = require "spec.support.host"
local measure = require "spec.bench.measure"
local sandbox = require "sandbox"

local dir <close> = host.directory { ["work/a"] = ("a line of text\n"):rep(100) .. "end\n" }
local box <close> = assert(sandbox.open { workspace = dir / "work", shell = "/bin/sh" })

local function timed(method, ...)
  local arguments = table.pack(...)
  return function()
    return measure.time(function() assert(box[method](box, table.unpack(arguments))) end)
  end
end

local read, cat = measure.race(1000, timed("read_file", "a"), timed("execute", "cat a"))
measure.report_ratio("read_file, 1.5 kB", read, "cat", cat, 0.25)

local edit, sed =
  measure.race(300, timed("edit_file", "a", "end", "end"), timed("execute", "sed -i s/end/end/ a"))
measure.report_ratio("edit_file, 1.5 kB", edit, "sed -i", sed, 1)

assert(box:execute("head -c 200000000 /dev/zero > big"))
local download, pipe = measure.race(5, function()
  os.remove(dir / "copy")
  return timed("download_files", { { path = "big", to = dir / "copy" } })()
end, function()
  assert(os.remove(dir / "copy"))
  return measure.time(host.run, "cat %s | cat > %s", dir / "work/big", dir / "copy")
end)
measure.report_ratio("download, 200 MB", download, "cat | cat", pipe, 3)
measure.finish()
