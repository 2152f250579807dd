-- Internal: collects read-only host paths to show where the host has them, with the links that lead
-- to them, and less what must stay private.
local core = require "sandbox.core"
local links = require "sandbox.services.host.links"
local path = require "sandbox.base.path"
local scheduler = require "sandbox.base.runtime.scheduler"

---@class sandbox.Exposure
---@field places sandbox.Place[]
---@field links table<string, string> What each link points to.
---@field protected is_trusted fun(real: string): boolean
local Exposure = {}
Exposure.__index = Exposure

-- A directory with a private file in it is shown entry by entry, so that the file stays out
-- whatever the host does to it. One with more entries than this has the file covered instead.
local MAX_SPLIT = 48

---@param is_trusted? fun(real: string): boolean False for what a sandbox may have written.
---@return sandbox.Exposure
function Exposure.new(is_trusted)
  is_trusted = is_trusted or function() return true end
  return setmetatable({ places = {}, links = {}, is_trusted = is_trusted }, Exposure)
end

---Follows a path, and keeps the links on its way.
---@param given string
---@return string? real Nil if nothing is there, or if a sandbox could have chosen where it leads.
function Exposure:reach(given)
  local real = core.realpath(given)
  if not real or real == given then return real and self.is_trusted(real) and real or nil end
  local passed = {}
  local is_doubtful = links.touches(given, function(place)
    passed[place] = core.readlink(place)
    return not self.is_trusted(place)
  end)
  if is_doubtful then return nil end
  for link, target in pairs(passed) do
    self.links[link] = target
  end
  return real
end

---@param real string
---@return boolean
function Exposure:covers(real)
  scheduler.breathe()
  return core.above(self.places, "target", real)[1] ~= nil
end

---@param real string
---@param fields? table More of the place.
function Exposure:add(real, fields)
  local place = fields or {}
  place.source, place.target, place.kind = real, place.target or real, place.kind or "read"
  table.insert(self.places, place)
end

---Shows a tree as one mount, with further mounts over what is withheld.
---@param real string
---@param withheld table<string, string|false>
---@param fields? table More of the place.
function Exposure:add_covering(real, withheld, fields)
  self:add(real, fields)
  for file, content in pairs(withheld) do
    local cover = { kind = "hide", nested = true, text = content or nil }
    if path.below(real, file) then self:add(file, cover) end
  end
end

---Shows a file or a tree.
---@param real string
---@param withheld? table<string, string|false> Paths in it to leave out, or what to show instead.
function Exposure:show(real, withheld)
  local inner = {}
  for file, content in pairs(withheld or {}) do
    if file == real then return content and self:add(real, { content = content }) or nil end
    if path.below(real, file) then inner[file] = content end
  end
  if next(inner) == nil then return self:add(real) end
  local names = core.list(real) or {}
  if #names > MAX_SPLIT then return self:add_covering(real, inner) end
  for _, name in ipairs(names) do
    local child = path.join(real, "/" .. name)
    self.links[child] = inner[child] == nil and core.readlink(child) or nil
    if not self.links[child] then self:show(child, inner) end
  end
end

---The paths that fit a pattern in which `*` stands for any part of one name.
---@param directory string
---@param pattern string Relative. "." is the directory itself.
---@param names? string[] The directory's, if they are at hand.
---@return string[]
function Exposure.expand(directory, pattern, names)
  local before, name, after = pattern:match("^(.-)([^/]*%*[^/]*)/?(.*)$")
  if not name then
    local file = pattern == "." and directory or path.join(directory, "/" .. pattern)
    return { core.stat(file) and file or nil }
  end
  local parent = path.join(directory, ("/" .. before):sub(1, -2))
  local found, shape = {}, "^" .. name:gsub("%p", "%%%0"):gsub("%%%*", ".*") .. "$"
  for _, entry in ipairs(before == "" and names or core.list(parent) or {}) do
    local more = entry:find(shape)
      and Exposure.expand(parent .. "/" .. entry, after == "" and "." or after)
    if more then table.move(more, 1, #more, #found + 1, found) end
  end
  return found
end

return Exposure
