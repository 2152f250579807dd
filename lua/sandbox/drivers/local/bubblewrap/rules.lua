-- Internal: works out which parts of what a sandbox is shown must be hidden or protected just now.
-- Rules are given by name, so the result also says which names it depends on. renewal.lua keeps it
-- in force.
local core = require "sandbox.core"
local errors = require "sandbox.errors"
local homes = require "sandbox.drivers.local.bubblewrap.homes"
local host_paths = require "sandbox.services.host.paths"
local links = require "sandbox.services.host.links"
local loader = require "sandbox.base.loader"
local path = require "sandbox.base.path"
local place_list = require "sandbox.drivers.local.bubblewrap.places"
local scheduler = require "sandbox.base.runtime.scheduler"
local tables = require "sandbox.base.tables"

---@class sandbox.PathRule: sandbox.Place
---@field text? string What a hidden file shows in its place.
---@field urgent? boolean It is renewed even while a command runs.
---@field free_below? string A host directory. No rename below it can take the path out of the rule.

---@class sandbox.Rules
---@field mounts sandbox.Place[] All that is shown.
---@field depends string[] Host paths, for `core.stamp`.
---@field stamp? integer What they had before they were looked at.
---@field reserved sandbox.Reserved[]
---@field credentials { [1]: string, [2]: string?, is_new: boolean }[] Those among the tools, with
---what to show instead. The mounts of this plan leave out all that are not new.
---@field anchors table<sandbox.Place, true> The mounts in which `paths` or a home has names.
---@field globs sandbox.core.Glob[] Those of `paths`, over paths inside.
---@field patterns string[] Their texts.
---@field searches table<string, sandbox.RuleSearch> What the matches of globs depend on.
---@field private laid sandbox.PathRule[]
---@field private known table<string, true> `depends`, as a set.
local Rules = {}
Rules.__index = Rules

---A protected name in a writable place, which the sandbox must not be the one to create.
---@class sandbox.Reserved: sandbox.Place
---@field mount sandbox.Place
---@field exists boolean
---@field input boolean The host would act on what it holds.

---Places, parents first. The keeper lays those that are `nested`, and bubblewrap the others.
---@class sandbox.Plan
---@field [integer] sandbox.PathRule
---@field rules sandbox.Rules

local showing = place_list.showing

local STRICTNESS = { write = 1, read = 2, hide = 3 }

---Has the rules worked out again once this name appears, goes or, being a file, changes. Call it
---before looking at the file.
---@param host_path string
---@param with_entries? boolean Or when the entries of this directory change.
function Rules:depend(host_path, with_entries)
  host_path = with_entries and host_path .. "/" or host_path
  if self.known[host_path] then return end
  self.known[host_path] = true
  table.insert(self.depends, host_path)
  local stamp = core.stamp { host_path }
  self.stamp = stamp and self.stamp and self.stamp + stamp
end

---Each place at which the mounts show a host path less strictly than `kind`.
---@param source string A real path.
---@param kind "read"|"hide"
---@return table[]
function Rules:showings(source, kind)
  local found = {}
  for _, mount in ipairs(core.above(self.mounts, "source", source)) do
    local is_looser = not mount.empty and STRICTNESS[kind] > STRICTNESS[mount.kind]
    local rest = is_looser and path.below(mount.source, source)
    local target = rest and path.join(mount.target, rest)
    if target and showing(self.mounts, target) == mount then
      table.insert(found, { source = source, target = target, kind = kind, mount = mount })
    end
  end
  return found
end

---Restricts a real host path that exists. The caller sees to it that a change is noticed.
---@param source string
---@param kind "read"|"hide"
---@param more? table Other fields of the rule.
function Rules:restrict(source, kind, more)
  for _, rule in ipairs(self:showings(source, kind)) do
    rule.nested = rule.target ~= rule.mount.target
    table.insert(self.laid, tables.assign(rule, more))
  end
end

---Restricts all that is mounted at or below a path inside.
---@param target string
---@param kind "read"|"hide"
function Rules:cover(target, kind)
  for _, mount in ipairs(self.mounts) do
    if path.below(target, mount.target) then
      table.insert(self.laid, tables.merge(mount, { kind = kind }))
    end
  end
end

---A command can close a directory and open it again, so what cannot be seen counts as there.
local function may_exist(real)
  local status, err = core.stat(real)
  return status ~= nil or err ~= nil and err.code == "permission_denied"
end

---Hides or protects what a host path leads to, now and whenever it exists. The links on the way
---are held in place.
---@param given string Absolute.
---@param kind "read"|"hide"
---@param how? { text: string?, reserve: boolean?, input: boolean? } As in the classes above.
function Rules:protect(given, kind, how)
  how = how or {}
  local function visit(real)
    local is_link = core.readlink(real) ~= nil
    local shown = self:showings(real, is_link and "read" or kind)
    if not shown[1] then return false end
    self:depend(given)
    self:depend(real)
    local exists = is_link or may_exist(real)
    if is_link then
      self:restrict(real, "read")
    elseif exists then
      self:restrict(real, kind, { text = how.text, urgent = how.reserve })
    end
    for _, place in ipairs(how.reserve and not is_link and shown or {}) do
      place.exists, place.input, self.anchors[place.mount] = exists, how.input, true
      if place.mount.kind == "write" then table.insert(self.reserved, place) end
    end
    return false
  end
  links.touches(given, visit)
end

---Shows a host file as a read-only one that holds `text`, which ends at any NUL.
---@param given string
---@param text string
function Rules:substitute(given, text)
  local how = { text = text:match("^[^\0]*") }
  self:protect(given, "hide", how)
