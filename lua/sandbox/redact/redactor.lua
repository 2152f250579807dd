-- Internal: a compiled set of rules, and the streams that it filters.
local core = require "sandbox.core"
local errors = require "sandbox.errors"
local options = require "sandbox.options"
local placeholder = require "sandbox.redact.placeholder"
local rules = require "sandbox.redact.rules"
local scanner = require "sandbox.core.scanner"
local scheduler = require "sandbox.runtime.scheduler"

---A replaced part of a stream. `first` and `last` count bytes of the real text.
---@alias sandbox.redact.Match { first: integer, last: integer, shown: string }

---@class sandbox.redact.Redactor
---@field private compiled sandbox.core.scanner.Rules
---@field private meanings sandbox.redact.Meaning[]
---@field private key? string The operator's.
---@field private spare_key string For a stream that comes with none.
local Redactor = {}
Redactor.__index = Redactor

local SLICE = 64 << 10

local REASONS = {
  found = "it holds a value of the kind %s",
  too_long = ("a possible %%s in it runs past %d KiB"):format(scanner.max_hold >> 10),
  too_slow = "the pattern for %s went over its limits on it; make the pattern more specific",
  no_memory = "memory ran out while looking for %s",
}

local function withheld(reason, meaning)
  return errors.new("blocked", "the text is withheld: " .. REASONS[reason], meaning.kind)
end

---Raises on a mistake in the options.
---@param given? sandbox.RedactOptions
---@return sandbox.redact.Redactor
function Redactor.new(given)
  local plan = rules.plan(given)
  local compiled, err = scanner.compile(plan.rules, plan.ranks)
  if not compiled then error("redact: a pattern is malformed: " .. err, 0) end
  for _, meaning in ipairs(plan.meanings) do
    if meaning.strategy == "hash" then
      -- OpenSSL takes milliseconds to start: better now than in the middle of a frame.
      require("sandbox.core.hmac").sha256("", "")
      break
    end
  end
  return setmetatable(
    { compiled = compiled, meanings = plan.meanings, key = plan.key, spare_key = core.random_id() },
    Redactor
  )
end

---@class sandbox.redact.Stream
---@field scan sandbox.core.scanner.Stream
---@field meanings sandbox.redact.Meaning[]
---@field key string
---@field passed integer Bytes of real text so far.
---@field matches? sandbox.redact.Match[]

---@param stream sandbox.redact.Stream
---@return string?, sandbox.Error?
local function pass(stream, chunk, cut)
  local text, spans, culprit = stream.scan:feed(chunk, cut)
  if not text then return nil, withheld(spans, stream.meanings[culprit]) end
  local before = stream.passed
  stream.passed = before + #text
  if not spans then return text end
  local pieces, at = {}, 1
  for i = 1, #spans, 4 do
    local first, last, meaning = spans[i], spans[i + 1], stream.meanings[spans[i + 2]]
    if meaning.strategy == "block" then return nil, withheld("found", meaning) end
    local shown = placeholder.make(meaning, text:sub(first, last), spans[i + 3], stream.key)
    pieces[#pieces + 1] = text:sub(at, first - 1)
    pieces[#pieces + 1], at = shown, last + 1
    if stream.matches then
      table.insert(stream.matches, { first = before + first, last = before + last, shown = shown })
    end
  end
  pieces[#pieces + 1] = text:sub(at)
  return table.concat(pieces)
end

local function pass_slices(stream, chunk)
  local pieces = {}
  for at = 1, #chunk, SLICE do
    local piece, err = pass(stream, chunk:sub(at, at + SLICE - 1))
    if not piece then return nil, err end
    pieces[#pieces + 1] = piece
    scheduler.breathe()
  end
  return table.concat(pieces)
end

---A chunk filter. After a flush it starts on a new stream; after a failure it passes nothing more.
---@param context? { key: string? }
---@param matches? sandbox.redact.Match[] Gets what was replaced.
---@return sandbox.ChunkFilter
function Redactor:filter(context, matches)
  local key = self.key or context and context.key or self.spare_key
  local stream, failure
  return function(chunk, cut)
    if chunk ~= nil then options.argument("a redaction filter", "the chunk", chunk, "string") end
    if failure then return nil, failure end
    stream = stream
      or {
        scan = self.compiled:open(),
        meanings = self.meanings,
        key = key,
        passed = 0,
        matches = matches,
      }
    local passed
    passed, failure = (chunk and #chunk > SLICE and pass_slices or pass)(stream, chunk, cut)
    if not chunk or failure then
      stream.scan:close()
      stream = nil
    end
    return passed, failure
  end
end

---Filters a whole text.
---@param text string
---@param context? { key: string? }
---@return string? masked
---@return sandbox.redact.Match[]|sandbox.Error matches Or why it is withheld.
function Redactor:mask(text, context)
  local matches = {}
  local filter = self:filter(context, matches)
  local body, err = filter(text)
  local rest, late = filter(nil)
  if not rest then return nil, err or late end
  return body .. rest, matches
end

return Redactor
