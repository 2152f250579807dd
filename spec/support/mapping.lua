-- A program of the user's that keeps a file mapped, and writes to its start through the map.
local host = require "spec.support.host"

local PROGRAM = [[
import mmap, sys
with open(sys.argv[1], "r+b") as file: mapped = mmap.mmap(file.fileno(), 0)
for line in sys.stdin.buffer: mapped[:len(line) - 1] = line[:-1]
]]

local Mapping = {}
Mapping.__index = Mapping

function Mapping:write(text)
  assert(self.pipe:write(text, "\n"):flush())
  assert(host.eventually(function() return host.read(self.path):sub(1, #text) == text end))
end

function Mapping:__close() self.pipe:close() end

return function(path)
  local line = ("exec python3 -c %s %s"):format(host.quote(PROGRAM), host.quote(path))
  return setmetatable({ path = path, pipe = assert(io.popen(line, "w")) }, Mapping)
end
