-- Internal: how a guest is started under Landlock. It gets the view that bubblewrap would give it,
-- as a table in its supervisor (csrc/programs/supervisor/confine.h).
local LocalDriver = require "sandbox.drivers.local"
local bubblewrap = require "sandbox.drivers.local.bubblewrap.kind"
local core = require "sandbox.core"
local errors = require "sandbox.errors"
local git = require "sandbox.drivers.local.git"
local programs = require "sandbox.services.host.programs"
local records = require "sandbox.drivers.local.landlock.table"
local tables = require "sandbox.base.tables"
local view = require "sandbox.drivers.local.bubblewrap.view"

local NEWEST_ABI = "6"
local CURE = [[
It needs Linux 5.19 or later with Landlock among the kernel's security modules, and a seccomp policy
that allows Landlock, seccomp and ptrace.
Nothing was run. The provider "local_shell" works without any isolation.]]

---@type sandbox.LocalDriverKind
local kind = tables.copy(bubblewrap)
kind.name, kind.has_mounts, kind.find_bwrap, kind.add_root = "landlock", false, nil, nil
kind.subdirectories = { "home", "tmp", "shm", "var_tmp", "git" }

function kind.send_view(box, socket)
  local _ <close> = socket
  local places, refusal = view.plan(box)
  if not places then return refusal end
  local shown <close>, err = core.memory_file(records(places, box))
  if not shown then return err end
  box.places, box.unlaid = places, places
  socket:send(("c7"):pack(git.calls(box) or "none"), shown) -- if it has ended, it has said why
end

function kind.launch(box)
  local filter, failure = core.memory_file(core.seccomp_program(true))
  if not filter then return nil, failure end
  local ours, theirs = core.socketpair()
  if not ours then
    filter:close()
    return nil, errors.new("unavailable", theirs.message)
  end
  return {
    program = {
      os.getenv("SANDBOX_LANDLOCK_ABI") or NEWEST_ABI,
      box.config.network == "host" and "host" or "own",
      LocalDriver.guest_program,
    },
    descriptors = { theirs, filter },
    flags = { "-w", "-u" .. core.directory .. "/sandbox-supervisor", "-r" .. programs.root, "-c-" },
    view_socket = ours,
  }
end

function kind.explain(_, said)
  local is_about_a_path = said:find("^cannot show ")
  return ("cannot isolate with landlock: %s%s"):format(said, is_about_a_path and "" or "\n" .. CURE)
end

return kind
