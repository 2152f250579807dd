-- Masks secrets and personal data in any stream. See docs/redaction.md.
local Redactor = require "sandbox.redact.redactor"

local redact = {}

---Compiles the rules once. Each call of the result gives the chunk filter for one stream; the
---result itself is what `execute`, `read_file` and `grep` take as `filter`.
---@param options? sandbox.RedactOptions
---@return fun(): sandbox.ChunkFilter
function redact.filter(options)
  local redactor = Redactor.new(options)
  return function() return redactor:filter() end
end

return redact
