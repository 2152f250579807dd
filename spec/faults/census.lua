-- What a process holds, from /proc.
local core = require "sandbox.core"

local census = {}

local function read(path)
  local file <close> = io.open(path)
  return file and file:read("a") or ""
end

local function count(path) return #(core.list(path) or {}) end

function census.descriptors(pid) return count(("/proc/%s/fd"):format(pid)) end

function census.threads(pid) return count(("/proc/%s/task"):format(pid)) end

function census.name(pid) return read(("/proc/%s/comm"):format(pid)):match("[^\n]*") end

function census.resident_kib(pid)
  return tonumber(read(("/proc/%s/status"):format(pid)):match("VmRSS:%s*(%d+)")) or 0
end

function census.children(pid)
  local found = {}
  for _, thread in ipairs(core.list(("/proc/%s/task"):format(pid)) or {}) do
    for child in read(("/proc/%s/task/%s/children"):format(pid, thread)):gmatch("%d+") do
      found[#found + 1] = tonumber(child)
    end
  end
  return found
end

-- Parents come before their children.
function census.descendants(pid)
  local found = census.children(pid)
  for _, parent in ipairs(found) do
    local more = census.children(parent)
    table.move(more, 1, #more, #found + 1, found)
  end
  return found
end

-- "R" while it runs, "S" asleep, "D" in the kernel, "T" stopped, and "Z" once it has ended.
function census.state(pid) return read(("/proc/%s/stat"):format(pid)):match(".*%) (%a)") or "Z" end

-- Whether a thread of any descendant has something to do.
function census.is_busy(pid)
  for _, process in ipairs(census.descendants(pid)) do
    for _, thread in ipairs(core.list(("/proc/%s/task"):format(process)) or {}) do
      if census.state(thread):find("[RD]") then return true end
    end
  end
  return false
end

return census
