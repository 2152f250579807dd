-- Internal: the host's side of a workspace's history. A helper that stays (helpers/history/) keeps
-- it. This tells the helper when a sandbox is at work, and what the sandbox's rules cover.
local Future = require "sandbox.base.runtime.future"
local Helper = require "sandbox.drivers.local.helper"
local Mutex = require "sandbox.base.runtime.mutex"
local Standstill = require "sandbox.drivers.local.standstill"
local core = require "sandbox.core"
local defer = require "sandbox.base.runtime.defer"
local errors = require "sandbox.errors"
local host_paths = require "sandbox.services.host.paths"
local path = require "sandbox.base.path"
local scheduler = require "sandbox.base.runtime.scheduler"
local spans = require "sandbox.services.spans"
local tables = require "sandbox.base.tables"
local variables = require "sandbox.services.host.variables"

---@class sandbox.History
---@field id string The `box` of its spans.
---@field is_shared boolean It is a host workspace's, and outlasts the sandbox.
---@field first? string The first checkpoint that the box was asked for.
---@field start? string The first that this has taken, maybe for an agent.
---@field private warmed? sandbox.Future Resolved when the last `warm` has ended.
---@field named? string The paths that a run has last said are left out.
---@field private workspace string
---@field private home string
---@field private driver? sandbox.LocalDriver
---@field private helper? sandbox.Helper
---@field private standstill? sandbox.Standstill That helper's.
---@field private session string This handle's name in the history.
---@field private places? table What the helper was last told of the rules.
---@field private rules? sandbox.Rules Of a sandbox that is not running.
---@field private turn sandbox.Mutex
---@field private spans table<integer, sandbox.history.Span> 0 is for what runs between calls.
---@field private pauses table<sandbox.history.Span, integer>
---@field private commands table<integer, thread> Who has opened the spans that are one command.
---@field private count integer
---@field private is_closed? true
local History = {}
History.__index = History

-- docs/reference.md explains them.
History.LIMITS = {
  seconds = 14 * 24 * 60 * 60,
  bytes = 4 << 30,
  records = 40000,
  entries = 200000,
  workspace_bytes = 1 << 30,
  file_bytes = 512 << 20,
  ignored_entries = 1000,
  ignored_bytes = 16 << 20,
  mapped_bytes = 16 << 20,
  mapped_copy_bytes = 256 << 20,
  mapped_seconds = 60,
}

local MODULE = "sandbox.helpers.history.operations"

---Starts nothing until it is first asked.
---@param workspace string A real path.
---@param home string The state directory.
---@return sandbox.History
function History.new(workspace, home)
  local fields = { workspace = workspace, home = home, id = core.random_id(), is_shared = true }
  fields.turn, fields.spans, fields.count, fields.session = Mutex.new(), {}, 0, fields.id
  fields.pauses, fields.commands = {}, {}
  return setmetatable(fields, History)
end

---@param driver sandbox.LocalDriver
---@return sandbox.History
function History.of(driver)
  local is_shared = driver.config.workspace ~= nil
  local self = History.new(driver.workspace, is_shared and driver.state or driver.directory)
  self.driver, self.is_shared = driver, is_shared
  if driver.config.name then self.id = driver.id end -- for the checkpoints of other handles
  return self
end

---Removes the histories that have expired.
---@param state string
function History.sweep(state)
  local seconds = History.LIMITS.seconds
  Helper.run { module = MODULE, operation = "sweep", home = state, seconds = seconds }
end

---@private
function History:covered()
  local driver = self.driver or {}
  local rules, names = driver.rules or self.rules or { reserved = {}, patterns = {} }, {}
  local function add(host_path)
    local rest = host_path and path.below(self.workspace, host_path)
    if rest and rest ~= "" then names[rest:sub(2)] = true end
  end
  for _, state in ipairs { self.home, table.unpack(host_paths.default_state()) } do
    add(state)
  end
  for _, place in ipairs(driver.places or {}) do
    add(place.kind == "hide" and not place.text and place.source)
  end
  for _, place in ipairs(rules.reserved) do
    add(place.source)
  end
  local outer = driver.outer_git and driver:outer_git()
  return { names = names, globs = rules.patterns, prefix = driver.cwd, outer = outer }
