-- Internal: the path rules that keep a sandbox from every place where the host's git finds a
-- program or a credential, and the plan by which the supervisor lets git work in spite of them.
local config = require "sandbox.services.git.config"
local core = require "sandbox.core"
local files = require "sandbox.drivers.local.git.files"
local layout = require "sandbox.drivers.local.git.layout"
local path = require "sandbox.base.path"
local scheduler = require "sandbox.base.runtime.scheduler"
local settings = require "sandbox.services.git.settings"
local showing = require("sandbox.drivers.local.bubblewrap.places").showing
local tables = require "sandbox.base.tables"

---@class sandbox.git.Planner
---@field rules sandbox.Rules
---@field plan sandbox.git.Plan
---@field cwd string
---@field named string[] The host paths in which git would find a program.
---@field parsed table<string, sandbox.git.Setting[]> By file.
local Planner = {}
Planner.__index = Planner

local MAX_REPOSITORIES, MAX_MODULE_DEPTH, MAX_HOOK = 200, 16, 64 << 10
local RESERVE = { reserve = true, input = true }
local SCRIPTS = tables.set "sh bash py rb js mjs pl lua"

-- The hook that one of these tools installs runs whatever a file of the project's says.
local MANAGERS = {
  ["pre-commit-config"] = { "/.pre-commit-config.yaml" },
  lefthook = { "/lefthook.yml", "/lefthook.yaml", "/.lefthook.yml", "/lefthook-local.yml" },
}

local function is_share(mount)
  return mount.kind == "write" and not (mount.own or mount.staged or mount.fetched or mount.tool)
end

---Each mount that shows a host path, and the path inside.
local function showings(mounts, source)
  local found = {}
  for _, mount in ipairs(core.above(mounts, "source", source)) do
    local rest = not mount.empty and path.below(mount.source, source)
    local target = rest and path.join(mount.target, rest)
    if target and showing(mounts, target) == mount then found[target] = mount end
  end
  return found
end

function Planner:is_exempt(source)
  for _, exempt in ipairs(self.plan.exempt) do
    if path.below(exempt, source) then return true end
  end
  return false
end

