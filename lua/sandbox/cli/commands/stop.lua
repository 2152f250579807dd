-- Internal: `sandbox stop`.
local named = require "sandbox.cli.named"

return named.for_each("End the processes of named sandboxes, and keep their files.", "stop")
