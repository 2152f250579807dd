-- Internal: a workspace's checkpoints, in a file that only grows. Each record says how the manifest
-- differs from the one before. All processes that use the workspace append to it, under a lock, and
-- read each other's records. One that a kill has cut short fails its checksum, and is written over.
local Pack = require "sandbox.helpers.history.pack"
local codec = require "sandbox.services.codec"
local escape = require "sandbox.base.escape"
local files = require "sandbox.helpers.stage.files"
local stage = require "sandbox.stage"
local version = require "sandbox.helpers.history.version"

---@class sandbox.history.Record
---@field number integer
---@field time integer
---@field by? sandbox.history.Span[] Without any, the changes are the host's.
---@field is_foreign? true Others' changes to the git directory outside, which are never taken back.
---@field reverts? integer[] The records that this one takes back.
---@field trusted? string[] See git.lua.
---@field plan? sandbox.history.Plan A restore that has begun.
---@field is_whole? true It changes nothing, and lists the whole manifest.
---@field ending integer Of the pack.
---@field changes string Packed; see Log.each.

---@class sandbox.history.Log
---@field directory sandbox.stage.Root
---@field pack sandbox.history.Pack
---@field name string Tells this log from an earlier one of the same workspace.
---@field first integer The oldest checkpoint that is kept.
---@field changed integer The latest one at which anything changed.
---@field records sandbox.history.Record[]
---@field manifest table<string, string> The latest version of each path.
---@field stamps table<string, integer> What each path had when that was read.
---@field trusted table<string, true>
---@field left_out table<string, string> Of the manifest: paths by version.
---@field count integer Of the manifest.
---@field bytes integer Of the manifest.
---@field fresh table<string, true> The paths that have changed since its user emptied this.
---@field private file? integer
---@field private lock integer
---@field private at integer How much of the file has been read.
local Log = {}
Log.__index = Log

local FORMAT, NONE = 1, {}
local FRAME, CHANGE = "<i8s4", "<s2s1s1i8"

local function checksum(bytes) return (string.unpack("<i8", stage.sha1(bytes))) end

local function frame(record)
  local changes = record.changes
  record.changes = nil
  local payload = string.pack("<s4", codec.encode(record)) .. (changes or "")
  record.changes = changes
  return FRAME:pack(checksum(payload), payload)
end

---@return table? record, integer next
local function unframe(bytes, at)
  local is_whole, sum, payload, after = pcall(string.unpack, FRAME, bytes, at)
  if not is_whole or checksum(payload) ~= sum then return nil, at end
  local fields, start = string.unpack("<s4", payload)
  local record = assert(codec.decode(fields))
  record.changes = payload:sub(start)
  return record, after
end

---@param path string
---@param old? string
---@param new? string The same as `old` to record only the stamp.
---@param stamp? integer
---@return string
function Log.change(path, old, new, stamp)
  return CHANGE:pack(path, old or "", new or "", stamp or 0)
end

---@param record { changes: string }
---@return fun(): string?, string?, string?, integer changes Each as Log.change was given it.
function Log.each(record)
  local bytes, at = record.changes, 1
  return function()
    if at > #bytes then return nil, nil, nil, 0 end
    local path, old, new, stamp
    path, old, new, stamp, at = CHANGE:unpack(bytes, at)
    return path, old ~= "" and old or nil, new ~= "" and new or nil, stamp
  end
end

---@param directory sandbox.stage.Root
---@return sandbox.history.Log
function Log.open(directory)
  local fields = { directory = directory, lock = stage.file(directory, "lock"), fresh = {} }
  return setmetatable(fields, Log)
end

