-- Internal: the default provider, a resident guest in bubblewrap.
local PATHS = { type = "list", items = { type = "string" }, default = {} }
local MOUNT = {
  source = { type = "string", required = true },
  target = { type = "string" },
  writable = { type = "boolean", default = false },
}

---@type sandbox.Provider
return {
  name = "bubblewrap",
  options = {
    workspace = { type = "string", doc = "Host directory to show at /workspace" },
    mounts = {
      type = "list",
      items = { type = "table", fields = MOUNT },
      default = {},
      doc = "More host paths to show",
    },
    paths = {
      type = "table",
      fields = { deny = PATHS, read_only = PATHS },
      default = { deny = {}, read_only = {} },
      doc = "Paths to hide or to protect",
    },
    shell = { type = "string", doc = "Absolute path of a POSIX shell" },
    state_dir = { type = "string", doc = "Where scratch directories go" },
  },
  supports = { execute = true, delete = true },
  open = function(config) return require("sandbox.providers.bubblewrap.launch").open(config) end,
}
