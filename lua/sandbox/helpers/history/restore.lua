-- Internal: carries out a plan in the workspace. It replaces or removes only what the history has a
-- copy of, and it can be done again from the start after a kill.
local files = require "sandbox.helpers.stage.files"
local ignored = require "sandbox.helpers.history.ignored"
local stage = require "sandbox.stage"
local tables = require "sandbox.base.tables"
local version = require "sandbox.helpers.history.version"

local DRAFT, COPY, OWNER = ".sandbox-undo", ".before-undo", files.PRIVATE
local USUAL_MODE, READABLE, MAX_NAME = tonumber("755", 8), tonumber("400", 8), 200

---@class sandbox.history.Restore
---@field touched table<string, true>
---@field copies table<string, string> Where a version went that could not have its own path.
---@field failures table<string, sandbox.Error>
---@field survey sandbox.history.Survey
---@field log sandbox.history.Log
---@field root sandbox.stage.Root
---@field places table<string, string> Of the directories that are ready to be written in.
---@field modes table<string, string> The versions that directories get at the end.
local Restore = {}
Restore.__index = Restore

---@return string|false
function Restore:present(path)
  return self.survey:version(path, stage.look(self.root, path)) or false
end

---A name beside `path` that is free, or that has that version from an earlier attempt.
function Restore:beside(path, suffix, text)
  local stem, count = files.join(files.parent(path), path:match("[^/]*$"):sub(1, MAX_NAME)), 1
  local name = stem .. suffix
  while stage.look(self.root, name) and self:present(name) ~= text do
    count = count + 1
    name = ("%s.%d%s"):format(stem, count, suffix)
  end
  return name
end

---Lets the owner write in a directory and in those above it, until the end.
---@param creates? boolean
---@return string? path Another, if a file or a link has the directory's name.
function Restore:enter(directory, creates)
  if self.places[directory] then return self.places[directory] end
  local parent = directory ~= "" and self:enter(files.parent(directory), creates) or ""
  local path = files.join(parent, directory:match("[^/]*$"))
  local status = stage.look(self.root, path)
  if not (status and status.type == "directory") then
    if not creates then return nil end
    if status then path = self:beside(path, COPY) end
    stage.mkdir(self.root, path, self.modes[directory] and OWNER or USUAL_MODE)
    self.touched[path], self.copies[directory] = true, status and path
  elseif status.mode & OWNER ~= OWNER then
    self.modes[directory] = self.modes[directory] or self.log.manifest[path] or version.of(status)
    pcall(stage.dress, self.root, path, status.mode | OWNER, status.uid, status.gid)
  end
  self.places[directory] = path
  pcall(stage.remove, self.root, files.join(path, DRAFT))
  return path
end

function Restore:remove(path)
  if not self:enter(files.parent(path)) then return end
  local expected = self.log.manifest[path]
  if version.type(expected) == "directory" then
    if stage.rmdir(self.root, path) then
      self.places[path], self.modes[path] = nil, nil
    end
  elseif version.type(expected) ~= "left_out" and self:present(path) == expected then
    stage.unlink(self.root, path)
  end
  if not stage.look(self.root, path) then self.touched[path] = true end
end

---Whether a file that cannot be read has only lost its mode. It is then left readable.
function Restore:is_only_locked(path, text)
  local status, size = stage.look(self.root, path), version.content(text)
  if not (status and status.type == "file" and status.size == size) then return false end
  local function dress(mode)
    return pcall(stage.dress, self.root, path, mode, status.uid, status.gid)
  end
  if status.mode & READABLE ~= 0 or not dress(status.mode | READABLE) then return false end
  local is_same = stage.sha256(stage.read(self.root, path, size)) == version.parse(text).digest
  if not is_same then dress(status.mode) end
  return is_same
end

