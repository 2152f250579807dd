-- Internal: a place is a host path that a sandbox sees. This answers questions about places.
local core = require "sandbox.core"
local errors = require "sandbox.errors"
local links = require "sandbox.services.host.links"
local path = require "sandbox.base.path"

local place_list = {}

---@class sandbox.Place
---@field source string A real path on the host.
---@field target string Its path inside.
---@field kind "write"|"read"|"hide"
---@field nested? boolean It is a rule's, within another place. The keeper mounts it.
---@field staged? boolean Writes to it go to layers, so no part of it may be bound writable.
---@field overlay? string[] The arguments that mount those layers.
---@field lower? string A snapshot's files, which show where `source` has none.
---@field volatile? string In their place, the text of the keeper's order for an unsynced overlay.
---@field fetched? boolean It was downloaded for this sandbox, and is nobody else's.
---@field own? boolean It is a directory of the sandbox's own, such as its home.
---@field content? string What the file shows, in place of the source's own bytes.
---@field system? boolean Every sandbox has it.
---@field tool? string The name of the user's tool that it belongs to.
---@field cache? { needs_writes: boolean?, variable: string? } A package cache of that tool's.
---@field git? boolean It is a git directory, in which the supervisor writes for the sandbox.
---@field empty? boolean It is a directory with only mount points in it, and shows no `source`.

---The place that shows at `target`, and the rest of the path below it.
---@param places sandbox.Place[] Of two with one target, the later shows.
---@param target string
---@return sandbox.Place?, string
function place_list.showing(places, target)
  local found
  for _, place in ipairs(core.above(places, "target", target)) do
    if not found or #place.target >= #found.target then found = place end
  end
  return found, found and path.below(found.target, target) or ""
end

---Whether there is a link on the way to a path below a place, in either of its layers.
---@param place sandbox.Place
---@param rest string
---@return boolean
function place_list.meets_link(place, rest)
  for _, layer in ipairs { place.source, place.lower } do
    if select(2, links.follow(layer .. rest, function() return true end)) then return true end
  end
  return false
end

---Whether a sandbox with these places could change what the host finds at a path.
---@param places sandbox.Place[]
---@param host_path string
---@return boolean
function place_list.can_write(places, host_path)
  return links.touches(host_path, function(real)
    for _, place in ipairs(core.above(places, "source", real)) do
      local rest = place.kind == "write" and path.below(place.source, real)
      if rest and place_list.showing(places, path.join(place.target, rest)) == place then
        return true
      end
    end
    return false
  end)
end

---A link cannot be held in place by a mount. One that this sandbox or an earlier one could have
---changed must not decide what the next start shows, hides or creates on the host.
---@param action string
---@param given string The path as the operator knows it.
---@param host_path string
---@param can_write fun(directory: string): boolean
---@return sandbox.Error?
function place_list.refuse_link(action, given, host_path, can_write)
  local link, planted = links.follow(host_path, can_write)
  if not planted then return nil end
  local message = "cannot %s %s: the sandbox can change the link %s; give the path that it leads to"
  return errors.new("permission_denied", message, action, given, link)
end

return place_list