---@private
function Log:take(record)
  local manifest, pack, left_out = self.manifest, self.pack, self.left_out
  for path, old, new, stamp in Log.each(record) do
    ---@cast path string
    local present = manifest[path]
    if old and old ~= present then pack:learn(old) end
    if present then
      self.count, self.bytes = self.count - 1, self.bytes - version.content(present)
      if left_out[present] == path then left_out[present] = nil end
    end
    if new then
      local size = pack:learn(new)
      self.count, self.bytes = self.count + 1, self.bytes + size
      if size == 0 and version.type(new) == "left_out" then left_out[new] = path end
    end
    manifest[path], self.stamps[path], self.fresh[path] = new, new and stamp, true
  end
  for _, text in pairs(record.plan and record.plan.wanted or NONE) do
    if text then pack:learn(text) end
  end
  for _, key in ipairs(record.trusted or NONE) do
    self.trusted[key] = true
  end
  self.records[#self.records + 1] = record
  if record.changes ~= "" then self.changed = record.number end
end

---Puts a new file in place of the log, in one step.
---@private
function Log:replace(first, records, name)
  local frames = { frame { format = FORMAT, name = name, first = first } }
  for _, record in ipairs(records) do
    frames[#frames + 1] = frame(record)
  end
  stage.remove(self.directory, "log.new")
  stage.write(self.directory, "log.new", table.concat(frames))
  if records[1] then stage.sync(self.directory, "log.new") end
  stage.rename(self.directory, "log.new", self.directory, "log")
  if records[1] then stage.sync(self.directory, "") end
end

---@private
function Log:reopen()
  self:forget()
  local file = stage.file(self.directory, "log")
  local header, after = unframe(stage.read_at(file, 0, 256), 1)
  if not header or header.format ~= FORMAT then stage.close(file) end
  if not header then -- it is new, or a power cut came before it reached the disk
    local random <close> = assert(io.open("/dev/urandom", "rb"))
    self:replace(0, {}, escape.hex(random:read(6)))
    return self:reopen()
  elseif header.format ~= FORMAT then
    files.fail("unsupported", "the workspace's history was written by a newer version; upgrade")
  end
  self.file, self.at, self.name, self.first = file, after - 1, header.name, header.first
  self.records, self.manifest, self.stamps, self.trusted, self.left_out = {}, {}, {}, {}, {}
  self.count, self.bytes, self.changed = 0, 0, self.first
  self.pack = Pack.open(self.directory)
end

---Drops what is in memory, so that the next use reads it all again.
function Log:forget()
  if not self.file then return end
  stage.close(self.file)
  self.pack:close()
  self.file = nil
end

---Reads what other processes have added.
---@return true? has_read
function Log:catch_up()
  local size = self.file and stage.size(self.file)
  if not size then self:reopen() end
  size = size or assert(stage.size(self.file))
  if size == self.at then return nil end
  local bytes, at = stage.read_at(self.file, self.at, size - self.at), 1
  local stored = stage.size(self.pack.file)
  while true do
    local record, after = unframe(bytes, at)
    if not record or record.ending > stored then break end -- a power cut can keep either alone
    self:take(record)
    at = after
  end
  self.at = self.at + at - 1
  if self.at < size then stage.cut(self.file, self.at) end
  return true
end

---Waits for the other processes.
---@return sandbox.history.Log held For a `<close>` variable.
function Log:hold()
  stage.flock(self.lock, "alone")
  return self
end

function Log:__close(fault)
  if fault then -- the pack may have contents that no record has
    local is_current = self.file and stage.size(self.file) == self.at
    if is_current then pcall(stage.cut, self.pack.file, self:last().ending or 0) end
    self:forget()
  end
  stage.flock(self.lock, "release")
end

---@return sandbox.history.Record
function Log:last() return self.records[#self.records] or { number = self.first } end

---@param record table Without `number`, `time` and `ending`.
function Log:append(record)
  record.number, record.time, record.ending = self:last().number + 1, os.time(), self.pack.ending
  record.changes = record.changes or ""
  local bytes = frame(record)
  stage.write_at(self.file, self.at, bytes)
  self.at = self.at + #bytes
  self:take(record)
end

---Makes it all outlast a power cut.
function Log:sync()
  stage.sync(self.directory, "pack")
  stage.sync(self.directory, "log")
end

---Drops the oldest records, and the contents that only they refer to.
---@param count integer
function Log:drop(count)
  local last, kept, sizes, ending = self:last(), {}, {}, 0
  local whole = { number = last.number + 1, time = os.time(), trusted = {} }
  local changes = {}
  for path, text in pairs(self.manifest) do
    changes[#changes + 1] = Log.change(path, text, text, self.stamps[path])
  end
  whole.changes, whole.is_whole = table.concat(changes), true
  local first = self.first
  for i, record in ipairs(self.records) do
    record.plan, record.trusted, record.ending = nil, nil, 0
    if not record.is_whole and (record.changes ~= "" or record.reverts) then
      first, kept[#kept + 1] = i <= count and record.number or first, i > count and record or nil
    end
  end
  kept[#kept + 1] = whole
  for _, record in ipairs(kept) do
    for path, old, new in Log.each(record) do
      for _, text in pairs { old, new } do
        local size, offset = version.content(text)
        if size > 0 then
          sizes[offset], ending = size, math.max(ending, offset + size)
        end
        if self.trusted[path .. text] then
          whole.trusted[#whole.trusted + 1], self.trusted[path .. text] = path .. text, nil
        end
      end
    end
  end
  whole.ending = ending
  stage.sync(self.directory, "pack")
  self:replace(first, kept, self.name)
  self.pack:retain(sizes)
  self:catch_up()
end

return Log
