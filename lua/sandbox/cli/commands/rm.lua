-- Internal: `sandbox rm`.
local named = require "sandbox.cli.named"

return named.for_each("Remove named sandboxes and their files.", "destroy")
