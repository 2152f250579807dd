-- Internal: the process that has a running sandbox's staged writes open. It watches both sides,
-- answers every host on the socket staged/attendant, and ends with the sandbox.
local Store = require "sandbox.helpers.staging.store"
local exchange = require "sandbox.helpers.stage.exchange"
local files = require "sandbox.helpers.stage.files"
local notes = require "sandbox.helpers.staging.notes"
local operations = require "sandbox.helpers.staging.operations"
local stage = require "sandbox.stage"

local attendant = {}

local DOOR = "attendant"
-- For jobs, which run between operations. A look that takes long is repeated less often.
local TICK_SECONDS, IDLE_SHARE = 0.2, 10

---Before Linux 6.5, inotify does not report a write through an overlay on the file beneath.
local function hears_writes()
  local file <close> = io.open("/proc/sys/kernel/osrelease")
  local major, minor = (file and file:read("a") or ""):match("^(%d+)%.(%d+)")
  return major ~= nil and major * 100 + minor >= 605
end

local function has_ended(store) return stage.await({ store.guest }, 0) ~= nil end

local function perform(store, hosts, host, request)
  store:obey(request)
  hosts[host] = request.commands or hosts[host]
  if not store.behind then notes.start(store) end
  if operations[request.operation] then
    request.store, request.confirm = store, function() return not has_ended(store) end
    return operations[request.operation](request)
  end
  notes.update(store)
  for other, commands in pairs(hosts) do
    request.is_alone = request.is_alone and (other == host or commands == 0)
  end
  if request.is_alone then notes.begin(store) end
end

local function serve(store, door)
  local hosts, pause = {}, 0 -- how many commands each host runs
  while true do
    local watched = { store.guest, door }
    for host in pairs(hosts) do
      watched[#watched + 1] = host
    end
    local ready = stage.await(watched, pause)
    if ready == store.guest then return end
    if ready == door then
      local host = stage.accept(door)
      if host then hosts[host] = 0 end
    elseif ready then
      stage.turn_to(ready)
      local request = exchange.next_request()
      if request and not stage.is_alone() then -- a host that has hung up may have gone on
        exchange.reply(files.attempt(function()
          local ok, reply = store:attempt(perform, store, hosts, ready, request)
          return not ok and error(reply, 0) or reply
        end))
      else
        hosts[ready] = nil
        stage.close(ready)
      end
    else
      local started = os.clock()
      store:attempt(store.behind and notes.update or notes.start, store)
      pause = math.max(TICK_SECONDS, IDLE_SHARE * (os.clock() - started))
    end
  end
end

---Replies once the attendant listens.
---@param request table What `Store.open` takes; `keeper`, that one's process id; and `detaches`.
function attendant.start(request)
  local store = Store.open(request)
  store.view, store.guest = stage.find_view(request.keeper, request.cwd)
  store.hears_writes = hears_writes()
  stage.remove(store.root, DOOR) -- each leaves it, so that it can be reached until it has ended
  local door = stage.listen(store.root, DOOR)
  if request.detaches and not stage.detach() then return end
  if not request.detaches then exchange.reply {} end
  collectgarbage("generational")
  store:reserve()
  pcall(serve, store, door)
  local is_last = has_ended(store)
  stage.leave(store.view)
  store.view = nil
  -- An unnamed sandbox's files are being removed by now, and nothing here makes a new one.
  if is_last and store.behind and pcall(notes.update, store) and not store.failure then
    store.noted = nil
    pcall(store.flush, store)
  end
  os.exit(true)
end

return attendant
