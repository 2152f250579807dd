-- Internal: finds the files that a program can write through a memory map. The kernel reports no
-- such write, and the file's times need not move.
local stage = require "sandbox.stage"

---@param maps string As in /proc.
---@param prefix string
---@param found table<string, true>
local function collect(maps, prefix, found)
  for line in maps:gmatch("[^\n]+") do
    local path = line:match("^%S+ .w.s [^/]*(.*)") or ""
    path = path:gsub("\\012", "\n")
    if path:sub(1, #prefix) == prefix then found[path:sub(#prefix + 1)] = true end
  end
end

---It sees the processes that this user may inspect.
---@param workspace string A real path.
---@return table<string, true> paths Relative to it.
return function(workspace)
  local found, prefix = {}, workspace:gsub("/?$", "/", 1)
  local written, proc = prefix:gsub("\n", "\\012"), stage.open("/proc")
  local is_listed, names = pcall(stage.list, proc, "")
  stage.close(proc)
  for _, name in ipairs(is_listed and names or {}) do
    local file <close> = name:find("^%d+$") and io.open("/proc/" .. name .. "/maps")
    local maps = file and file:read("a")
    if maps and maps:find(written, 1, true) then collect(maps, prefix, found) end
  end
  return found
end
