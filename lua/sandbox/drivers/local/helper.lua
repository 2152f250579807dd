-- Internal: runs a helper program, which does slow or risky work outside the host's process.
--
-- A helper reads its request from standard input. Its standard output is a socket, on which it
-- sends records of a tag, a 32-bit length and that many bytes (tables are in services/codec.lua):
--   ?  asks whether to go on; the host answers "y" or "n"
--   l  part of the list `reply[part.field]`
--   t  part of `reply.text`
--   r  the rest of the reply, or `{ failure = { code, message } }`; this record is the last
-- A newline from the host asks the helper to stop. A helper that stays gets further requests on the
-- socket, each after its 32-bit length.
local Future = require "sandbox.base.runtime.future"
local Mutex = require "sandbox.base.runtime.mutex"
local Reader = require "sandbox.base.reader"
local child = require "sandbox.base.runtime.child"
local codec = require "sandbox.services.codec"
local core = require "sandbox.core"
local defer = require "sandbox.base.runtime.defer"
local errors = require "sandbox.errors"
local join = require "sandbox.base.runtime.join"
local programs = require "sandbox.services.host.programs"
local scheduler = require "sandbox.base.runtime.scheduler"
local tables = require "sandbox.base.tables"

---@class sandbox.HelperOptions
---@field program? string One that is installed beside the core. The default is sandbox-stage.
---@field arguments? string[]
---@field wrapper? string[] A command line that the program's is appended to.
---@field extra? sandbox.core.Descriptor It becomes the helper's descriptor 3.
---@field confirm? fun(): boolean Answers the helper's question.
---@field timeout? number Seconds, for `run`.

---@class sandbox.Helper
---@field result sandbox.Future The reply, or `nil, err`, once the process has ended.
---@field package socket sandbox.core.Descriptor
---@field package process sandbox.core.Descriptor
---@field package complaints sandbox.core.Descriptor
---@field package turn sandbox.Mutex
---@field package name string
---@field package is_lost boolean A request to it has had no reply.
local Helper = { script = programs.root .. "/sandbox/helpers/stage/main.lua" }
Helper.__index = Helper

local HEADER, PIECE = "<c1I4", 4096

