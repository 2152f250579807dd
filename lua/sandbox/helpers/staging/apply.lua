-- Internal: box:apply, in the helper.
local changes = require "sandbox.helpers.stage.changes"
local checkpoints = require "sandbox.helpers.staging.checkpoints"
local files = require "sandbox.helpers.stage.files"
local journal = require "sandbox.helpers.staging.journal"
local stage = require "sandbox.stage"
local versions = require "sandbox.helpers.stage.versions"
local withheld = require "sandbox.helpers.staging.withheld"

local apply = {}

-- The items at or below the paths, and the new directories that those need.
local function choose(items, paths)
  if not paths then return items end
  local wanted, above, chosen = {}, {}, {}
  for _, path in ipairs(paths) do
    wanted[path] = path
  end
  for _, item in ipairs(items) do
    local path = files.within(wanted, item.path) and item.path
    while path and not above[path] do
      above[path], path = true, files.parent(path)
    end
  end
  for _, path in ipairs(paths) do
    if not above[path] and path ~= "" then
      files.fail("invalid_argument", "no change is staged at %s; see box:diff()", path)
    end
  end
  for _, item in ipairs(items) do
    local needed = above[item.path] and changes.is_directory(item.new)
    if files.within(wanted, item.path) or needed and not item.old then
      chosen[#chosen + 1] = item
    elseif needed then
      files.fail("conflict", "%s is no directory on the host; add it to the paths", item.path)
    end
  end
  return chosen
end

local function refuse(paths)
  if not paths[1] then return end
  local message = "the host has changed %s%s meanwhile, so nothing was applied; "
    .. "apply other paths, or roll back and make the change again"
  files.fail("conflict", message, paths[1], paths[2] and (" and %d more"):format(#paths - 1) or "")
end

local function check_host(store, items)
  local moved, checked = {}, {}
  local named = stage.open(store.workspace)
  if assert(stage.stat(named, "")).inode ~= assert(stage.stat(store.host, "")).inode then
    moved[1] = store.workspace
  end
  stage.close(named)
  for _, item in ipairs(items) do
    local found = versions.counted(stage.stat(store.host, item.path))
    local stays_directory = changes.is_directory(found) and changes.is_directory(item.old)
    if not stays_directory and versions.stamp(found) ~= versions.stamp(item.old) then
      moved[#moved + 1] = item.path
    end
    local parent = files.parent(item.path)
    if not checked[parent] and changes.is_directory(stage.stat(store.host, parent)) then
      stage.check_writable(store.host, parent)
    end
    checked[parent] = true
  end
  refuse(moved)
end

---Has an item read from its copy, which no process in the sandbox can change.
local function read_from(item, host, copy)
  local status = assert(stage.stat(host, copy))
  status.mode = item.new.mode
  status.copy = { root = host, path = copy }
  item.new, item.applied = status, versions.of(host, copy, status, item.path)
end

---Writes the chosen changes to the workspace.
---@param store sandbox.staged.Store
---@param state sandbox.stage.Root The state directory, from `journal.exclusively`.
---@param request table
---@param all sandbox.staged.Item[]
---@param report fun(items: sandbox.staged.Item[], is_applying: true): table
---@return table reply
function apply.run(store, state, request, all, report)
  local chosen, items, conflicts = choose(all, request.paths), {}, {}
  for _, item in ipairs(chosen) do
    items[#items + 1] = not item.withheld and item or nil
    if item.conflict and not item.withheld then conflicts[#conflicts + 1] = item.path end
  end
  refuse(conflicts)
  local reply = report(chosen, true)
  local function check_id()
    local patch = require "sandbox.helpers.stage.patch"
    if request.expect and patch.make(store.host, all, true) ~= request.expect then
      files.fail("conflict", "the changes are no longer those of that diff; take a new one")
    end
  end
  if not items[1] then
    check_id()
    return reply
  end
  check_host(store, items)
  local announce, conclude = checkpoints.before_apply(store, items)
  local function last_check(copies)
    for i, item in ipairs(items) do
      item.applied = not copies[i] and versions.of(store.upper, item.path, item.new) or nil
      if copies[i] then read_from(item, store.host, copies[i]) end
    end
    check_id()
    if withheld(store, items, request.protected) then
      files.fail("conflict", "the sandbox changed git's files during the apply; try again")
    end
    announce()
    check_host(store, items)
    -- If the sandbox was being removed while its files were read, some would seem deleted.
    if not request.confirm() then
      files.fail("closed", "the sandbox was closed; nothing was applied")
    end
  end
  local is_applied, failure = pcall(journal.commit, state, store, request.id, items, last_check)
  pcall(conclude, is_applied) -- an unnamed sandbox may be gone from here on
  if not is_applied then error(failure, 0) end
  for _, item in ipairs(items) do
    store:set(item.path, { seen = item.applied })
  end
  return reply
end

return apply
