-- Internal: what each name in a git directory is for (gitrepository-layout). The supervisor loads
-- it too.
local path = require "sandbox.base.path"
local tables = require "sandbox.base.tables"

local names = {}

---"data" may hold anything. "config", "index" and "commondir" are vetted as they are written, and
---"steps" once they have been. A "folder" may be made, but not filled.
---@alias sandbox.git.Role "data"|"config"|"index"|"commondir"|"steps"|"folder"

local set = tables.set

local ROLES = {
  branches = "folder",
  commondir = "commondir",
  config = "config",
  ["config.worktree"] = "config",
  hooks = "folder",
  index = "index",
  modules = "folder",
  ["objects/info/alternates"] = false,
  ["objects/info/http-alternates"] = false,
  ["rebase-merge/git-rebase-todo"] = "steps",
  ["rebase-merge/strategy"] = "steps",
  remotes = "folder",
  ["sequencer/opts"] = "steps",
  worktrees = "folder",
}

-- What all work trees of a repository share, and what each has for itself.
local SHARED = set [[objects refs logs info lfs rr-cache reftable lost-found packed-refs
  packed-refs.new shallow description gc.pid gc.log config worktrees]]
local PRIVATE =
  set "rebase-merge rebase-apply sequencer gitdir locked rebased-patches subtree-cache"
local PRIVATE_PATTERNS = { "^[A-Z][A-Z0-9_]*$", "^index%.", "^next%-index%-" }
-- Patches and messages, which git, lint-staged and people keep there for a moment.
local TEXTS = { "%.patch$", "%.diff$", "%.txt$", "%.md$" }
-- The drafts of git, and of sed and vim.
local DRAFTS = { "^shallow_", "^sharedindex_", "^t%w%w%w%w%w%w$", "^sed", "%.sw.$" }

local function matches(name, patterns)
  for _, pattern in ipairs(patterns) do
    if name:find(pattern) then return true end
  end
end

---@return sandbox.git.Role|false|nil role False if it is forbidden, nil if it is unknown.
---@return boolean? is_shared
local function role_in_one(rest)
  local lower, first = rest:lower(), rest:match("^[^/]*") -- a file system may ignore case
  local locked = rest:match("^(.+)%.lock$")
  if locked then return role_in_one(locked) and "data" or nil, true end
  if ROLES[lower] ~= nil then return ROLES[lower], SHARED[first] end
  if lower:find("^hooks/") then return lower:find("^hooks/[^/]*%.sample$") ~= nil and "data" end
  if ROLES[first:lower()] then return nil end
  if lower:find("^sharedindex%.") then return "index" end
  local is_loose = first == rest
    and (path.is_draft(rest) or matches(rest, DRAFTS) or matches(rest, TEXTS))
  if SHARED[first] or is_loose then return "data", true end
  if PRIVATE[first] or matches(first, PRIVATE_PATTERNS) then return "data" end
end

-- A submodule's name may hold slashes, so its directory could start at any of them. The strictest
-- reading counts.
local function role_in_module(rest)
  local found
  for start in rest:gmatch("/()") do
    local role = role_in_one(rest:sub(start))
    if role == false or role and role ~= "data" and role ~= "folder" then return role end
    found = found ~= "data" and role or found
  end
  return found
end

---@class sandbox.git.Name
---@field role? sandbox.git.Role Nil if a sandbox may not write it.
---@field worktree? string The linked work tree that it is private to, or "" for the main one.
---@field in_module? boolean It is a submodule's.
---@field is_deep? boolean It goes when a submodule or a linked work tree is removed.

---@param rest string A path below a repository's own git directory, with no slash at its start.
---@return sandbox.git.Name
function names.describe(rest)
  local worktree, inner = rest:match("^worktrees/([^/]+)/?(.*)")
  inner = inner or rest
  if inner == "" then return { role = "folder", worktree = worktree, is_deep = true } end
  local module = inner:match("^modules/(.+)")
  if module then
    local role = role_in_module(module) or nil
    return { role = role, worktree = worktree or "", in_module = true, is_deep = true }
  end
  local role, is_shared = role_in_one(inner)
  if worktree then
    -- `git gc` expires every work tree's reflog, under its locks.
    is_shared = inner:find("%.lock$") or inner:find("^logs/")
    if role == "config" and inner ~= "config.worktree" then role = nil end
  elseif role == "commondir" then
    role = nil
  end
  local owner = not is_shared and (worktree or "") or nil
  return { role = role or nil, worktree = owner, is_deep = worktree ~= nil }
end

return names
