-- Internal: the default provider, a resident guest in bubblewrap.
local provider = require "sandbox.resident.provider"

local PATHS = { type = "list", items = { type = "string" } }
local MOUNT = {
  source = { type = "string", required = true },
  target = { type = "string" },
  writable = { type = "boolean", default = false },
}

-- No option has a default here: one that is left out on reopening a name is the stored one.
return provider.declare({
  name = "bubblewrap",
  options = {
    mounts = {
      type = "list",
      items = { type = "table", fields = MOUNT },
      doc = "More host paths to show",
    },
    limits = require "sandbox.limits.option",
    writes = { type = "string", one_of = { "staged" }, doc = "Hold writes until box:apply" },
    paths = {
      type = "table",
      fields = { deny = PATHS, read_only = PATHS },
      doc = "Paths to hide or to protect",
    },
  },
}, function() return (require "sandbox.providers.bubblewrap.kind") end)
