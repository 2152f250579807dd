-- Internal: copies a named sandbox into tar files while it is in use, and makes it again from them
-- in any state directory. The copy is what a power cut would have left, so staging's own recovery
-- makes it whole: whiteouts come back from the records, and files with no record get one.
local HostFile = require "sandbox.services.host.file"
local archiver = require "sandbox.drivers.local.snapshots.archiver"
local core = require "sandbox.core"
local directory = require "sandbox.drivers.local.directory"
local drafts = require "sandbox.drivers.local.drafts"
local errors = require "sandbox.errors"
local lock = require "sandbox.base.runtime.lock"
local snapshots = require "sandbox.drivers.local.snapshots.store"
local tables = require "sandbox.base.tables"

local backup = {}

---@class sandbox.SandboxCopy
---@field name string
---@field parts table<string, string> By part, its file's name.
---@field image? string The id of the image that it needs.

---@alias sandbox.CopyWriter fun(arguments: string[]): string?, sandbox.Error? Packs a new file.

-- Locks, sockets, caches and whatever else a start makes anew are left out.
local set = tables.set
local FILES =
  set "record.json deadlines holds snapshot.json network.json workspace home tmp mounts root"
local RECORDS = set "state records marks pack applying"
local LAYERS = set "upper"
local PARTS =
  { { "files", "", FILES }, { "records", "/staged", RECORDS }, { "layers", "/staged", LAYERS } }

---The arguments that pack some names of a directory. Through its own /proc entry, the archiver
---reads an ordinary user's files of mode 000 too.
local function only(top, wanted)
  local arguments = { "-pself", "-oroot/work" }
  for _, name in ipairs(core.list(top) or {}) do
    if not wanted[name] then table.insert(arguments, "-o" .. name) end
  end
  table.insert(arguments, top)
  return arguments
end

-- The lock keeps out starts, applies and rollbacks. The records come first, since a record whose
-- file is missing would mean that the sandbox has deleted it.
local function save_staged(path, parts, write)
  if not core.stat(path .. "/staged") then return nil end
  local _ <close>, err = lock(path .. "/lock")
  if err then return err end
  parts.records, err = write(only(path .. "/staged", RECORDS))
  if err then return err end
  parts.layers, err = write(only(path .. "/staged", LAYERS))
  return err
end

---Whether its staged writes are in format 1, whose deletions no tar file can hold.
---@param state string
---@param name string
---@return boolean
function backup.needs_migration(state, name)
  return core.stat(directory.of(state, name) .. "/staged/layers") ~= nil
end

---@param state string
---@param name string
---@param write sandbox.CopyWriter
---@return sandbox.SandboxCopy? copy Nil with no error if the sandbox is gone.
---@return sandbox.Error?
function backup.save(state, name, write)
  local path, parts = directory.of(state, name), {}
  local before, err = directory.read_record(path)
  if not before then return nil, err end
  local origin = snapshots.read_json(path .. snapshots.RECORD)
  err = save_staged(path, parts, write)
  if not err then
    parts.files, err = write(only(path, FILES))
  end
  local after, unread = directory.read_record(path)
  if not after or after.id ~= before.id then return nil, unread end
  if err then
    return nil, errors.new(err.code, "cannot copy the sandbox %s: %s", name, err.message)
  end
  return { name = name, parts = parts, image = origin and origin.image and origin.image.id }
end

---@param state string
---@param id string
---@param write sandbox.CopyWriter
---@return string? file, sandbox.Error?
function backup.save_image(state, id, write)
  local image = state .. "/images/" .. id
  return write { "-pself", image }
end

---The records of the sandboxes that have a label `scope`.
---@param state string
---@param scope string
---@return sandbox.Record[]?, sandbox.Error?
function backup.list(state, scope)
  local found = {}
  for _, name in ipairs(core.list(state .. "/sandboxes") or {}) do
    local record, err = directory.read_record(state .. "/sandboxes/" .. name)
    if err and name:sub(1, #scope) == scope then return nil, err end
    if record and (record.options.labels or {}).scope == scope then table.insert(found, record) end
  end
  return found
end

local function move(from, to)
  local made, err = core.mkdir(to:match("^(.*)/"))
  if not made then return nil, err end
  local moved, reason = os.rename(from, to)
  return moved, not moved and errors.new("io_error", "cannot make %s: %s", to, reason) or nil
end

---@param state string
---@param id string
---@param file string
---@return any, sandbox.Error?
function backup.restore_image(state, id, file)
  if core.stat(state .. "/images/" .. id) then return true end
  return drafts.with(state, function(draft)
    local done, err = archiver.run("unpack", { file, draft .. "/image" })
    if not done then return nil, err end
    return move(draft .. "/image", state .. "/images/" .. id)
  end)
end

-- The host later writes and mounts at these names, so a link among them would lead it anywhere.
local function unpack(file, place, wanted)
  local before = set(table.concat(core.list(place) or {}, " "))
  local _, err = archiver.run("unpack", { file, place })
  for _, name in ipairs(not err and core.list(place) or {}) do
    local top = place .. "/" .. name
    local is_link = core.readlink(top)
    for _, inner in ipairs((name == "root" or name == "mounts") and core.list(top) or {}) do
      is_link = is_link or core.readlink(top .. "/" .. inner)
    end
    if is_link or not (wanted[name] or before[name]) then
      return errors.new("invalid_archive", "%s holds what no backup does: %q", file, name)
    end
  end
  return err
end

local function rebuild(state, copy, from, path, workspace)
  for _, part in ipairs(PARTS) do
    local file = copy.parts[part[1]]
    local err = file and unpack(from .. "/" .. file, path .. part[2], part[3])
    if err then return nil, err end
  end
  for _, overlay in ipairs { "/staged", "/root" } do
    if core.stat(path .. overlay .. "/upper") then core.mkdir(path .. overlay .. "/work") end
  end
  if copy.image then
    core.link(("%s/images/%s/anchor"):format(state, copy.image), path .. "/anchor")
  end
  local record, err = directory.read_record(path)
  if not record then
    return nil, err or errors.new("invalid_archive", "%s has no record", copy.name)
  end
  record.options.workspace = record.options.workspace and (workspace or record.options.workspace)
  err = select(2, directory.write_record(path, record))
  if err then return nil, err end
  return HostFile.save(path .. "/status", "stopped 0\n") -- so delete_after counts from now
end

---Makes the sandbox again, stopped. It appears whole or not at all.
---@param state string
---@param copy sandbox.SandboxCopy
---@param from string The directory that has its files.
---@param workspace? string Where its host workspace is now, if it has one.
---@return any, sandbox.Error?
function backup.restore(state, copy, from, workspace)
  return drafts.with(state, function(draft)
    local done, err = rebuild(state, copy, from, draft .. "/sandbox", workspace)
    if not done then return nil, err end
    return move(draft .. "/sandbox", directory.of(state, copy.name))
  end)
end

return backup
