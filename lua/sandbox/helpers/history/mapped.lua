-- Internal: knows the files that a program can write through a memory map. The kernel reports no
-- such write, and the file's times need not move, so they have to be read again and again.
local stage = require "sandbox.stage"

---@class sandbox.history.Mapped
---@field paths table<string, true>
---@field room integer The bytes that this run may still copy from them.
---@field private root sandbox.stage.Root
---@field private workspace string A real path.
---@field private limits table<string, integer>
---@field private found_at? integer
local Mapped = {}
Mapped.__index = Mapped

---@param root sandbox.stage.Root
---@param workspace string
---@param limits table<string, integer>
---@return sandbox.history.Mapped
function Mapped.new(root, workspace, limits)
  local fields = { root = root, workspace = workspace, limits = limits, paths = {} }
  fields.room = limits.mapped_copy_bytes
  return setmetatable(fields, Mapped)
end

local function processes()
  local is_open, proc = pcall(stage.open, "/proc")
  if not is_open then return {} end
  local is_listed, names = pcall(stage.list, proc, "")
  stage.close(proc)
  return is_listed and names or {}
end

-- It sees the processes that this user may inspect.
local function find(workspace)
  local found, prefix = {}, workspace:gsub("/?$", "/", 1):gsub("\n", "\\012")
  for _, name in ipairs(processes()) do
    local file <close> = name:find("^%d+$") and io.open("/proc/" .. name .. "/maps")
    local maps = file and file:read("a") or ""
    for line in (maps:find(prefix, 1, true) and maps or ""):gmatch("[^\n]+") do
      local path = line:match("^%S+ .w.s [^/]*(.*)") or ""
      if path:sub(1, #prefix) == prefix then
        path = path:sub(#prefix + 1)
        found[path], found[path:gsub("\\012", "\n")] = true, true -- the kernel writes both alike
      end
    end
  end
  return found
end

---Looks for them again if that is due.
---@param is_new_run? boolean
function Mapped:refresh(is_new_run)
  local now = os.time()
  if is_new_run then self.room = self.limits.mapped_copy_bytes end
  if is_new_run or not self.found_at or now - self.found_at >= self.limits.mapped_seconds then
    self.paths, self.found_at = find(self.workspace), now
  end
end

---Those that are too large to read at each call are forgotten until the next look.
---@param is_wanted fun(path: string): any
---@return table[] statuses Each with its `path`, the smallest first.
function Mapped:take(is_wanted)
  local due, left = {}, self.limits.mapped_bytes
  for path in pairs(self.paths) do
    local is_seen, status = pcall(stage.look, self.root, path) ---@type boolean, table?
    if is_seen and status and status.type == "file" and is_wanted(path) then
      status.path, status.stamp, due[#due + 1] = path, 0, status
    end
  end
  table.sort(due, function(a, b) return a.size < b.size end)
  self.paths = {}
  for _, status in ipairs(due) do
    left = left - status.size
    self.paths[status.path] = left >= 0 or nil
  end
  return due
end

return Mapped
