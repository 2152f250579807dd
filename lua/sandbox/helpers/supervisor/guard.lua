-- Internal: answers a call that would write in a git directory. Those are read-only inside, so only
-- what is performed here happens.
local config = require "sandbox.services.git.config"
local held = require "sandbox.helpers.supervisor.held"
local index = require "sandbox.services.git.index"
local names = require "sandbox.services.git.names"
local native = require "sandbox.supervisor"
local notes = require "sandbox.helpers.supervisor.notes"
local path = require "sandbox.base.path"
local plan = require "sandbox.helpers.supervisor.plan"
local settings = require "sandbox.services.git.settings"
local sweep = require "sandbox.helpers.supervisor.sweep"

local guard = {}

---@class sandbox.git.Entry: sandbox.git.Name
---@field guard sandbox.git.Guard
---@field rest string Below the guard.
---@field source string
---@field target string
---@field type? string
---@field covered boolean

local MAX_POINTER = 4096

---The linked work trees that this sandbox has added, by their directories in the repository.
local added = {}

local function read(file, limit) return native.read(file, limit or config.MAX_SIZE) end

local function top_of_linked(directory)
  local pointer = (read(directory .. "/gitdir", MAX_POINTER) or ""):match("^(.*)/%.git%s*$")
  return pointer and plan.follow(directory, pointer)
end

local function is_foreign(entry)
  if not entry.worktree or entry.guard.worktrees[entry.worktree] then return false end
  if entry.worktree == "" then return true end
  local directory = entry.guard.source .. "/worktrees/" .. entry.worktree
  local top = not added[directory] and native.stat(directory) and top_of_linked(directory)
  if top and plan.is_shared(top) then added[directory] = true end -- it loses `gitdir` as it goes
  return not added[directory] and native.stat(directory) ~= nil
end

-- What lies on another mount than the guard's is under a rule of the operator's.
---@param location sandbox.supervisor.Location
---@return sandbox.git.Entry?
local function find(location)
  for _, candidate in ipairs(plan.guards) do
    for _, target in ipairs(candidate.targets) do
      local rest = path.below(target, location.path)
      if rest and rest ~= "" and native.mount_at(target) == location.mount then
        local entry = names.describe(rest:sub(2)) --[[@as sandbox.git.Entry]]
        entry.guard, entry.rest, entry.source = candidate, rest:sub(2), candidate.source .. rest
        entry.target, entry.type, entry.covered = location.path, location.type, location.covered
        return (not entry.covered or plan.masked[entry.source]) and entry or nil
      end
    end
  end
end

local function refuse(entry)
  local why = "the host's git could take a program from it"
  if is_foreign(entry) then
    why = "it belongs to a work tree outside the sandbox"
  elseif entry.role == "config" or entry.role == "index" then
    why = "change it with a git command"
  elseif not (entry.role or entry.rest:find("hooks/") or entry.rest:find("commondir$")) then
    why = "only git's ordinary files can be written in a git directory"
  end
  local is_draft = path.is_draft(entry.rest) -- a file tool's, which has its own error
  if not is_draft then notes.add("a change to %s was refused: " .. why, entry.target) end
  return native.answer("refused")
end

local function top_of(entry)
  local directory = path.parent(entry.source)
  if entry.in_module then
    local given =
      config.get(config.parse(read(directory .. "/config") or "") or {}, "core.worktree")
    return given and plan.follow(directory, given)
  end
  return entry.guard.worktrees[entry.worktree or ""]
end

local function commit_config(proposed, entry)
  local real = entry.type and read(entry.source) or ""
  local seen = not plan.serves_reads and plan.masked[entry.source] or settings.mask(real)
  local may_work_in = plan.work_tree_judge(path.parent(entry.source))
  local text, key = settings.merge(real, seen, proposed, may_work_in)
  if not text then
    local message = "a change to %s in %s was refused, because the host's git would obey it; "
      .. "use `git -c` or `git config --global`"
    if key then return notes.add(message, key, entry.target) end
    return notes.add("a change to %s was refused: it is not a valid configuration", entry.target)
  end
  -- Replacing the file would drop the mount that hides its credentials.
  return (entry.covered and native.overwrite or native.replace)(entry.source, text)
