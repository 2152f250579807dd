-- Internal: calls across the bridge. Both Luas run this file, so it is written in Lua 5.1.
--
-- A caller that cannot yield has the function run at once. One that can gets a coroutine of the
-- other side to serve it, and until that ends the two take turns as if they shared one stack. So a
-- task that waits inside a host's tool yields with no C frame in its way, and so does the host.
local connect, directory, is_host = ...

local calls = {}
local exchange, handles, call, follow, request

local resume, running, yield = coroutine.resume, coroutine.running, coroutine.yield
local unpack = table.unpack or rawget(_G, "unpack")
local MESSAGE = {} -- tells our yields from those of the code that we run
local serving = setmetatable({}, { __mode = "kv" })
local servers = setmetatable({}, { __mode = "k" }) -- by caller, while it runs what that asked for

-- Lua 5.1 cannot yield inside pcall, and before 5.3 only the stack tells what is in the way.
local pcall_yields = not coroutine.wrap(function() return pcall(yield) == false end)()
local can_yield = coroutine.isyieldable
  or function()
    local thread, is_main = running()
    if is_main or not thread then return false end
    for level = 2, math.huge do
      local frame = debug.getinfo(level, "Sf")
      if not frame then return true end
      local is_passable = pcall_yields and (frame.func == pcall or frame.func == xpcall)
      if frame.what == "C" and not is_passable then return false end
    end
  end

local function run(action, ...) return true, action(...) end

local function relay(thread, ok, ...)
  if not ok then return false, ... end
  if coroutine.status(thread) == "dead" then return ... end
  return relay(thread, resume(thread, yield(...)))
end

local function try(...)
  if pcall_yields then return pcall(...) end
  local thread = coroutine.create(run)
  serving[thread], servers[thread] = serving[running()], servers[running()]
  return relay(thread, resume(thread, ...))
end

local function protected(...) return pcall(...) end

-- Only the host's tables have an identity that its code may rely on.
local function lend(...)
  if is_host then return handles.lend(...) end
  return ...
end

local function outcome(ok, ...)
  if ok then return "return", ... end
  if handles.id_of[getmetatable((...))] then return "raise", ... end -- the library's own error
  return "raise", lend((...))
end

local function report(thread, ok, ...)
  if not ok then return outcome(false, ...) end
  if coroutine.status(thread) == "dead" then return outcome(...) end
  if rawequal((...), MESSAGE) then return select(2, ...) end
  local is_preempted = debug.getinfo(thread, 0, "S").what ~= "C" -- by a hook, as in HAProxy
  if is_preempted then return report(thread, resume(thread)) end
  return "yield", thread, lend(...)
end

local function closer(object)
  local meta = debug.getmetatable(object)
  return meta and rawget(meta, "__close")
end

local OPERATIONS = {
  set = function(object, key, value) object[key] = value end,
  length = function(object) return #object end,
  text = tostring,
  closer = closer,
  breather = function() return calls.pause end,
  require = function(...) return calls.require(...) end,
}

function OPERATIONS.get(object, key)
  local value = object[key]
  if value == nil and key == "close" and not is_host then return closer(object) end -- no <close>
  local meta = debug.getmetatable(object)
  local class = meta and rawget(meta, "__index")
  return lend(value), type(value) == "function" and type(class) == "table" and class[key] == value
end

function OPERATIONS.entries(object)
  local entries = {}
  for key, value in pairs(object) do
    entries[lend(key)] = lend(value)
  end
  return entries
end

-- A sandbox ends when it is collected, so the hidden Lua must not wait for garbage of its own.
local cycles_owed = 0

function OPERATIONS.release(collected)
  for id, times in pairs(collected) do
    local value = handles.release(id, times)
    if not is_host and closer(value) then cycles_owed = 2 end
  end
end

local function dispatch(verb, subject, ...)
  if verb == "run" then return outcome(pcall(subject, ...)) end
  if verb == "resume" then return report(subject, resume(subject, ...)) end
  if verb ~= "start" then return outcome(pcall(OPERATIONS[verb], subject, ...)) end
  local thread = coroutine.create(pcall_yields and protected or run)
  serving[thread] = thread
  return report(thread, resume(thread, subject, ...))
