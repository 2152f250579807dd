-- Internal: passes text through the middleware's filters, and makes it valid UTF-8.
local core = require "sandbox.core"
local errors = require "sandbox.errors"
local join = require "sandbox.base.runtime.join"
local json = require "sandbox.json"
local scheduler = require "sandbox.base.runtime.scheduler"
local values = require "sandbox.agent.values"

---@class sandbox.agent.Filter
---@field factory? fun(): sandbox.ChunkFilter All the filters as one; nil if there is none.
local Filter = {}
Filter.__index = Filter

local WHOLE, SLICE = 1 << 20, 64 << 10
local WITHHELD = "[withheld by a policy]"

-- What a filter raised may quote the very text that it was meant to hide, so it is dropped.
local function broken() return errors.new("blocked", "a filter failed, so the text is withheld") end

local function feed(stage, chunk, cut)
  local ok, passed, err = pcall(stage, chunk, cut)
  if not ok or (passed ~= nil and type(passed) ~= "string") then return nil, broken() end
  if passed or err == nil then return passed or "" end
  return nil, errors.new("blocked", tostring(type(err) == "table" and err.message or err))
end

local function compose(factories, context)
  local stages, failure = {}, nil
  for i, factory in ipairs(factories) do
    local ok, stage = pcall(factory, context)
    stages[i] = ok and stage
  end
  return function(chunk, cut)
    local last, passed = chunk == nil, chunk or ""
    for i = 1, #stages do
      local stage = stages[i]
      if passed ~= "" and not failure then
        passed, failure = feed(stage, passed)
      end
      if last and not failure then
        local rest
        rest, failure = feed(stage, nil, cut)
        passed = rest and passed .. rest
      end
      if failure then return nil, failure end
    end
    return passed
  end
end

---Delivers bytes as valid text, and holds back a character whose end is still to come.
---@param deliver fun(text: string)
---@return fun(bytes: string, is_last: boolean)
local function by_characters(deliver)
  local held = ""
  return function(bytes, is_last)
    bytes = held .. bytes
    local whole = is_last and #bytes or core.whole_prefix(bytes)
    held = bytes:sub(whole + 1)
    if whole > 0 then deliver(core.repair(held == "" and bytes or bytes:sub(1, whole))) end
  end
end

---@param factories (fun(context: sandbox.Context): sandbox.ChunkFilter)[]
---@param context sandbox.Context
---@return sandbox.agent.Filter
function Filter.new(factories, context)
  local factory = factories[1] and function() return compose(factories, context) end
  return setmetatable({ factory = factory }, Filter)
end

---@param text string
---@return string?, sandbox.Error? blocked
function Filter:text(text)
  if not self.factory or text == "" then return core.repair(text) end
  local pass = self.factory()
  if #text <= WHOLE then
    local body, err = pass(text)
    local rest, late = pass(nil)
    if not rest then
      return nil, (err or late) --[[@as sandbox.Error]]
    end
    return core.repair(rest == "" and body or join { body, rest })
  end
  local pieces = {}
  local add = by_characters(function(piece) pieces[#pieces + 1] = piece end)
  for at = 1, #text + SLICE, SLICE do
    local piece, err = pass(at <= #text and text:sub(at, at + SLICE - 1) or nil)
    if not piece then
      return nil, err --[[@as sandbox.Error]]
    end
    add(piece, at > #text)
    scheduler.breathe()
  end
  return join(pieces)
end

---As `text`, with a notice in place of what is blocked.
---@param text string
---@return string
function Filter:shown(text) return self:text(text) or WITHHELD end

local function is_plain(value)
  if type(value) == "number" then return math.abs(value) < math.huge end
  return value == nil or value == json.null or type(value) == "boolean"
end

---A copy that JSON can hold, with every name, string and number filtered.
---@param value any
---@return any copy, boolean changed
function Filter:value(value)
  local changed = false
  local copy = values.copy(value, function(item)
    if is_plain(item) and not (self.factory and type(item) == "number") then return item end
    local given = tostring(item)
    local shown = self:shown(given)
    if shown == given and (type(item) == "string" or is_plain(item)) then return item end
    changed = true
    return shown
  end)
  return copy, changed
end

---Takes chunks, then nil, and delivers them filtered and cut between characters.
---@param deliver fun(text: string)
---@return fun(chunk: string?)
function Filter:stream(deliver)
  local pass, add = self.factory and self.factory(), by_characters(deliver)
  return function(chunk)
    local passed = chunk or ""
    if pass then passed = pass(chunk) or "" end
    add(passed, not chunk)
  end
end

return Filter
