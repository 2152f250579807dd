-- Internal: the open spans of one user of a history, as its session file holds them. Each starts
-- with a mark, and the list ends where a mark is missing. So one byte adds or ends the last spans,
-- and another process that reads the file meanwhile finds a whole list.
local spans = { END = "\0" }

-- The message with which a helper lends its host descriptors: the loan's number, and their count.
spans.LOAN = "<i8B"

---A time in which a sandbox, or an undo, was at work. What changed in it counts as its doing.
---@class sandbox.history.Span
---@field box? string
---@field run? string
---@field step? integer
---@field label? string
---@field unsure? true It may have been at work: it had left a process running, or it was killed.
---@field is_undo? boolean It takes changes back, so a redo can reverse it.

local FORMAT, SURE, UNSURE = "<c1s1s1i8s4", "+", "?"

---@param span sandbox.history.Span
---@param box string
---@return string
function spans.pack(span, box)
  local mark = span.unsure and UNSURE or SURE
  return FORMAT:pack(mark, box, span.run or "", span.step or 0, span.label or "")
end

---@param bytes string
---@return sandbox.history.Span[]
function spans.unpack(bytes)
  local list, at = {}, 1
  while (bytes:byte(at) or 0) ~= 0 do
    local is_whole, mark, box, run, step, label, after = pcall(string.unpack, FORMAT, bytes, at)
    if not is_whole then break end
    local span = run == "" and {} or { run = run, step = step, label = label }
    span.box, span.unsure = box, mark == UNSURE or nil
    list[#list + 1], at = span, after
  end
  return list
end

return spans