---@return table? reply Nil if the helper ends without one.
local function receive(socket, await, confirm)
  local reader = Reader.new(function()
    scheduler.breathe()
    local bytes = socket:read()
    return (bytes ~= "" or await(scheduler.readable, socket)) and bytes or nil
  end)
  local lists, text = {}, {}
  while true do
    local header = reader:take(HEADER:packsize())
    if not header then return nil end
    local tag, size = HEADER:unpack(header)
    local bytes = reader:take(size)
    if not bytes then return nil end
    if tag == "?" then
      socket:send(confirm() and "y" or "n")
    elseif tag == "t" then
      text[#text + 1] = bytes
    elseif tag == "l" then
      local part = assert(codec.decode(bytes))
      lists[part.field] = tables.append(lists[part.field] or {}, part)
    else
      lists.text = join(text)
      return tables.assign(assert(codec.decode(bytes)), lists)
    end
  end
end

local function outcome(name, reply, complaints)
  if reply and not reply.failure then return reply end
  if reply then return nil, errors.new(reply.failure.code, reply.failure.message) end
  local said = core.repair(complaints and complaints:read() or ""):match("[^%c]+")
  local err = errors.new("io_error", "%s ended early: %s", name, said or "killed")
  err.interrupted = true
  return nil, err
end

local function stuck(name)
  local message = "%s has not run for %d s, and was ended; is a file system or a process frozen?"
  local err = errors.new("timeout", message, name, child.STUCK_SECONDS)
  err.interrupted = true
  return nil, err
end

local function new(name)
  local fields = { name = name, result = Future.new(), turn = Mutex.new(), is_lost = false }
  return setmetatable(fields, Helper)
end

---@return sandbox.Helper?, sandbox.Error?
local function spawn(name, request, given)
  local line = tables.append({}, given.wrapper or {})
  line[#line + 1] = core.directory .. "/" .. name
  tables.append(line, given.arguments or { Helper.script, programs.root })
  local helper = new(name)
  local input <close>, unmade = core.memory_file(codec.encode(request))
  if not input then return nil, unmade end
  local socket, output = core.socketpair()
  if not socket then return nil, output end
  local _ <close> = output
  local complaints, errors_out = core.socketpair()
  local process, failure = nil, errors_out
  if complaints then
    local _ <close> = errors_out
    process, failure = core.spawn(line, { input, output, errors_out, given.extra })
  end
  if not (process and complaints) then
    socket:close()
    if complaints then complaints:close() end
    return nil, errors.new("unavailable", failure.message)
  end
  helper.socket, helper.process, helper.complaints = socket, process, complaints
  return helper
end

---Starts a helper. The default one, sandbox-stage, replies with what the function
---`require(request.module)[request.operation](request)` returns there.
---@param request table It travels in memory, so it may hold credentials.
---@param given? sandbox.HelperOptions
---@return sandbox.Helper?, sandbox.Error?
function Helper.start(request, given)
  given = given or {}
  local name = given.program or "sandbox-stage"
  local helper, unstarted = spawn(name, request, given)
  if not helper then return nil, unstarted end
  local socket, process, complaints = helper.socket, helper.process, helper.complaints
  local function finish(...)
    complaints:close()
    helper.result:resolve(...)
  end
  scheduler.start(function()
    -- Only `wait` can tell that it is stuck, since one may idle until it is hung up on.
    local reply = receive(socket, function(wait) return wait(socket) end, given.confirm)
    child.reap(process)
    scheduler.close(socket)
    finish(outcome(name, reply, complaints))
  end, function()
    scheduler.close(socket)
    child.reap(process)
    finish(nil, errors.out_of_memory())
  end)
  return helper
end

---Starts a sandbox-stage that answers `ask` until `hang_up`, and then calls `leave` of each module
---that it has used. Its `result` is resolved when it has ended.
---@param given? sandbox.HelperOptions Only `wrapper` and `extra` count.
---@return sandbox.Helper?, sandbox.Error?
function Helper.stay(given)
  local helper, unstarted = spawn("sandbox-stage", { stays = true }, given or {})
  if not helper then return nil, unstarted end
  local function follow()
    scheduler.readable(helper.process)
    local _ <close> = helper.turn:take()
    child.reap(helper.process)
    scheduler.close(helper.socket)
    helper.complaints:close()
    helper.result:resolve(true)
  end
  scheduler.start(follow, follow)
  return helper
end

---A helper that stays, and that somebody else has started.
---@param socket sandbox.core.Descriptor
---@return sandbox.Helper
function Helper.join(socket)
  local helper = new("sandbox-stage")
  helper.socket = socket
  return helper
end

---Lets go of one that was joined, after any request that is under way. Never yields.
function Helper:close()
  local function close()
    local _ <close> = self.turn:take()
    scheduler.close(self.socket)
    if not self.result:done() then self.result:resolve(true) end
  end
  scheduler.start(close, close)
end

local function send(socket, await, bytes)
  for at = 1, #bytes, PIECE do -- a socket takes a small piece whole or not at all
    while not socket:send(bytes:sub(at, at + PIECE - 1)) do
      if not (socket:read() and await(scheduler.writable, socket)) then return false end
    end
  end
  return true
end

local function agree() return true end

---Has a helper that stays run one operation, after any that others have asked for. Only the wait
---for those can be cancelled. If the error is `interrupted`, the helper has ended.
---@param request table
---@return table?, sandbox.Error?
function Helper:ask(request)
  local _ <close>, cancelled = self.turn:take()
  if cancelled then return nil, cancelled end
  local socket, is_alive = self.socket, true
  -- Closed, not shut down: the helper may be writing a reply that nobody will read.
  local _ <close> = defer(function() return self.is_lost and scheduler.close(socket) end)
  if self.is_lost or self.result:done() then return outcome(self.name) end
  local _ <close> = scheduler.shield()
  local goes_on, bytes = child.vigil(self.process or socket), codec.encode(request)
  local function await(...)
    is_alive = goes_on(...)
    return is_alive
  end
  self.is_lost = true -- beforehand, since any call can raise a memory error
  local reply = send(socket, await, string.pack("<s4", bytes)) and receive(socket, await, agree)
  self.is_lost = not reply
  if not is_alive then return stuck(self.name) end
  return outcome(self.name, reply, self.complaints)
end

---Whether a request was cut short, as by a memory error, so that it can take no other.
---@return boolean
function Helper:is_broken() return self.is_lost and not self.turn.held end

---Tells the helper that the host has let go, as the host's death would. Safe in a finalizer.
function Helper:hang_up() self.socket:shutdown() end

---Waits for its `result`. After a timeout or a cancellation, the helper is asked to stop.
---@param timeout? number Until then it may also sleep, as it does on a slow server.
---@return table?, sandbox.Error?
function Helper:wait(timeout)
  local deadline, goes_on, err = core.now() + (timeout or math.huge), child.vigil(self.process), nil
  local function wait(result, seconds)
    err = select(2, result:wait(math.max(0, math.min(seconds, deadline - core.now()))))
    return result:done() and "ready" or assert(err).code
  end
  while not self.result:done() do
    if err and (err.code == "cancelled" or core.now() >= deadline) then
      self.socket:send("\n")
      return nil, err
    elseif timeout then
      child.await(self.process, wait, self.result)
    elseif not goes_on(wait, self.result) then
      self.result:resolve(stuck(self.name))
    end
  end
  return self.result:wait()
end

---Starts a helper and gives its reply. It has ended by then, also after a timeout or cancellation.
---@param request table
---@param given? sandbox.HelperOptions
---@return table?, sandbox.Error?
function Helper.run(request, given)
  local helper, unstarted = Helper.start(request, given)
  if not helper then return nil, unstarted end
  local reply, err = helper:wait(given and given.timeout)
  local _ <close> = scheduler.shield()
  helper:wait()
  return reply, err
end

return Helper
