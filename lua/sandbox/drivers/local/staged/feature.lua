-- Internal: staged writes, as hooks of a sandbox's driver. Before each operation the attendant
-- shows the host's changes, and after one that may write it notes the sandbox's.
local defer = require "sandbox.base.runtime.defer"
local mount = require "sandbox.drivers.local.staged.mount"
local renames = require "sandbox.drivers.local.renames"
local scheduler = require "sandbox.base.runtime.scheduler"

-- It keeps in the local driver: `attendant`; `attended`, the places that it last told that of; and
-- `commands`, how many run.
---@type sandbox.LocalDriverFeature
local feature = {}

local NEEDS_NO_FILES = { dial = true, saver = true, staging = true, history = true }

-- If a note fails, so will the next diff, which says why.
local function note(box)
  if box.channel.failure or not box.attendant then return end
  local _ <close> = scheduler.shield()
  mount.ask(box, { operation = "finish", commands = box.commands })
end

local function noting(box, operate, ...)
  local _ <close> = defer(function() note(box) end)
  return operate(...)
end

function feature.adopt(box)
  local execute, edit, delete, writer = box.execute, box.edit, box.delete, box.writer
  local function counted(...)
    local _ <close> = defer(function() box.commands = box.commands - 1 end)
    box.commands = box.commands + 1
    return execute(...)
  end
  box.commands = 0
  function box.execute(...) return noting(box, counted, ...) end
  function box.edit(...) return noting(box, edit, ...) end
  function box.delete(...) return noting(box, delete, ...) end
  function box.writer(...)
    local opened = writer(...)
    local commit = opened.commit
    function opened.commit() return noting(box, commit, opened) end
    return opened
  end
end

function feature.admit(box, operation, subject)
  local is_idle = operation == "job" and subject ~= "start" and subject ~= "write"
  if box.channel.failure or NEEDS_NO_FILES[operation] or is_idle then return nil end
  local others = box.commands - (operation == "execute" and 1 or 0)
  local request = { operation = "begin", commands = box.commands, is_alone = others == 0 }
  return select(2, mount.ask(box, request))
end

function feature.launch(box, launch) renames(launch, { box.cwd }) end

feature.connected = mount.hang_up

-- The attendant takes its last notes, so that the directory of a stopped sandbox is at rest.
function feature.stopped(box)
  if box.channel.failure then mount.see_off(box) end
end

function feature.closed(box, gone)
  mount.hang_up(box)
  return gone
end

return feature