end

---Whether a rule so far applies to a path inside.
---@param target string
---@return boolean
function Rules:covers(target) return core.above(self.laid, "target", target)[1] ~= nil end

---@return string[] host_paths That the rules so far hide.
function Rules:hidden()
  local found = {}
  for _, rule in ipairs(self.laid) do
    found[#found + 1] = rule.kind == "hide" and rule.source or nil
  end
  return found
end

---@private
function Rules:protect_ourselves(box)
  self:protect(box.state, "hide")
  for _, state in ipairs(host_paths.default_state()) do
    self:protect(state, "hide")
  end
  -- The host loads these on first use, and runs the keeper for each new sandbox.
  self:protect(core.directory, "read")
  if loader.root then
    self:protect(loader.root .. "/sandbox", "read")
    self:protect(loader.root .. "/sandbox.lua", "read")
  end
  if loader.bridge then self:protect(loader.bridge, "read") end
end

---With staged writes, no other mount may be a way to write the real workspace.
---@private
function Rules:protect_staged(box)
  for _, mount in ipairs(box.config.mounts or {}) do
    if mount.writable and mount.source and path.below(box.workspace, mount.source) then
      local message = "cannot mount %s writable: it is in the workspace, whose writes are staged"
      return errors.new("invalid_argument", message, mount.source)
    end
  end
  for _, rule in ipairs(self:showings(box.workspace, "read")) do
    rule.nested = rule.target ~= rule.mount.target
    if rule.target ~= box.cwd then table.insert(self.laid, rule) end
  end
end

---A mount point cannot be renamed, but its parent can, and a new one be put in its stead. So every
---writable directory above a restricted path becomes a mount point too.
---@private
function Rules:pin_parents(rule, by_target)
  local target = path.parent(rule.target)
  while rule.nested and not by_target[target] do
    local mount, rest = showing(self.mounts, target)
    if not (mount and mount.kind == "write") then return end
    if mount.staged then return end -- overlayfs renames no directory of the workspace
    local source = path.join(mount.source, rest)
    if (rule.free_below and path.below(rule.free_below, source) or "") == "" then
      self:depend(source)
      by_target[target] = { source = source, target = target, kind = "write", nested = true }
    end
    target = path.parent(target)
  end
end

---The strictest rule above a target.
local function inherited(ruled, target)
  local kind = "write"
  while target ~= "/" and kind ~= "hide" do
    target = path.parent(target)
    kind = ruled[target] and ruled[target].kind or kind
  end
  return kind
end

local function rank(place) return STRICTNESS[place.kind] - (place.text and 0.5 or 0) end

---One place for each target, parents first, and each at least as strict as the rules above it.
---@private
function Rules:merge(box)
  local by_target, ruled, places = {}, {}, {}
  for _, mount in ipairs(self.mounts) do
    by_target[mount.target] = mount
  end
  self:pin_parents({ target = box.cwd, nested = true }, by_target)
  for _, rule in ipairs(self.laid) do
    self:pin_parents(rule, by_target)
    scheduler.breathe()
  end
  for _, rule in ipairs(self.laid) do
    local present = by_target[rule.target]
    if not present or rank(rule) > rank(present) then by_target[rule.target] = rule end
    ruled[rule.target] = by_target[rule.target]
  end
  for target, place in pairs(by_target) do
    local above = self.laid[1] and inherited(ruled, target) or "write"
    if above ~= "hide" then
      table.insert(places, tables.merge(place, { kind = place.kind == "write" and above or nil }))
    end
    scheduler.breathe()
  end
  table.sort(places, function(a, b) return #a.target < #b.target end)
  return places
end

---Whether nothing that the rules depend on has changed. It never yields.
---@return boolean
function Rules:are_current()
  for _, search in pairs(self.searches) do
    if not search.watcher:is_at(search.mark) then return false end
  end
  return self.stamp ~= nil and core.stamp(self.depends) == self.stamp
end

function Rules:close()
  for _, search in pairs(self.searches) do
    search.watcher:close()
  end
end

---@param box sandbox.LocalDriver
---@param mounts sandbox.Place[] All that is shown.
---@param earlier? sandbox.Rules Those that these replace.
---@return sandbox.Plan?, sandbox.Error?
function Rules.apply(box, mounts, earlier)
  local self =
    setmetatable({ mounts = mounts, stamp = 0, anchors = {}, known = {}, laid = {} }, Rules)
  self.depends, self.reserved, self.globs, self.patterns, self.searches = {}, {}, {}, {}, {}
  self.credentials = {}
  local given = box.config.paths and require "sandbox.drivers.local.bubblewrap.paths"
  local err = given and given.protect(self, box, earlier)
    or box.config.writes and self:protect_staged(box)
  if err then return nil, err end
  for _, mount in ipairs(mounts) do
    if mount.kind == "hide" then self:depend(mount.source) end
  end
  self:protect_ourselves(box)
  homes.protect(self, box)
  if box.tools then box.tools:protect(self) end
  if box.git then require "sandbox.drivers.local.bubblewrap.protect_git"(self, box) end
  for mount in pairs(earlier and earlier.anchors or {}) do
    self.anchors[mount] = true
  end
  for mount in pairs(self.anchors) do
    self:depend(mount.source)
  end
  local places = self:merge(box)
  local refusal = given and given.check_links(box, mounts, places)
  if refusal then return nil, refusal end
  self.laid, self.known = {}, {}
  places.rules = self
  return places
end

return Rules
