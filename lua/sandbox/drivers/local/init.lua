-- Internal: the driver of a sandbox on this machine, which is a directory plus a guest that can be
-- stopped and started. A provider says how to launch the guest, and a custody (unnamed.lua or
-- named.lua) who keeps it.
local Channel = require "sandbox.drivers.wire.channel"
local Keeper = require "sandbox.drivers.local.keeper"
local Mutex = require "sandbox.base.runtime.mutex"
local core = require "sandbox.core"
local defer = require "sandbox.base.runtime.defer"
local errors = require "sandbox.errors"
local features = require "sandbox.drivers.local.features"
local links = require "sandbox.services.host.links"
local operations = require "sandbox.drivers.wire"
local path = require "sandbox.base.path"
local scheduler = require "sandbox.base.runtime.scheduler"
local tables = require "sandbox.base.tables"
local variables = require "sandbox.services.host.variables"

---@class sandbox.LocalDriverKind
---@field name string The provider's.
---@field isolated boolean
---@field has_mounts? boolean Its view is made of mounts, in namespaces of its own.
---@field subdirectories string[]
---@field features? { option: string?, module: string }[] See features.lua.
---@field normalise? fun(config: table): sandbox.Error? Makes options independent of the cwd.
---@field paths fun(driver: sandbox.LocalDriver): string, string, string Inside: cwd, home, outputs.
---@field adopt? fun(driver: sandbox.LocalDriver) Sees a new driver, after its features.
---@field launch fun(driver: sandbox.LocalDriver): sandbox.Launch?, sandbox.Error?
---@field send_view? fun(driver: sandbox.LocalDriver, socket: sandbox.core.Descriptor): any
---Plans the view of a launch that has a `view_socket`, and closes that. It may give an error.
---@field explain? fun(launch: sandbox.Launch, said: string, driver: sandbox.LocalDriver): any
---Why it did not start: a message, or an error.
---@field plan? function For staged writes: `plan` of bubblewrap/view.lua.
---@field find_bwrap? fun(places: sandbox.Place[]): string?
---@field add_root? fun(state: string, directory: string): true?, sandbox.Error? For an image.
---@field can_write? fun(driver: sandbox.LocalDriver, host_path: string): boolean

---@class sandbox.Custody
---@field lock fun(driver: sandbox.LocalDriver): any, sandbox.Error? Against other processes.
---@field start fun(driver: sandbox.LocalDriver): true?, sandbox.Error?
---@field stop fun(driver: sandbox.LocalDriver): true?, sandbox.Error?
---@field destroy fun(driver: sandbox.LocalDriver): true?, sandbox.Error?
---@field tell fun(box: sandbox.LocalDriver, order: string, ...: sandbox.core.Descriptor): boolean
---Sends the keeper an order.
---@field reconnect? fun(driver: sandbox.LocalDriver) To a guest that someone else has started.
---@field hold? fun(driver: sandbox.LocalDriver, key?: string, time?: number): true?, sandbox.Error?
---@field on_end fun(driver: sandbox.LocalDriver): fun(failure: sandbox.Error): sandbox.Error?
---@field release fun(driver: sandbox.LocalDriver): sandbox.Future Safe in a finalizer.
---@field close? fun(driver: sandbox.LocalDriver): sandbox.Future In its place, outside a finalizer.
---@field info fun(driver: sandbox.LocalDriver, info: table)

---@class sandbox.LocalDriver: sandbox.Guest
---@field host_pid integer
---@field kind sandbox.LocalDriverKind
---@field custody sandbox.Custody
---@field config table The options in force.
---@field features sandbox.LocalDriverFeature[]
---@field id string
---@field state string The state directory.
---@field directory string The sandbox's own, in that.
---@field workspace string On the host.
---@field watcher? sandbox.Watcher
---@field keeper? sandbox.Keeper
---@field attending integer How many commands, and calls about jobs, are under way.
---@field left_running? "jobs"|"strays" What this handle has ever started that outlives a call.
---@field opened_history? sandbox.History
---@field failure? sandbox.Error Set once it is closed.
---@field private refusal? sandbox.Error Why a feature refused the last connection.
---@field private changing sandbox.Mutex Held while it stops or starts.
---@field [string] any What its kind, its custody and its features keep.
local LocalDriver = { guest_program = core.directory .. "/sandbox-guest", takes_lanes = true }
LocalDriver.__index = LocalDriver

local START_SECONDS = 30
local SYSTEM_SHELLS =
  tables.set "/bin/bash /bin/dash /bin/sh /usr/bin/bash /usr/bin/dash /usr/bin/sh"