end

-- For as long as either message has more pages, the reply has a link, which the next page takes.
-- The reply's values come with its first page, and later ones only fill their tables.
local function finish(verb, draft, copies, link, ...)
  if not link then return follow(...) end
  calls.pause(verb)
  if not ... then return finish(verb, exchange(draft, copies, link)) end
  return finish(verb, draft, copies, (select(3, exchange(nil, copies, link))), ...)
end

local function reply(server, outer, ...)
  servers[running()] = outer
  return finish("resume", exchange(nil, nil, nil, "resume", server, outcome(...)))
end

function follow(verb, ...)
  if verb == "return" then return ... end
  if verb == "raise" then error((...), 0) end
  if verb == "call" then return follow(yield(MESSAGE, outcome(try(...)))) end
  local server, outer = ..., servers[running()]
  if verb == "yield" then return request("resume", server, lend(yield(select(2, ...)))) end
  servers[running()] = server
  return reply(server, outer, try(select(2, ...)))
end

function request(verb, ...) return finish(verb, exchange(nil, nil, nil, verb, ...)) end

function call(proxy, ...)
  if not can_yield() then return request("run", proxy, ...) end
  local thread = running()
  if serving[thread] then return follow(yield(MESSAGE, "ask", serving[thread], proxy, ...)) end
  if servers[thread] then return request("resume", servers[thread], "call", proxy, ...) end
  return request("start", proxy, ...)
end

local function text(value) return request("text", value) end
local function concat(left, right) return tostring(left) .. tostring(right) end

-- The library's classes never change, so the host asks for each method of an object only once.
local methods = setmetatable({}, { __mode = "k" })

local function get(object, key)
  local known = methods[object]
  if known and known[key] then return known[key] end
  local value, is_method = request("get", object, key)
  if is_method and is_host then
    methods[object] = known or {}
    methods[object][key] = value
  end
  return value
end

local function set(object, key, value)
  methods[object] = nil
  request("set", object, key, lend(value))
end

local Object = {
  __index = get,
  __newindex = set,
  __len = function(self) return request("length", self) end,
  __pairs = function(self) return next, request("entries", self) end,
  __close = function(self, fault) request("closer", self)(self, fault) end,
  __call = call,
  __tostring = text,
  __concat = concat,
}

local function make_proxy(kind)
  local proxy
  if kind == "function" then
    proxy = function(...) return call(proxy, ...) end
  elseif kind == "keeper" then
    proxy = function(...) return call(proxy, lend(...)) end
  else
    proxy =
      setmetatable(kind == "text mark" and { __tostring = text, __concat = concat } or {}, Object)
  end
  return proxy
end

-- `held` has the copies of a request's tables, or is the draft of a reply that has more pages.
local function answer(held, is_last, ...)
  if cycles_owed > 0 and collectgarbage("step", 0) then cycles_owed = cycles_owed - 1 end
  if is_last and ... then return nil, nil, dispatch(...) end
  if ... then held.given = { n = select("#", ...), ... } end
  handles.revoke(held)
  if not is_last then return nil, handles.lend(held) end
  if not held.given then return held, nil end
  return nil, nil, dispatch(unpack(held.given, 1, held.given.n))
end

local function sweep()
  local collected = handles.collected()
  if next(collected) then request("release", collected) end
end

local make_handles = assert(loadfile(directory .. "/lua/sandbox/bridge/handles.lua"))
-- Debian 12's LuaJIT can spin for ever when a finalizer enters a `pairs` loop that it has compiled.
local jit = package.loaded.jit
if jit then
  jit.off(true, true)
  jit.off(make_handles, true)
end

handles = make_handles(make_proxy)
exchange = connect(
  answer,
  handles.export,
  handles.import,
  sweep,
  handles.exported,
  handles.id_of,
  handles.canary
)
calls.handles, calls.request = handles, request

return calls
