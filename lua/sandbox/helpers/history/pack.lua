-- Internal: the contents of files and links, each stored once, end to end in one file. Its owner
-- keeps the versions, which say where each content is, and keeps other processes out.
local files = require "sandbox.helpers.stage.files"
local stage = require "sandbox.stage"
local version = require "sandbox.helpers.history.version"

---@class sandbox.history.Pack
---@field file integer
---@field ending integer Whatever lies beyond belongs to no version, and is written over.
---@field used integer The bytes that versions refer to.
---@field private offsets table<string, integer> By digest.
local Pack = {}
Pack.__index = Pack

local CHUNK = 1 << 20

---@param directory sandbox.stage.Root
---@return sandbox.history.Pack
function Pack.open(directory)
  local fields = { file = stage.file(directory, "pack"), offsets = {}, ending = 0, used = 0 }
  return setmetatable(fields, Pack)
end

---@private
function Pack:note(size, offset, digest)
  if size > 0 and not self.offsets[digest] then
    self.offsets[digest], self.used = offset, self.used + size
    self.ending = math.max(self.ending, offset + size)
  end
end

---Tells it of a version that was made earlier.
---@param text string
---@return integer size
function Pack:learn(text)
  local size, offset, digest = version.content(text)
  self:note(size, offset, digest)
  return size
end

---@private
function Pack:version(status, size, digest)
  self:note(size, self.ending, digest)
  return version.of(status, size, self.offsets[digest], digest)
end

---@param status sandbox.stage.Look|sandbox.history.Version
---@param bytes string
---@return string version
function Pack:put(status, bytes)
  local digest = stage.sha256(bytes)
  if not self.offsets[digest] then stage.write_at(self.file, self.ending, bytes) end
  return self:version(status, #bytes, digest)
end

---@param root sandbox.stage.Root
---@param path string
---@param status sandbox.stage.Look Of a file, a link or a directory.
---@return string? version Nil if it has gone since.
function Pack:keep(root, path, status)
  if status.type == "directory" then return version.of(status) end
  if status.type == "link" then return self:put(status, stage.read(root, path, status.size)) end
  local digest, size = stage.keep(root, path, status.size, self.file, self.ending, self.offsets)
  return digest and self:version(status, size, digest)
end

---The version of a file that still has the content of `text`. It writes nothing.
---@param text? string
---@param root sandbox.stage.Root
---@param path string
---@param status sandbox.stage.Look
---@return string? version
function Pack:match(text, root, path, status)
  if not text or version.type(text) ~= "file" or status.type ~= "file" then return nil end
  local size, offset, digest = version.content(text)
  if size ~= status.size then return nil end
  for at = 0, size - 1, CHUNK do
    local count = math.min(CHUNK, size - at)
    if stage.read(root, path, count, at) ~= stage.read_at(self.file, offset + at, count) then
      return nil
    end
  end
  return version.of(status, size, offset, digest)
end

local function verify(found, digest)
  if found ~= digest then files.fail("io_error", "the history's copy of it is damaged") end
end

---@param text string A version.
---@return string bytes
function Pack:read(text)
  local size, offset, digest = version.content(text)
  local bytes = stage.read_at(self.file, offset, size)
  verify(stage.sha256(bytes), digest)
  return bytes
end

---@param text string The version of a file or a link.
---@param root sandbox.stage.Root
---@param path string Where nothing is.
function Pack:write(text, root, path)
  local parsed = version.parse(text)
  if parsed.type == "link" then
    stage.symlink(root, path, self:read(text))
  else
    verify(stage.unpack(root, path, self.file, parsed.offset, parsed.size), parsed.digest)
  end
  stage.dress(root, path, parsed.mode, parsed.uid, parsed.gid)
end

---Frees the disk of all other contents. Those that stay do not move.
---@param sizes table<integer, integer> By offset.
function Pack:retain(sizes)
  local offsets, at = {}, 0
  for offset in pairs(sizes) do
    offsets[#offsets + 1] = offset
  end
  table.sort(offsets)
  for _, offset in ipairs(offsets) do
    if offset > at then stage.cut(self.file, at, offset - at) end
    at = offset + sizes[offset]
  end
  stage.cut(self.file, at)
end

function Pack:close() stage.close(self.file) end

return Pack
