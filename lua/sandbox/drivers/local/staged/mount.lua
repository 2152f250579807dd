-- Internal: mounts a bubblewrap sandbox's staged writes, and reaches the process that has them
-- open: the attendant while it runs (helpers/staging/attendant.lua), and otherwise a new helper.
local Helper = require "sandbox.drivers.local.helper"
local core = require "sandbox.core"
local defer = require "sandbox.base.runtime.defer"
local errors = require "sandbox.errors"
local path = require "sandbox.base.path"
local scheduler = require "sandbox.base.runtime.scheduler"
local tables = require "sandbox.base.tables"

local mount = {}

-- An ordinary user can read the files of mode 000 that a sandbox leaves only with this right, which
-- a user namespace gives over that user's own files.
-- stylua: ignore
local OVERRIDING_MODES = {
  "--unshare-user", "--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_DAC_READ_SEARCH",
  "--dev-bind", "/", "/",
}

local TRIES = 3 -- one that is dying may still take a connection
local OPERATIONS, ATTENDANT =
  "sandbox.helpers.staging.operations", "sandbox.helpers.staging.attendant"

---Finishes an apply that was cut short. If that cannot be done, the next apply says why.
---@param state string
function mount.recover(state)
  local _ <close> = scheduler.shield()
  Helper.run { module = OPERATIONS, operation = "recover", state = state }
end

local function inside(directory, absolute)
  local rest = path.below(directory, absolute)
  return rest ~= "" and rest and rest:sub(2)
end

local function add_rules(request, driver, places, rules)
  request.excluded, request.globs, request.cwd = {}, rules.patterns, driver.cwd
  for _, place in ipairs(tables.append(tables.copy(rules.reserved), places)) do
    local rest = inside(driver.cwd, place.target)
    if rest then request.excluded[rest] = true end
  end
end

local function describe(request, driver, places, rules)
  request.state, request.directory = driver.state, driver.directory
  request.workspace = driver.workspace
  add_rules(request, driver, places, rules)
  return request
end

---@param driver sandbox.LocalDriver
function mount.hang_up(driver)
  if driver.attendant then driver.attendant:close() end
  driver.attendant = nil
end

local function connect(driver) return core.connect(driver.directory .. "/staged", "attendant") end

---Waits for the attendant of a sandbox that has stopped to take its last notes and end.
---@param driver sandbox.LocalDriver
function mount.see_off(driver)
  mount.hang_up(driver)
  local socket <close> = connect(driver)
  if socket then Helper.join(socket):ask { operation = "finish" } end -- which gets no answer
end

local function run_alone(driver, request)
  local _ <close> = scheduler.shield()
  mount.see_off(driver) -- it has the lock, and would keep that if it were frozen
  local given = { confirm = function() return not driver.failure end }
  request.module = OPERATIONS
  local reply, err = Helper.run(request, given)
  local is_denied = err and err.code == "permission_denied" and core.uid() ~= 0
  local bwrap = is_denied and driver.kind.find_bwrap(driver.places)
  if not bwrap then return reply, err end
  given.wrapper = { bwrap, table.unpack(OVERRIDING_MODES) }
  return Helper.run(request, given)
end

-- A named sandbox's outlives this process. Any other stays our child, and so is reaped.
---@return sandbox.Error?
local function start_attendant(driver)
  local request = { module = ATTENDANT, operation = "start", keeper = driver:info().pid }
  request.detaches = driver.config.name ~= nil
  describe(request, driver, driver.places, driver.rules)
  if request.detaches then return select(2, Helper.run(request)) end
  local helper, unstarted = Helper.stay()
  if not helper then return unstarted end
  local _ <close> = defer(function() helper:hang_up() end)
  return select(2, helper:ask(request))
end

---@return sandbox.Error?
local function reach(driver)
  if driver.attendant then return nil end
  local socket = connect(driver)
  if not socket then
    local err = start_attendant(driver)
    if err then return err end
    socket, err = connect(driver)
    if err then err.interrupted = true end -- it has died already
    if not socket then return err end
  end
  driver.attendant, driver.attended = Helper.join(socket), nil
end

---Asks the attendant of a sandbox that runs, and starts one if there is none.
---@param driver sandbox.LocalDriver With its rules in force.
---@param request table
---@return table?, sandbox.Error?
function mount.ask(driver, request)
  local function attend() return nil, driver.channel.failure or reach(driver) end
  for tries = 1, TRIES do
    local err ---@type sandbox.Error?
    if driver.attendant and driver.attendant:is_broken() then mount.hang_up(driver) end
    if not driver.attendant then err = select(2, driver:exclusively(attend)) end
    local attendant, places, reply = driver.attendant, driver.places, nil
    if attendant then
      if driver.attended ~= places then add_rules(request, driver, places, driver.rules) end
      reply, err = attendant:ask(request)
      driver.attended = reply and places
    end
    if not (err and err.interrupted) then return reply, err end
    if driver.attendant == attendant then mount.hang_up(driver) end
    driver.channel:check()
    local is_final = tries == TRIES or request.operation == "apply" or err.code == "timeout"
    if driver.channel.failure or is_final then return nil, driver.channel.failure or err end
  end
end

local function dispatch(driver, request)
  local refusal = driver:admit("staging")
  local is_running = not driver.channel.failure
  if refusal and is_running then return nil, refusal end
  if not is_running and driver:info().status == "running" then
    return nil, driver.channel.failure
  end
  -- What leaves the sandbox is judged by the rules as they are now, even if it is stopped.
  if not is_running then
    local plan, err = driver.kind.plan(driver)
    if not plan then return nil, err end
    plan.rules:close()
    driver.places = driver.places or plan
    describe(request, driver, plan, plan.rules)
  end
  request.id, request.protected = core.random_id(), {}
  for _, source in ipairs(driver.git and driver.git.withheld or {}) do
    request.protected[inside(driver.workspace, source) or "/"] = true
  end
  request.state = driver.state
  return (is_running and mount.ask or run_alone)(driver, request)
end

---Runs one of helpers/staging/operations.lua.
---@param driver sandbox.LocalDriver One that nobody else can start or stop meanwhile.
---@param request table
---@return table?, sandbox.Error?
function mount.run(driver, request)
  local reply, err = dispatch(driver, request)
  if err and err.interrupted then mount.recover(driver.state) end
  if reply then
    reply.patch, reply.text = reply.text, nil
  end
  return reply, err
end

---Readies the staged writes, and gives the workspace's place the arguments that mount them.
---@param driver sandbox.LocalDriver
---@param plan sandbox.Plan
---@return sandbox.Error?
function mount.prepare(driver, plan)
  driver.places = plan
  local request = describe({ operation = "mount", creates = true }, driver, plan, plan.rules)
  local made, err = run_alone(driver, request)
  if not made then return err end
  for _, place in ipairs(plan) do
    if place.target == driver.cwd and place.kind == "write" then
      place.overlay =
        { "--overlay-src", driver.workspace, "--overlay", made.upper, made.work, driver.cwd }
    end
  end
end

---@param said string What bubblewrap printed.
---@return sandbox.Error? unsupported If the overlay is why it did not start.
function mount.refusal(said)
  if not said:find("overlay") then return nil end
  local cure = said:find("Unknown option") and "Install bubblewrap 0.11 or later, not setuid."
    or "It takes Linux 5.11 or later, a state_dir on a local file system that is no overlay "
      .. "itself, and a workspace with nothing mounted inside it."
  return errors.new("unsupported", "cannot stage writes: %s\n%s Nothing was run.", said, cure)
end

return mount