---A driver that is not started yet.
---@param fields table `kind`, `custody`, `config`, `id`, `state` and `directory`.
---@return sandbox.LocalDriver
function LocalDriver.new(fields)
  fields.host_pid = core.pid()
  local self = setmetatable(fields, LocalDriver)
  local home
  self.changing, self.attending = Mutex.new(), 0
  self.workspace = self.config.workspace or self.directory .. "/workspace"
  self.cwd, home, self.outputs = self.kind.paths(self)
  self.shell = self.config.shell or core.stat("/bin/bash") and "/bin/bash" or "/bin/sh"
  self.environment = {
    PATH = home .. "/.local/bin:" .. variables.SYSTEM_PATH,
    HOME = home,
    LANG = "C.UTF-8",
    TERM = "dumb",
  }
  self.channel = Channel.ended(errors.stopped())
  self.features = features.of(self.kind, self.config)
  features.run(self.features, "adopt", self)
  if self.kind.adopt then self.kind.adopt(self) end
  -- A waiting shell does not count as running, so it must be one that no command can have changed.
  self.has_spares = self.kind.isolated and not self.image and SYSTEM_SHELLS[self.shell]
  return self
end

---Takes a new connection to the guest, and waits until it answers.
---@param socket sandbox.core.Descriptor
---@return true?, sandbox.Error?
function LocalDriver:connect(socket)
  self.channel = Channel.new(socket, self.custody.on_end(self))
  if self.failure then self.channel:close(self.failure) end
  local _, err = self.channel:await_greeting(START_SECONDS)
  self.refusal = not err and features.run(self.features, "connected", self) or nil
  err = err or self.refusal
  if err then self.channel:close(err) end
  return not err or nil, err
end

---Starts a keeper and its guest. It is `self.keeper` even if the guest then fails.
---@param extend? fun(launch: sandbox.Launch)
---@return true?, sandbox.Error?, sandbox.KeeperCause?
function LocalDriver:launch(extend)
  local unprepared = features.run(self.features, "prepare", self)
  if unprepared then return nil, unprepared end
  local launch, refusal = self.kind.launch(self)
  if not launch then return nil, refusal end
  local view_socket <close> = launch.view_socket
  local function send_view() return view_socket and self.kind.send_view(self, view_socket) end
  -- A sandbox that has nothing to lose by a refused start is planned while its programs load. The
  -- network's checks need the plan first.
  local plans_late = not (self.keeper or self.config.name or self.config.network)
  launch.flags = launch.flags or {}
  for _, name in ipairs(self.kind.subdirectories) do
    table.insert(launch.flags, "-m" .. name)
  end
  if not self.config.workspace then table.insert(launch.flags, "-mworkspace") end
  refusal = not plans_late and send_view() or features.run(self.features, "launch", self, launch)
  if refusal then
    Keeper.discard(launch)
    return nil, refusal
  end
  if extend then extend(launch) end
  local keeper, failure = Keeper.start(self.directory, launch)
  if not keeper then return nil, failure end
  self.keeper = keeper
  refusal = plans_late and send_view() or nil
  local _, err = self:connect(keeper.socket)
  local said, cause = keeper:take_complaints()
  if not err then return true end
  if refusal then return nil, refusal end
  if err.code == "cancelled" or err == self.failure then return nil, err end
  if err == self.refusal then return nil, select(2, self.custody.stop(self)) or err end
  refusal = features.run(self.features, "explain", said, cause)
  if refusal then return nil, refusal, cause end
  said = said ~= "" and said or err.message
  local why = self.kind.explain and self.kind.explain(launch, said, self) or said
  return nil, errors.is(why) and why or errors.new("unavailable", why), cause
end

---@private
---@return sandbox.Error?
function LocalDriver:await_turn()
  if not (self.changing:is_mine() or self.changing:await()) then return errors.cancelled() end
  return self.failure
end

---Runs `change` while no other task or process stops, starts or destroys the sandbox. This handle's
---other calls wait for it, and cancellation waits too, so a change is never left half done.
---@param change fun(driver: sandbox.LocalDriver): any, sandbox.Error?
---@return any, sandbox.Error?
function LocalDriver:exclusively(change)
  local refusal = self:await_turn()
  if refusal then return nil, refusal end
  if self.changing:is_mine() then return change(self) end
  local _ <close> = self.changing:take()
  local _ <close>, err = self.custody.lock(self)
  if err then return nil, err end
  local _ <close> = scheduler.shield()
  return change(self)
end

---@return true?, sandbox.Error?
function LocalDriver:start() return self:exclusively(self.custody.start) end