---With staged writes such changes are not refused, but `apply` leaves them out.
function Planner:protect(source)
  table.insert(self.named, source)
  self.named[#self.named + 1] = core.realpath(source)
  if not self.plan.shares[1] or self:is_exempt(source) then return end
  self.rules:protect(source, "read", RESERVE)
  table.insert(self.plan.sealed, core.realpath(source) or source)
end

function Planner:read(file)
  if self.parsed[file] then return self.parsed[file] end
  self.rules:depend(file)
  local text, real = files.read(file) or "", core.realpath(file)
  local is_shown = real and not self:is_exempt(real) and next(showings(self.rules.mounts, real))
  local masked = is_shown and settings.mask(text) or text
  if real and masked ~= text then
    self.rules:substitute(file, masked)
    self.plan.masked[real] = masked
  end
  self.parsed[file] = config.parse(text) or {}
  return self.parsed[file]
end

---Submodules and work trees that are not checked out have configuration too.
function Planner:read_all_in(directory, depth)
  local is_git = core.stat(directory .. "/HEAD")
  if is_git then
    self:read(directory .. "/config")
    self:read(directory .. "/config.worktree")
  end
  for _, folder in ipairs(is_git and { "/modules", "/worktrees" } or { "" }) do
    self.rules:depend(directory .. folder, true)
    for _, name in ipairs(depth < MAX_MODULE_DEPTH and core.list(directory .. folder) or {}) do
      local inner = directory .. folder .. "/" .. name
      if not core.readlink(inner) then self:read_all_in(inner, depth + 1) end
    end
  end
end

function Planner:protect_hooks(directory, top)
  self.rules:depend(directory, true)
  for _, name in ipairs(core.list(directory) or {}) do
    local hook = not name:find("%.sample$") and directory .. "/" .. name
    if hook and core.readlink(hook) then self:protect(hook) end
    local text = hook and files.read(hook, MAX_HOOK) or ""
    for word, inputs in pairs(MANAGERS) do
      for _, input in ipairs(text:find(word, 1, true) and inputs or {}) do
        self:protect(top .. input)
      end
    end
  end
end

function Planner:protect_hooks_path(directory, top)
  self:protect(directory)
  self:protect_hooks(directory, top)
  if not directory:find("/%.husky/_$") then return end
  -- Husky's stubs run the scripts above them, and it writes them anew at every `npm install`.
  self:protect(path.parent(directory))
  for target in pairs(showings(self.rules.mounts, directory)) do
    table.insert(self.plan.generated, target)
  end
end

---The scripts that a filter, a driver, an alias or the like runs.
function Planner:protect_scripts(setting, top)
  if setting.name:find("file$") or setting.name == "template" then return end
  for word in tostring(setting.value):gmatch("[^%s'\"!;&|<>()=]+") do
    local file = files.expand(top, word)
    local status = file and core.stat(file)
    local is_script = status and (status.mode & 73 ~= 0 or SCRIPTS[word:match("%.(%w+)$")])
    -- One that another branch has, say, is run as soon as it is there. An alias waits to be typed.
    local is_awaited = not status
      and setting.section ~= "alias"
      and (word:find("^%./") or word:find("^[%w_.-]+/") and SCRIPTS[word:match("%.(%w+)$")])
    if file and is_awaited or is_script and not assert(status).is_dir then self:protect(file) end
  end
end

local function anywhere() return true end

---@param hooks_paths? string[] Gains each `core.hooksPath`, as it is written.
function Planner:protect_programs(file, found, hooks_paths)
  files.walk(file, function(inner)
    if inner ~= file then self:protect(inner) end
    for _, setting in ipairs(self:read(inner)) do
      local key, named = config.key(setting), files.expand(found.top, setting.value)
      if hooks_paths and key == "core.hookspath" then table.insert(hooks_paths, setting.value) end
      if named and key == "core.hookspath" then
        self:protect_hooks_path(named, found.top)
      elseif named and key == "init.templatedir" then
        self:protect(named)
      elseif not settings.is_harmless(setting, anywhere) then
        self:protect_scripts(setting, found.top)
      end
    end
    return self:read(inner)
  end)
end

---@return sandbox.git.Guard?
function Planner:guard(source)
  for _, guard in ipairs(self.plan.guards) do
    if path.below(guard.source, source) then return guard end
  end
  local guard = { source = source, targets = {}, worktrees = {}, is_nested = true }
  for target, mount in pairs(showings(self.rules.mounts, source)) do
    if
      (is_share(mount) or mount.git) and not self.rules:covers(mount.git and self.cwd or target)
    then
      table.insert(guard.targets, target)
    end
    if mount.git or mount.source == path.parent(source) then guard.is_nested = false end
  end
  if not guard.targets[1] then return nil end
  table.insert(self.plan.guards, guard)
  return guard
end

function Planner:add(found)
  self:read_all_in(found.common, 0)
  if self:is_exempt(found.common) then return end
  local guard = self:guard(found.common)
  if guard and guard.source == found.common then guard.worktrees[found.name] = found.top end
  -- A submodule's `.git` file is left to the sweep, since git moves and removes it.
  for _, share in ipairs(self.plan.shares) do
    if share.source == found.top and found.own ~= found.top .. "/.git" then
      self.rules:protect(found.top .. "/.git", "read")
    end
  end
  self:protect_hooks(found.common .. "/hooks", found.top)
  if core.readlink(found.common .. "/hooks") then self:protect(found.common .. "/hooks") end
  local sources = { found.common .. "/config", found.own .. "/config.worktree" }
  for _, file in ipairs(sources) do
    if core.readlink(file) then self:protect(file) end
  end
  for _, file in ipairs(tables.append(sources, files.of_user())) do
    self:protect_programs(file, found)
  end
end

---The directories with a `.git`: those that the supervisor knows or, before it runs, the tops.
local function roots_of(box)
  local roots = tables.copy(box.git.roots or {})
  for _, mount in ipairs(box.config.mounts or {}) do
    local is_watched = box.git.roots and mount.writable
    if mount.source and not is_watched and core.stat(mount.source .. "/.git") then
      roots[mount.source] = true
    end
  end
  if box.git.around and (box.config.writes or not box.git.roots) then
    roots[box.git.around.top] = true
  end
  return roots
end

---Runs after all other rules, since a git directory that they cover stays shut.
---@param rules sandbox.Rules
---@param box sandbox.LocalDriver
return function(rules, box)
  local plan = { shares = {}, exempt = {}, guards = {}, sealed = {}, generated = {}, masked = {} }
  local self = setmetatable({ rules = rules, plan = plan, parsed = {}, cwd = box.cwd }, Planner)
  self.named = {}
  for _, mount in ipairs(rules.mounts) do
    local status = is_share(mount) and core.stat(mount.source)
    local is_gits = mount.source:find("/%.git%f[/\0]") and mount.target ~= box.cwd
    if status and (is_gits or not status.is_dir) then
      table.insert(plan.exempt, mount.source) -- a mount of its own is how an operator allows it
    elseif status and (box.config.workspace or mount.target ~= box.cwd) then
      table.insert(plan.shares, { source = mount.source, target = mount.target })
    end
  end
  plan.roots, plan.hidden = roots_of(box), rules:hidden()

  local tops = {}
  for top in pairs(plan.roots) do
    tops[#tops + 1] = top
  end
  table.sort(tops, function(a, b) return #a < #b or #a == #b and a < b end)
  for i = 1, math.min(#tops, MAX_REPOSITORIES) do
    scheduler.breathe()
    rules:depend(path.join(tops[i], "/.git"))
    local found = layout.at(tops[i])
    if found then self:add(found) end
  end
  plan.user_hooks = {}
  for _, file in ipairs(files.of_user()) do
    scheduler.breathe()
    self:protect(file)
    self:protect_programs(file, { top = tops[1] or box.workspace }, plan.user_hooks)
  end
  for _, guard in ipairs(plan.guards) do
    rules:protect(guard.source, "read")
  end
  box.git.plan, box.git.guards, box.git.withheld = plan, plan.guards, self.named
end
