-- Internal: turns a view into the records of csrc/programs/supervisor/view.h.
local LocalDriver = require "sandbox.drivers.local"
local account = require "sandbox.drivers.local.account"
local command_line = require "sandbox.drivers.local.bubblewrap.command_line"
local core = require "sandbox.core"
local path = require "sandbox.base.path"
local system = require "sandbox.drivers.local.bubblewrap.system"
local text_file = require "sandbox.services.text_file"

local DEVICES = { "null", "zero", "full", "random", "urandom", "tty", "pts", "ptmx" }
local STREAMS = { fd = "", stdin = "/0", stdout = "/1", stderr = "/2" }

---Commands keep the host's user and group numbers, so `agent` has those.
local function made_up_files(network)
  local group = (text_file.bytes("/proc/self/status") or ""):match("\nGid:\t(%d+)")
    or account.USER_ID
  local files = network == "host" and system.resolver_files() or {}
  files["/etc/passwd"] = account.files["/etc/passwd"]:gsub("%d+:%d+", core.uid() .. ":" .. group, 1)
  files["/etc/group"] = account.files["/etc/group"]:gsub("%d+", group, 1)
  files["/etc/hosts"] = files["/etc/hosts"] or account.files["/etc/hosts"]
  return files
end

---@param place sandbox.Place
---@param box sandbox.LocalDriver
---@return string letter, string? text
local function record_of(place, box)
  local source, content = place.source, place.content
  if place.empty then return "E" end
  if place.kind == "hide" and not core.stat(source) then return "E" end
  if content and not content:find("\0", 1, true) then return "T", content end
  if content and content ~= text_file.bytes(source) then return "T", content:match("^[^\0]*") end
  if place.kind ~= "write" then return "R", source end
  if source:find("^/dev/") and not path.below("/dev/shm", source) then return "D", source end
  return (place.own or source == box.directory .. "/workspace") and "O" or "W", source
end

---@param places sandbox.Place[] Parents first.
---@param box sandbox.LocalDriver
---@return string
return function(places, box)
  local records, by_target = {}, {}
  local function add(target, letter, text)
    records[#records + 1] = letter .. target .. "\0" .. (text or "") .. "\0"
  end
  add("/proc", "R", "/proc")
  add(command_line.GUEST, "R", core.realpath(LocalDriver.guest_program))
  for _, name in ipairs(DEVICES) do
    local real = core.realpath("/dev/" .. name)
    if real then add("/dev/" .. name, "D", real) end
  end
  for name, number in pairs(STREAMS) do
    add("/dev/" .. name, "L", "/proc/self/fd" .. number)
  end
  for target, content in pairs(made_up_files(box.config.network)) do
    add(target, "T", content:match("^[^\0]*"))
  end
  if type(box.config.network) == "table" then
    add(require("sandbox.services.network.wire").TRUST, "R", box.directory .. "/trust")
  end
  if not path.below(path.WORKSPACE, box.cwd) then add(path.WORKSPACE, "L", box.cwd) end
  for _, place in ipairs(places) do
    if not place.nested then -- renewal.lua has those laid, and what is hidden
      by_target[place.target] = place
      add(place.target, record_of(place, box))
    end
  end
  for link, text in pairs(command_line.links_to_make(by_target, box)) do
    add(link, "L", text)
  end
  return table.concat(records)
end