end

local function commit_index(proposed, entry, modified)
  local parsed = index.parse(proposed)
  if not (parsed and index.stays_in_tree(parsed)) then
    return notes.add("a change to %s was refused: it is not a valid index", entry.target)
  end
  local top = entry.source:find("/index$") and top_of(entry) or nil
  local bytes, changed = held.restore(parsed, entry.source, top)
  if bytes then return native.replace(entry.source, bytes, modified) end
  local message = "git's index was left as it was, because the command would change %s, "
    .. "which is denied or outside the workspace"
  return notes.add(message, assert(changed))
end

local COMMITS = { config = commit_config, index = commit_index }

local function is_free(entry) return entry.role == "data" or entry.role == "steps" end

local handlers = {}

function handlers.read(entry)
  local bytes, modified
  local top = entry.type == "file" and top_of(entry)
  if entry.role == "config" and entry.covered then
    bytes = settings.mask(read(entry.source) or "")
  elseif entry.role == "index" and top then
    bytes, modified = held.view(entry.source, top)
  elseif entry.rest == "info/exclude" and entry.type == "file" then
    bytes = read(entry.source) or ""
    for _, own in pairs(entry.guard.worktrees) do
      bytes = bytes .. held.ignored(own)
    end
  end
  if bytes then return native.serve(bytes, modified) end
  return native.pass()
end

function handlers.open(entry)
  if is_free(entry) then return native.perform(entry.source) end
  if not entry.type and entry.rest:find("^worktrees/[^/]+/config%.worktree$") then
    -- `git worktree add` copies that of the work tree in which it runs.
    local own = entry.guard.worktrees[""] and "" or "/worktrees/" .. next(entry.guard.worktrees)
    native.replace(entry.source, read(entry.guard.source .. own .. "/config.worktree") or "")
    return native.serve("")
  end
  if entry.role ~= "commondir" or not entry.source:find("/worktrees/[^/]+/commondir$") then
    return refuse(entry)
  end
  native.replace(entry.source, "../..\n") -- all that git ever writes there
  return native.serve("")
end

function handlers.tmpfile() return native.answer("unsupported") end

function handlers.access(entry)
  if entry.role or entry.in_module then return native.perform(entry.source) end
  return native.pass()
end

function handlers.mkdir(entry)
  if not (is_free(entry) or entry.role == "folder" or entry.in_module) then return refuse(entry) end
  if native.perform(entry.source) and entry.rest:find("^worktrees/[^/]+$") then
    added[entry.source] = true
  end
end

local PACK_PARTS = { pack = true, idx = true, rev = true, promisor = true, mtimes = true }
local NEVER_REMOVED = { HEAD = true, index = true, ["packed-refs"] = true }
NEVER_REMOVED.gitdir, NEVER_REMOVED.commondir = true, true

local function is_object(rest)
  local name = rest:match("^objects/(.*)") or rest:match("^modules/.*/objects/(.*)") or ""
  return name:find("^%x%x/%x+$") or PACK_PARTS[name:match("^pack/pack%-%x+%.(%l+)$")]
end

---Whether git itself would not remove it now. It locks a reference to delete that or its log.
local function is_needed(entry)
  local name, inner = entry.rest:match("^worktrees/([^/]+)/(.*)")
  if name then return entry.guard.worktrees[name] and NEVER_REMOVED[inner] end
  local reference = not entry.rest:find("%.lock$") and entry.rest:gsub("^logs/", "")
  local is_locked_to_go = reference == "shallow" or reference and reference:find("^refs/")
  if not is_locked_to_go then return NEVER_REMOVED[reference] end
  local file = entry.guard.source .. "/" .. reference
  return native.stat(file) == "file" and not native.stat(file .. ".lock")
end

