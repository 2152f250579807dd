-- Internal: keeps histories within their limits of age and size.
local Log = require "sandbox.helpers.history.log"
local stage = require "sandbox.stage"
local version = require "sandbox.helpers.history.version"

local expiry = {}

local DAY = 24 * 60 * 60

---The index of the first record of the latest run, which no size pushes out.
local function latest_run(records)
  local run, first = nil, #records + 1
  for i = #records, 1, -1 do
    for _, span in ipairs(records[i].by or {}) do
      run = run or span.run
      if run and span.run == run then first = i end
    end
  end
  return first
end

---@param log sandbox.history.Log
---@param limits table<string, integer>
function expiry.prune(log, limits)
  local records, oldest = log.records, os.time() - limits.seconds
  local is_full = log.pack.used > math.max(limits.bytes * 3 // 4, log.bytes + limits.bytes // 8)
  local is_long = #records > limits.records
  if not (is_full or is_long or records[1] and records[1].time < oldest) then return end
  local spared, count = latest_run(records), 0
  local excess = is_full and log.pack.used - limits.bytes // 2 or 0
  for i, record in ipairs(records) do
    -- With a margin, or each call would have a little to drop.
    local is_old = record.time < oldest + limits.seconds // 14
    if
      not (is_old or i <= #records - limits.records // 2 and is_long or excess > 0 and i < spared)
    then
      break
    end
    count = i
    for _, old, new in Log.each(record) do
      if old and old ~= new then excess = excess - version.content(old) end
    end
  end
  if count > 0 then log:drop(count) end
end

local function age(root, path)
  local status = stage.stat(root, path)
  return status and os.time() - status.modified // 1000000000
end

---Removes the histories that nothing has used within the age limit.
---@param histories sandbox.stage.Root
---@param seconds integer
---@param at_once? boolean Or else it is done once a day.
function expiry.sweep(histories, seconds, at_once)
  if not at_once and (age(histories, "swept") or DAY) < DAY then return end
  stage.remove(histories, "swept")
  stage.close(stage.file(histories, "swept"))
  for _, name in ipairs((stage.list(histories, ""))) do
    if
      name ~= "swept" and (age(histories, name .. "/log") or age(histories, name) or 0) > seconds
    then
      local is_open, users = pcall(stage.file, histories, name .. "/users")
      if is_open and stage.flock(users, "alone_or_fail") then
        stage.remove(histories, name .. "/log") -- first, as it is no use without the pack
        stage.remove(histories, name)
      end
      if is_open then stage.close(users) end
    end
  end
end

return expiry
