-- Internal: opens and closes spans without the history's helper, while nothing has changed in the
-- workspace since its last checkpoint. The helper lends its session file and its watchers' queues.
-- It reads those only when asked, so between two requests, empty queues prove that a checkpoint
-- would find nothing.
local spans = require "sandbox.services.spans"

---@class sandbox.Standstill
---@field private socket sandbox.core.Descriptor On which the helper lends.
---@field private lent sandbox.core.Descriptor[] The session file, and then the queues.
---@field private loan integer|false Tells them from those lent earlier.
---@field private posted string|false What the file holds, if the queues tell of every change.
local Standstill = {}
Standstill.__index = Standstill

---@param socket sandbox.core.Descriptor
---@return sandbox.Standstill
function Standstill.new(socket)
  return setmetatable({ socket = socket, lent = {}, loan = false, posted = false }, Standstill)
end

---@private
---@param is_last? boolean The helper no longer has them. The kernel is slow to end a queue.
function Standstill:give_back(is_last)
  self.posted, self.loan = false, false
  for i = #self.lent, 1, -1 do
    if is_last and i > 1 then self.lent[i]:close_apart() end
    self.lent[i]:close()
    self.lent[i] = nil
  end
end

---Call it before each request.
function Standstill:doubt() self.posted = false end

---@param loan integer As the helper has replied.
---@param posted string The spans of that request.
function Standstill:begin(loan, posted)
  while self.loan ~= loan do
    local lent = { self.socket:receive(spans.LOAN:packsize()) }
    if not lent[1] then return end
    self:give_back(true)
    self.lent = lent
    local number, count = spans.LOAN:unpack(table.remove(lent, 1))
    self.loan = #lent == count and number -- this process may have had no room for them all
  end
  self.posted = posted
end

---@param wanted string The spans that are open from now on.
---@return boolean is_done If not, it takes a checkpoint.
function Standstill:post(wanted)
  local posted, file = self.posted, self.lent[1]
  if not posted then return false end
  local kept = math.min(#posted, #wanted)
  if posted:sub(1, kept) ~= wanted:sub(1, kept) then return false end
  for i = 2, #self.lent do
    if not self.lent[i]:is_drained() then return false end
  end
  local added = wanted:sub(kept + 1) .. spans.END
  local mark, rest = added:sub(1, 1), added:sub(2)
  self.posted = (rest == "" or file:write_at(kept + 1, rest))
    and file:write_at(kept, mark)
    and wanted
  return self.posted ~= false
end

---Safe in a finalizer.
---@param has_ended? boolean Whether the helper has.
function Standstill:close(has_ended)
  self:give_back(has_ended)
  self.socket:close()
end

return Standstill