---@return true?, sandbox.Error?
function LocalDriver:stop()
  local stopped, err = self:exclusively(function()
    features.run(self.features, "stopping", self)
    self.channel:close(errors.stopped())
    self.channel = Channel.ended(errors.stopped())
    return self.custody.stop(self)
  end)
  if stopped then err = features.run(self.features, "stopped", self) end
  return not err and stopped or nil, err
end

---@param failure sandbox.Error For what runs, and for later calls.
---@return true?, sandbox.Error?
function LocalDriver:destroy(failure)
  local destroyed, err = self:exclusively(function()
    self.failure = failure
    self.channel:close(failure)
    return self.custody.destroy(self)
  end)
  if destroyed then err = features.run(self.features, "destroyed", self) end
  return not err and destroyed or nil, err
end

---A feature with something to sync replaces it.
---@return sandbox.Synced?, sandbox.Error?
function LocalDriver.sync() return { uploaded = 0, deleted = 0, skipped = {} } end

function LocalDriver:shares_ports()
  local has_own_loopback = self.kind.isolated and self.config.network ~= "host"
  return not has_own_loopback
end

---Waits out a restart, and connects to a guest that someone else has started.
function LocalDriver:reach()
  if self.changing.held then self:await_turn() end
  if self.custody.reconnect then
    self.channel:check()
    if self.channel.failure then self.custody.reconnect(self) end
  end
end

---Reaches the guest, and lets the features prepare for an operation or refuse it.
---@param operation string
---@param subject? any Its first argument.
---@return sandbox.Error?
function LocalDriver:admit(operation, subject)
  self:reach()
  local channel = self.channel
  local refusal = features.run(self.features, "admit", self, operation, subject)
  if self.channel == channel then return refusal end
  return self:admit(operation, subject) -- it was restarted meanwhile
end

local function attended(self, operate, ...)
  local _ <close> = features.run(self.features, "executing", self)
  local _ <close> = defer(function() self.attending = self.attending - 1 end)
  self.attending = self.attending + 1
  return operate(self, ...)
end

for name, operate in pairs(operations) do
  LocalDriver[name] = function(self, ...)
    local refusal = self:admit(name, (...))
    if name == "job" and ... == "start" then self.left_running = self.left_running or "jobs" end
    if not refusal and name == "job" then return attended(self, operate, ...) end
    if not refusal then return operate(self, ...) end
    -- Each operation then fails in its own way, as it does in a sandbox that has ended.
    return operate(setmetatable({ channel = Channel.ended(refusal) }, { __index = self }), ...)
  end
end

function LocalDriver:execute(launch, output)
  local refusal = self:admit("execute")
  if refusal then return nil, refusal end
  local started = core.now()
  local ending, err = attended(self, operations.execute, launch, output)
  if ending and ending.has_strays then self.left_running = "strays" end
  if ending then features.run(self.features, "executed", self, ending, started) end
  return ending, err
end

---@return sandbox.History
function LocalDriver:history()
  self.opened_history = self.opened_history or require("sandbox.drivers.local.history").of(self)
  return self.opened_history
end

function LocalDriver:watch(how)
  if self.failure or self.config.writes == "staged" or next(self.config.mounts or {}) then
    return nil
  end
  self.watcher = self.watcher or require("sandbox.services.host.watcher").open(self.workspace, how)
  return self.watcher
end

function LocalDriver:hold(key, seconds)
  if not self.custody.hold then return true end
  return self.custody.hold(self, key, seconds)
end

function LocalDriver:can_write(host_path)
  if self.kind.can_write then return self.kind.can_write(self, host_path) end
  -- With no isolation a command can write anywhere. The workspace is where it does so by accident.
  return links.touches(host_path, function(real) return path.below(self.workspace, real) ~= nil end)
end

function LocalDriver:info()
  local info = { id = self.id, workspace = self.workspace, isolated = self.kind.isolated }
  self.custody.info(self, info)
  features.run(self.features, "describe", self, info)
  return info
end

function LocalDriver:close(failure)
  self.failure = self.failure or failure
  self.channel:close(failure)
  features.run(self.features, "release", self)
  if self.opened_history then self.opened_history:close() end
  if self.watcher then self.watcher:close() end
  local gone = (self.custody.close or self.custody.release)(self)
  for _, feature in ipairs(self.features) do
    gone = feature.closed and feature.closed(self, gone) or gone
  end
  return gone
end

-- The channel and the keeper are held by their own fibers, and close when the guest's end does.
function LocalDriver:__gc()
  if self.host_pid ~= core.pid() then return end -- a forked child
  self.custody.release(self)
  if self.opened_history then self.opened_history:close() end
  features.run(self.features or {}, "release", self)
end

return LocalDriver
