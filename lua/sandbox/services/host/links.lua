-- Internal: walks a path of the host one symlink at a time, since a sandbox may have made some.
local core = require "sandbox.core"
local path = require "sandbox.base.path"

local links = {}

local MAX_LINKS = 40

---Whether `test` holds for where a path leads, or for any link that it passes on the way.
---@param given string It need not exist.
---@param test fun(real: string): boolean
---@return boolean
function links.touches(given, test)
  if core.is_direct(given) then return test(given) end
  local at, rest, count = given:find("^/") and "/" or core.realpath(".") or "/", given, 0
  while rest:find("[^/]") and count < MAX_LINKS do
    local name
    name, rest = rest:match("([^/]+)(.*)")
    local place = path.resolve(at, name) or at
    local target = core.readlink(place)
    if target and test(place) then return true end
    if target then
      at, rest, count = target:find("^/") and "/" or at, target .. rest, count + 1
    else
      at = place
    end
  end
  return test(at)
end

---Follows a path as far as the first link in a directory that the sandbox can write.
---@param given string It need not exist.
---@param can_write fun(directory: string): boolean
---@return string? place That link, or else where the path leads. Nil if its links loop.
---@return boolean is_link
function links.follow(given, can_write)
  local last, steps = nil, 0
  local stopped = links.touches(given, function(place)
    last, steps = place, steps + 1
    return core.readlink(place) ~= nil and can_write(path.parent(place))
  end)
  return (stopped or steps <= MAX_LINKS) and last or nil, stopped
end

return links