---@param suffix? string To write it beside the path, whatever is there.
function Restore:write(path, text, suffix)
  local parent = assert(self:enter(files.parent(path), true))
  local target, draft = files.join(parent, path:match("[^/]*$")), files.join(parent, DRAFT)
  local is_written, failure = pcall(self.log.pack.write, self.log.pack, text, self.root, draft)
  if is_written then
    is_written, failure = pcall(function()
      local present, kind = self:present(target), version.type(self.log.manifest[target])
      local is_kept = present == self.log.manifest[target] and (kind == "file" or kind == "link")
      local is_free = is_kept or present == text or not stage.look(self.root, target)
      if suffix or not (is_free or self:is_only_locked(target, text)) then
        target = self:beside(target, suffix or COPY, text)
        self.copies[path] = self.copies[path] or target
      end
      stage.rename(self.root, draft, self.root, target)
      self.touched[target] = true
    end)
  end
  if is_written then return end
  pcall(stage.remove, self.root, draft)
  error(failure, 0)
end

function Restore:move(path, now_at)
  self:enter(files.parent(now_at))
  if self:enter(files.parent(path), true) ~= files.parent(path) then return end
  if stage.look(self.root, now_at) and not stage.look(self.root, path) then
    stage.rename(self.root, now_at, self.root, path)
  end
  self.touched[path], self.touched[now_at] = true, true
end

function Restore:dress(path, text)
  local parsed, place = version.parse(text), self.places[path]
  if not place then return end
  stage.dress(self.root, place, parsed.mode, parsed.uid, parsed.gid)
  self.touched[place] = true
end

---The history has no times. So what git ignores, which is mostly built from the rest, is made the
---older: a build tool then makes it again, where it might have kept one that was stale.
---@param began integer A time before any file was written.
function Restore:age_outputs(wanted, began)
  local top_of = ignored(self.root)
  local function age(path)
    local status = not path:find("^%.%./") and top_of(path, false) and stage.look(self.root, path)
    if status and status.type == "file" then
      stage.restore(self.root, path, status.mode, began - 1)
    end
  end
  for path, text in pairs(wanted) do
    if text and self.touched[path] and not self.copies[path] and version.type(text) == "file" then
      pcall(age, path)
    end
  end
end

---Calls `step` for each path, a directory before what is in it or after. A failure stops nothing.
function Restore:each(by_path, is_reversed, step)
  local paths = tables.sorted_keys(by_path)
  for i = 1, #paths do
    local path = paths[is_reversed and #paths + 1 - i or i]
    local ok, failure = pcall(step, self, path, by_path[path])
    if not ok and type(failure) ~= "table" then error(failure, 0) end
    self.failures[path] = self.failures[path] or not ok and failure or nil
  end
end

---@param survey sandbox.history.Survey
---@param log sandbox.history.Log Its manifest is what the plan was made for.
---@param plan sandbox.history.Plan
---@return sandbox.history.Restore
return function(survey, log, plan)
  local self = setmetatable({ survey = survey, log = log, root = survey.root }, Restore)
  self.touched, self.copies, self.failures, self.places, self.modes = {}, {}, {}, {}, {}
  local function is_directory(text) return version.type(text) == "directory" end
  for path, text in pairs(plan.wanted) do
    self.modes[path] = is_directory(text) and text or nil
  end
  local began = stage.time()
  self:each(plan.moves, false, self.move)
  self:each(plan.wanted, true, function(_, path, text)
    local old = log.manifest[path]
    if old and (not text or is_directory(text) ~= is_directory(old)) then self:remove(path) end
  end)
  self:each(plan.wanted, false, function(_, path, text)
    if is_directory(text) then return self:enter(path, true) end
    if text then self:write(path, text) end
  end)
  self:each(plan.conflicts, false, function(_, path, earlier)
    for i = #earlier, 1, -1 do
      if earlier[i] then self:write(path, earlier[i], COPY) end
    end
  end)
  self:each(plan.disabled, false, function(_, path, text) self:write(path, text, ".disabled") end)
  self:age_outputs(plan.wanted, began)
  self:each(self.modes, true, self.dress)
  return self
end