end

---Brings the sandbox's path rules up to date, even if it is stopped.
---@return sandbox.Error?
function History:renew_rules()
  local driver = assert(self.driver)
  local refusal = driver.kind.plan and driver:admit("history")
  if refusal or driver.rules or not driver.kind.plan then return refusal end
  local plan, err = driver.kind.plan(driver)
  if not plan then return err end
  plan.rules:close()
  driver.places, self.rules = plan, plan.rules
end

---Whether git's protection has looked at all that the sandbox has written.
---@private
function History:is_calm()
  local driver = self.driver
  if not (driver and driver.kind.isolated) then return driver ~= nil end
  return driver.keeper ~= nil and driver.attending == 0 and not driver.left_running
end

---@private
---@return string packed The spans that count, the oldest first.
function History:open_spans()
  local packed, by_number = {}, self.spans ---@type string[], table
  for _, number in ipairs(tables.sorted_keys(by_number)) do
    local span = self.spans[number]
    packed[#packed + 1] = not self.pauses[span] and spans.pack(span, self.id) or nil
  end
  return table.concat(packed)
end

---@private
---@return sandbox.Error?
function History:start_helper()
  local ours, theirs = core.socketpair()
  if not ours then return theirs end
  local _ <close> = theirs
  local _ <close> = defer(function() return self.helper or ours:close() end)
  self.standstill, self.places = Standstill.new(ours), nil
  local helper, unstarted = Helper.stay { extra = theirs }
  self.helper = helper
  return unstarted
end

---@private
function History:send(request)
  if self.is_closed then return nil, errors.new("closed", "the sandbox is closed") end
  local driver = self.driver
  local is_layered = driver and driver.layers and driver.layers.workspace
  if driver and is_layered and driver.channel.failure then return nil, driver.channel.failure end
  local unstarted = not self.helper and self:start_helper()
  if unstarted then return nil, unstarted end
  local helper, standstill = assert(self.helper), assert(self.standstill)
  local places = self.driver and self.driver.places or self
  if self.places ~= places then
    request.covered = self:covered()
    request.open = { id = self.session, home = self.home, workspace = self.workspace }
    request.open.view = driver and is_layered and { driver:info().pid, driver.cwd } or nil
    request.open.limits, request.open.only_undoes = History.LIMITS, not self.driver
    request.open.is_home = self.workspace == core.realpath(variables.path("HOME") or "/")
  end
  request.spans, request.is_calm = self:open_spans(), self:is_calm()
  standstill:doubt()
  local reply, err = helper:ask(request)
  self.places = reply and places
  if reply and reply.loan then standstill:begin(reply.loan, request.spans) end
  if err and err.interrupted then
    standstill:close(true)
    self.helper = nil
  end
  return reply, err
end

---Runs one of helpers/history/operations.lua.
---@param operation string
---@param request? table
---@return table?, sandbox.Error?
function History:ask(operation, request)
  local _ <close>, cancelled = self.turn:take()
  local refusal = cancelled or self.driver and not self.helper and self:renew_rules()
  if refusal then return nil, refusal end
  request = request or {}
  request.module, request.operation = MODULE, operation
  local reply, err = self:send(request)
  -- A new helper finishes any restore that was cut short, which must then not be made twice.
  if err and err.interrupted and not request.by then
    reply, err = self:send(request)
  end
  if reply and operation == "checkpoint" then self.start = self.start or reply.id end
  return reply, err
end

---Has the history know which spans are open from now on. That takes a checkpoint, unless nothing
---has changed since the last.
---@private
---@param witness? sandbox.history.Witness
---@return sandbox.Error?
function History:post_spans(witness)
  local is_idle = not self.turn.held and self.helper and not self.helper.result:done()
  local is_current = is_idle and self.places == (self.driver and self.driver.places or self)
  if is_current and assert(self.standstill):post(self:open_spans()) then return nil end
  return select(2, self:ask("checkpoint", { witness = witness }))
end

---Takes a checkpoint in the background, so that the next has little to do.
function History:warm()
  local warmed = Future.new()
  local function finish() warmed:resolve(true) end
  self.warmed = warmed
  scheduler.start(function()
    self:ask("checkpoint", { is_ahead = true })
    finish()
  end, finish)
end

---@param seconds number
---@return any, sandbox.Error?
function History:await_warm(seconds) return (self.warmed or Future.resolved(true)):wait(seconds) end

---@private
function History:is_busy_between_calls()
  local driver = self.driver --[[@as table]]
  if driver.left_running ~= "jobs" then return driver.left_running ~= nil end
  for _, job in ipairs(driver:job("list") or {}) do
    if job.status == "running" then return true end
  end
  return false
end

---What a command was seen to write, if nothing else of this sandbox's was at work beside it.
---@private
---@param number integer Of its span, which has ended.
---@return sandbox.history.Witness?
function History:take_witness(number)
  local task = self.commands[number]
  if not task then return nil end
  local driver = self.driver --[[@as table]]
  local witness = driver.witness
  self.commands[number] = nil
  if not next(self.commands) then driver.witness = nil end
  for other, span in pairs(self.spans) do
    if other ~= 0 and not self.pauses[span] and self.commands[other] ~= task then return nil end
  end
  return witness.paths and { paths = witness.paths, is_partial = witness.is_partial and true }
end

---Until it is closed, what changes in the workspace counts as the doing of this sandbox.
---@param span sandbox.history.Span
---@param is_command? boolean All its work is a command, whose writes a supervisor can see.
---@return table? open For a `<close>` variable.
---@return sandbox.Error?
function History:span(span, is_command)
  local number = self.count + 1
  self.count = number
  local open = defer(function()
    local _ <close> = scheduler.shield()
    local goes_on = self:is_busy_between_calls()
    self.spans[number] = nil
    self.spans[0] = goes_on and tables.merge(span, { unsure = true }) or nil
    self:post_spans(self:take_witness(number))
  end)
  if not self.turn:await() then return nil, errors.cancelled() end
  self.spans[number] = span -- only now, or an earlier request would open it too soon
  local err = self:post_spans()
  if err then
    self.spans[number] = nil
    return nil, err
  end
  if is_command then
    local driver = self.driver --[[@as table]]
    self.commands[number], driver.witness = (coroutine.running()), driver.witness or {}
  end
  return open
end

---Until it is closed, the open spans that were made with this very table do not count.
---@param span sandbox.history.Span
---@return table pause For a `<close>` variable.
function History:pause(span)
  local function add(count)
    local _ <close> = scheduler.shield()
    count = (self.pauses[span] or 0) + count
    self.pauses[span] = count > 0 and count or nil
    self:post_spans()
  end
  add(1)
  return defer(function() add(-1) end)
end

---@private
function History:hang_up()
  if not self.helper then return end
  local has_ended = self.helper.result:done()
  assert(self.standstill):close(has_ended)
  if not has_ended then self.helper:hang_up() end
end

---Ends the helper, and waits for that. The next request starts another.
function History:let_go()
  local _ <close> = scheduler.shield()
  local _ <close> = self.turn:take()
  if not self.helper then return end
  self:hang_up()
  self.helper:wait()
  self.helper = nil
end

---The helper finishes what it is at, and ends. Safe in a finalizer.
function History:close()
  self.is_closed = true
  self:hang_up()
end
History.__close = History.close

return History
