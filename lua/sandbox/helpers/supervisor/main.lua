-- Internal: the script of sandbox-supervisor. It answers the sandbox's calls, and tells hosts what
-- it has refused or undone. Hosts say when each operation begins and ends, from which it knows
-- whether a change in the workspace can be the sandbox's.
--
-- Its setting is CALLS or CALLS:PATHS. CALLS are those that git needs, or "none" if no host
-- directory is writable. PATHS, joined by a slash, are overlays whose directories it renames.
local root, setting = ...
local calls, overlays = setting:match("^%a+"), setting:match(":(.*)")
package.path, package.cpath = root .. "/?.lua", ""
-- The host's errors need its C module. Here it is enough that a bad path gives one.
package.loaded["sandbox.errors"] = { new = function(code) return code end }

local native = require "sandbox.supervisor"

local KEEPER, TICK_SECONDS = 0, 0.1
local SERVED = { index = true, exclude = true, config = true, ["config.worktree"] = true }
local LATER = {
  "sandbox.helpers.supervisor.guard",
  "sandbox.helpers.supervisor.held",
  "sandbox.helpers.supervisor.written",
  "sandbox.services.git.config",
  "sandbox.services.git.index",
  "sandbox.services.git.names",
  "sandbox.services.git.settings",
}

local function attach()
  local has_guest, is_listening = native.attach()
  for overlay in (has_guest and overlays and overlays:sub(2) .. "//" or ""):gmatch("(.-)//") do
    native.move_within(native.mount_at("/" .. overlay))
  end
  return has_guest, is_listening
end

if calls == "none" then
  native.offer("renames")
  if not attach() then return end
  for event in function() return native.await({ KEEPER }, math.huge, {}) end do
    if event == KEEPER then return end
    native.pass()
  end
end

local door = native.listen("supervisor")
native.offer(calls) -- first, since the guest waits for it

-- Most sandboxes never need these, and compiling them is a third of the time that a start takes.
-- They are read now, since root may be unable to from inside the sandbox's user namespace.
for _, name in ipairs(LATER) do
  local file <close> = assert(io.open(assert(package.searchpath(name, package.path))))
  local source, module = file:read("a"), nil
  local function find(_, key)
    module = module or assert(load(source, "=" .. name, "t"))()
    return module[key]
  end
  package.loaded[name] = setmetatable({}, { __index = find })
end

local codec = require "sandbox.services.codec"
local guard = require "sandbox.helpers.supervisor.guard"
local notes = require "sandbox.helpers.supervisor.notes"
local plan = require "sandbox.helpers.supervisor.plan"
local sweep = require "sandbox.helpers.supervisor.sweep"
local written = require "sandbox.helpers.supervisor.written"

local has_guest, is_listening = attach()
if not has_guest then return end
plan.serves_reads, plan.sees_calls = calls == "reads", is_listening
if not is_listening then
  notes.add("git directories are read-only, because the kernel gave no seccomp listener here")
end

---@type table<integer, { unread: string, open: integer, following: integer, knows?: integer }>
local hosts = {}
local alone -- the host whose command found the sandbox empty, until any other operation begins
local may_write, may_run, next_tick, followers = false, false, math.huge, 0

-- The processes are counted before the sweep, so that it sees all that the last of them wrote.
local function settle()
  local open, started = 0, native.now()
  for _, host in pairs(hosts) do
    open = open + host.open
  end
  if followers > 0 then written.gather() end
  may_run = may_run and (open > 0 or native.is_busy())
  local failure = sweep.run(may_write, open == 0)
  may_write = open > 0 or may_run or may_write and failure ~= nil
  local pause = math.max(TICK_SECONDS, 10 * (native.now() - started))
  next_tick = may_write and native.now() + pause or math.huge
  return failure
end

local orders = {}

function orders.plan(_, order)
  plan.adopt(order)
  if not sweep.has_begun() then settle() end
end

function orders.look(host)
  local reply = { failure = settle() }
  if host.knows ~= plan.edition then reply.roots = plan.roots end
  host.knows = plan.edition
  return reply
end

function orders.begin(host, order)
  local reply = orders.look(host)
  if order.tops and plan.sees_calls then
    written.follow(order.tops)
    host.following, followers = host.following + 1, followers + 1
  end
  reply.since = order.runs and 0 or notes.count()
  alone = not may_write and host or nil
  host.open, may_write, may_run = host.open + 1, true, may_run or order.runs
  next_tick = math.min(next_tick, native.now() + TICK_SECONDS)
  return reply
end

local function unfollow(host, count)
  host.following, followers = host.following - count, followers - count
  if count > 0 and followers == 0 then written.stop() end
end

function orders.finish(host, order)
  host.open = host.open - 1
  -- Its runner has seen all that it started end, which saves counting the processes.
  if alone == host and order.left_nothing then may_run = false end
  -- A file tool is told only of what is surely its own doing.
  local is_told = order.runs == "command" or not (order.runs or may_run)
  local reply = { failure = settle(), notes = is_told and notes.take(order.since) or nil }
  if order.follows and host.following > 0 then
    reply.written, reply.is_partial = written.so_far()
    unfollow(host, 1)
  end
  return reply
end

local function hear(fd)
  local host, bytes = hosts[fd], native.receive(fd)
  host.unread = host.unread .. (bytes or "")
  while #host.unread >= 4 and #host.unread >= 4 + ("<I4"):unpack(host.unread) do
    local text, after = ("<s4"):unpack(host.unread)
    local order = assert(codec.decode(text))
    host.unread = host.unread:sub(after)
    local reply = orders[order.order](host, order)
    if reply and not native.send(fd, ("<s4"):pack(codec.encode(reply))) then bytes = nil end
  end
  if bytes then return end
  unfollow(host, host.following)
  hosts[fd] = nil
  native.close(fd)
end

local function descriptors()
  local all = { KEEPER, door }
  for fd in pairs(hosts) do
    all[#all + 1] = fd
  end
  return all
end

while true do
  local event = native.await(descriptors(), next_tick - native.now(), SERVED)
  if event == KEEPER then
    break
  elseif event == door then
    local fd = native.accept(door)
    if fd then hosts[fd] = { unread = "", open = 0, following = 0 } end
  elseif type(event) == "table" then
    -- No call may end this process, which would leave what the sandbox has planted unswept.
    if not pcall(guard.answer, event) then native.answer("refused") end
  elseif event then
    hear(event)
  end
  if native.now() >= next_tick then settle() end
end

if may_write then sweep.run(true, true) end
native.close(KEEPER)
