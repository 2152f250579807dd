-- Internal: the operations on staged writes. Each takes a request and gives a reply. For a sandbox
-- that runs, its attendant performs them; for one that is stopped, a helper of their own.
local Store = require "sandbox.helpers.staging.store"
local files = require "sandbox.helpers.stage.files"
local notes = require "sandbox.helpers.staging.notes"
local stage = require "sandbox.stage"
local tables = require "sandbox.base.tables"

local operations = {}

-- Most operations need few of the modules, and loading one is a good part of a short one's time.
local function part(name) return (require("sandbox.helpers.staging." .. name)) end
local function shared(name) return (require("sandbox.helpers.stage." .. name)) end

local function settle(store)
  if store.view then return notes.update(store) end
  return next(store.records) and part("tidy")(store)
end

---The store, with its records up to date.
---@return sandbox.staged.Store
local function open(request)
  local store = request.store
  if not store then
    store = Store.open(request)
    -- A tree that is over the limits must not keep the sandbox from starting.
    local is_walked, all = pcall(stage.watch(store.upper))
    store.failure = not is_walked and all or nil
    notes.catch_up(store, is_walked and all or {})
    if is_walked then store.noted = nil end
  end
  settle(store)
  return store
end

local function compare(store)
  if store.view then notes.update(store, true) end
  if store.failure then error(store.failure, 0) end
  return shared("changes").find(store)
end

local function find(store, request)
  local items = compare(store)
  part("withheld")(store, items, request.protected)
  return items
end

local function report(items, is_applying)
  local changes, hazard = shared("changes"), shared("hazards")
  local reply = { changes = {}, warnings = {} }
  for _, item in ipairs(items) do
    if not item.implied then
      local reason = item.withheld and "never applied, because " .. item.withheld or hazard(item)
      if not (is_applying and item.withheld) then
        table.insert(reply.changes, changes.describe(item))
      end
      if reason then table.insert(reply.warnings, { path = item.path, reason = reason }) end
    end
  end
  return reply
end

-- bubblewrap follows links on the way to a mount point, and the sandbox chose those in `upper`.
local function check_mount_points(store)
  for target in pairs(store.excluded) do
    local path = target
    while path ~= "" do
      local status = stage.stat(store.upper, path)
      if status and status.type == "link" then
        local message = "cannot mount at %s: the sandbox has made %s a link; roll back"
        files.fail("permission_denied", message, target, path)
      end
      path = files.parent(path)
    end
  end
end

function operations.recover(request) part("journal").exclusively(request.state) end

function operations.mount(request)
  local store = open(request)
  check_mount_points(store)
  stage.remove(store.root, "reserve") -- overlayfs needs room, or it mounts read-only
  pcall(store.flush, store)
  return { upper = store.path .. "/upper", work = store.path .. "/work" }
end

function operations.count(request)
  local count = 0
  for _, item in ipairs(find(open(request), request)) do
    count = count + ((item.implied or item.withheld) and 0 or 1)
  end
  return { count = count }
end

function operations.diff(request)
  local store = open(request)
  local items = find(store, request)
  local reply, top_of, tops =
    report(items), require "sandbox.helpers.history.ignored"(store.host), {}
  -- By the host's rules: a sandbox that writes a .gitignore hides nothing from its reviewer.
  for _, item in ipairs(items) do
    local top = top_of(item.path, shared("changes").is_directory(item.new or item.old))
    if top then tops[top] = true end
  end
  reply.ignored = next(tops) and tables.sorted_keys(tops)
  reply.id, reply.text, reply.truncated = shared("patch").make(store.host, items)
  return reply
end

function operations.checkpoint(request)
  local store = open(request)
  if store.failure then error(store.failure, 0) end
  return { id = part("checkpoints").take(store, request.id) }
end

function operations.rollback(request)
  local store, checkpoints = open(request), part("checkpoints")
  checkpoints.restore(store, checkpoints.find(store, request.checkpoint))
  store.recent, store.shown = {}, {}
  settle(store)
end

function operations.apply(request)
  local store = request.store or open(request)
  return part("journal").exclusively(request.state, store.host, function(state)
    local changed = {}
    for _, item in ipairs(compare(store)) do
      changed[item.path] = true
    end
    notes.doubt(store, changed) -- a write through a memory map may leave no trace
    local reply = part("apply").run(store, state, request, find(store, request), report)
    pcall(settle, store)
    return reply
  end)
end

local function copy_tree(from, to, directory)
  for _, name in ipairs((stage.list(from, directory))) do
    local path = files.join(directory, name)
    local status = assert(stage.stat(from, path))
    if status.type == "directory" then
      stage.mkdir(to, path, files.PRIVATE)
      copy_tree(from, to, path)
      stage.restore(to, path, status.mode, status.modified)
    else
      stage.copy(from, path, to, path)
    end
  end
end

function operations.fork(request)
  local parent, checkpoints = open(request), part("checkpoints")
  local marks = checkpoints.present(parent)
  local child <close> = Store.open(tables.merge(request.fork, { excluded = parent.excluded }))
  if child.workspace ~= parent.workspace then copy_tree(parent.host, child.host, "") end
  checkpoints.restore(child, marks)
end

return operations
