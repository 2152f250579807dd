-- Internal: how a guest is started in bubblewrap.
local account = require "sandbox.drivers.local.account"
local command_line = require "sandbox.drivers.local.bubblewrap.command_line"
local core = require "sandbox.core"
local path = require "sandbox.base.path"
local place_list = require "sandbox.drivers.local.bubblewrap.places"
local view = require "sandbox.drivers.local.bubblewrap.view"

---@type sandbox.LocalDriverKind
return {
  name = "bubblewrap",
  isolated = true,
  has_mounts = true,
  subdirectories = { "home", "tmp", "shm" },
  features = {
    { option = "snapshot", module = "sandbox.drivers.local.snapshots.origin" },
    { module = "sandbox.drivers.local.bubblewrap.toolchains" },
    { module = "sandbox.drivers.local.bubblewrap.notes" },
    { module = "sandbox.drivers.local.bubblewrap.renewal" },
    { module = "sandbox.drivers.local.git" }, -- after the rules, whose plan it passes on
    { module = "sandbox.drivers.local.limits.defaults" },
    { option = "snapshot", module = "sandbox.drivers.local.snapshots.layers" },
    { option = "writes", module = "sandbox.drivers.local.staged.feature" },
    { option = "limits", module = "sandbox.drivers.local.limits" },
    { option = "mounts", module = "sandbox.drivers.local.mounts.feature" },
    { option = "network", module = "sandbox.drivers.local.network" },
  },
  normalise = view.resolve_mounts,
  plan = view.plan,
  find_bwrap = command_line.find_bwrap,
  add_root = function(state, directory)
    local image = require "sandbox.drivers.local.bubblewrap.image"
    return image.add_overlay(state, directory)
  end,

  paths = function() return path.WORKSPACE, account.HOME, view.OUTPUTS end,

  adopt = function(box)
    if not box.image then box.cwd = view.cwd(box.config.workspace) end
  end,

  launch = function(box)
    local places, refusal = view.plan(box)
    if not places then return nil, refusal end
    refusal = box.config.writes
      and require("sandbox.drivers.local.staged.mount").prepare(box, places)
    if refusal then return nil, refusal end
    local line, descriptors = command_line.build(places, box)
    if not line then return nil, descriptors end
    box.places, box.unlaid = places, places
    table.insert(line, command_line.GUEST)
    local flags = core.uid() == 0 and { "-d" } or {} -- seal the devices, which root would own
    return { program = line, descriptors = descriptors, flags = flags }
  end,

  explain = function(launch, said, box)
    local refusal = box.config.writes
      and require("sandbox.drivers.local.staged.mount").refusal(said)
    if refusal then return refusal end
    local cure = require "sandbox.drivers.local.bubblewrap.cure"
    return ("cannot isolate: %s\n%s"):format(said, cure(said, launch.program[1]))
  end,

  can_write = function(box, host_path)
    box.places = box.places or view.plan(box)
    return not box.places or place_list.can_write(box.places, host_path)
  end,
}
