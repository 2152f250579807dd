-- Internal: a host directory as "/", served by a confined guest that is given no commands.
local Guest = require "sandbox.guest"
local Memory = require "sandbox.backends.shelves.memory"
local host_paths = require "sandbox.providers.host_paths"
local path = require "sandbox.box.path"
local with_outputs = require "sandbox.backends.outputs"

local function open(config)
  if config.root and config.workspace then
    error("sandbox.open: root is another name for workspace; pass only one of them", 0)
  end
  config.workspace = config.workspace or config.root
  local scratch, err = host_paths.scratch(config, {})
  if not scratch then return nil, err end
  local function in_root(real) return path.below(scratch.workspace, real) ~= nil end
  local guest, failure = Guest.start({
    directory = scratch.directory,
    subdirectories = scratch.subdirectories,
    program = { Guest.program, "--root", scratch.workspace },
  }, {
    cwd = "/",
    home = "/",
    outputs = "",
    details = { id = scratch.id, workspace = scratch.workspace, isolated = false },
    can_write = function(_, host_path) return host_paths.touches(host_path, in_root) end,
  })
  if not guest then return nil, failure end
  return with_outputs(guest, Memory.new())
end

---@type sandbox.Provider
return {
  name = "filesystem",
  options = {
    workspace = { type = "string", doc = "Host directory to show as /" },
    root = { type = "string", doc = "Another name for workspace" },
    state_dir = { type = "string", doc = "Where scratch directories go" },
  },
  supports = { delete = true },
  open = open,
}
