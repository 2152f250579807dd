-- Internal: measures and cuts valid UTF-8 by characters.
local scheduler = require "sandbox.base.runtime.scheduler"

local text = {}

local SLICE = 64 << 10

---The most characters of one tool result that a model is sent.
text.RESULT_LIMIT = 80000
---What a tool may fill of that, leaving room for its notes.
text.PAGE_LIMIT = text.RESULT_LIMIT - 300

---@param value string
---@return integer
function text.length(value)
  local count, at = 0, 1
  while #value - at > SLICE do
    scheduler.breathe()
    local stop = at + SLICE -- a character counts in the slice where it starts
    local more = utf8.len(value, at, stop)
    if not more then return #value end
    count, at = count + more, utf8.offset(value, 2, utf8.offset(value, 0, stop))
  end
  local rest = utf8.len(value, at)
  return rest and count + rest or #value
end

---@param value string
---@param count integer
---@return string
function text.head(value, count)
  local after = #value > count and utf8.offset(value, count + 1)
  return after and value:sub(1, after - 1) or value
end

---Keeps the start, and marks a cut.
---@param value string
---@param count integer
---@return string
function text.shorten(value, count)
  if #text.head(value, count) == #value then return value end
  return text.head(value, count - 3) .. "..."
end

---Keeps both ends of a text of more than `count` characters.
---@param value string
---@param count integer
---@return string
function text.ends(value, count)
  if text.length(value) <= count then return value end
  local tail = value:sub((utf8.offset(value, -(count // 2)))) -- Lua 5.5 gives two numbers
  return text.head(value, count // 2) .. "[... the middle is omitted ...]" .. tail
end

---Adds a last line in square brackets.
---@param body string
---@param note string
---@return string
function text.note(body, note)
  local ended = body == "" or body:byte(-1) == 10
  return body .. (ended and "[" or "\n[") .. note .. "]"
end

return text