function handlers.unlink(entry)
  -- No undo covers a git directory outside the workspace, so `rm -rf` must not be able to end it.
  if not plan.is_shared(entry.guard.source) then
    if is_object(entry.rest) then return native.answer("done") end -- or `git gc` would complain
    if is_needed(entry) then
      notes.add("%s is outside the workspace; change it with git", entry.guard.targets[1])
      return native.answer("refused")
    end
  end
  local may = is_free(entry) or entry.role == "index" or entry.is_deep or entry.guard.is_nested
  if may then return native.perform(entry.source) end
  return refuse(entry)
end

function handlers.rmdir(entry)
  if entry.rest == "refs" and not plan.is_shared(entry.guard.source) then return refuse(entry) end
  if native.perform(entry.source) then added[entry.source] = nil end
end

function handlers.chmod(entry)
  if entry.role or entry.in_module and entry.type == "directory" then
    return native.perform(entry.source)
  end
  return refuse(entry)
end
handlers.touch = handlers.chmod

-- The host's git would write through a link. This one is how `git init` tests for them.
function handlers.symlink(entry, _, call)
  local is_probe = call.text == "testing" and entry.source:find("/t%w%w%w%w%w%w$")
  if is_probe and is_free(entry) then return native.perform(entry.source) end
  return refuse(entry)
end

function handlers.link(entry, second)
  if not (is_free(entry) and entry.type == "file") then return refuse(entry) end
  if not is_free(second) then return refuse(second) end
  return native.perform(entry.source, second.source)
end

function handlers.rename(entry, second)
  if entry.type == "directory" then return native.answer("apart") end -- so `mv` copies its files
  local commit = COMMITS[second.role]
  if not (commit and is_free(entry) and entry.type == "file") then
    return handlers.link(entry, second)
  end
  local proposed, _, _, modified = read(entry.source, index.MAX_SIZE), native.stat(entry.source)
  local is_done = proposed and commit(proposed, second, modified) and native.remove(entry.source)
  return native.answer(is_done and "done" or "refused")
end

-- A nested repository and the directories above it are mount points, which no command can remove.
local function remove_mount_point(location)
  for _, candidate in ipairs(plan.guards) do
    for _, target in ipairs(candidate.is_nested and candidate.targets or {}) do
      local rest = path.below(location.path, target)
      local source = rest and candidate.source:sub(1, #candidate.source - #rest)
      if source and plan.is_shared(path.parent(source)) then
        if native.perform(source) and rest == "" then sweep.forget(source) end
        return
      end
    end
  end
  return native.pass()
end

local HALVES = { objects = "/refs", refs = "/objects" }

-- Git takes any directory with these for a repository, and the data beside them for its hooks.
local function completes_repository(entry)
  local name = entry.rest:match("/([^/]*)$")
  if entry.role ~= "data" or entry.in_module or not name then return false end
  local other = HALVES[name:lower()]
  return name:lower() == "commondir" or other and native.stat(path.parent(entry.source) .. other)
end

local NEEDS_ENTRY = { unlink = true, rmdir = true, rename = true, link = true, chmod = true }
NEEDS_ENTRY.touch, NEEDS_ENTRY.access = true, true

---@param call sandbox.supervisor.Call
function guard.answer(call)
  local operation, location = call.operation, call[1]
  if operation == "mkdir" and location.type then return native.answer("exists") end
  if NEEDS_ENTRY[operation] and not location.type then return native.answer("missing") end
  if plan.is_among(plan.generated, path.parent(location.path)) then
    if operation == "open" then return native.serve("") end
    if operation == "unlink" or operation == "chmod" then return native.answer("done") end
  end
  local entry, second = find(location), call[2] and find(call[2])
  if not entry and operation == "rmdir" and location.covered then
    return remove_mount_point(location)
  elseif not entry or call[2] and not second then
    return native.pass()
  end
  for _, written in ipairs(operation == "read" and {} or { entry, second }) do
    local is_barred = not written.type and completes_repository(written)
    if is_barred or is_foreign(written) or plan.is_among(plan.sealed, written.source) then
      written.role = nil
      if operation == "access" then return native.pass() end
      return refuse(written)
    end
    if written.role == "steps" then sweep.follow_steps(written.source) end
  end
  handlers[operation](entry, second, call)
  local made = second or entry
  if not made.type and made.rest:find("/") then sweep.check_completed(made.source) end
end

return guard
