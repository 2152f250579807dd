-- Internal: what crosses the bridge uncopied. Functions, objects and metatables stay where they
-- are, and the other side gets a proxy. csrc/modules/bridge/page.c copies everything else.
-- Both Luas run this file, so it is written in Lua 5.1.
local make_proxy = ...

local unpack = table.unpack or rawget(_G, "unpack")

-- What the other side has a proxy for. It tells how often it got an id when it gives that up.
local exported, ids, times_sent, last_id = {}, {}, {}, 0
-- Our proxies. A key outlasts the finalizers that could still use it, and a value does not.
local proxies = setmetatable({}, { __mode = "v" })
local id_of = setmetatable({}, { __mode = "k" })
local times_got = {}
local canary = setmetatable({ {} }, { __mode = "v" }) -- gone after each cycle of the collector

local Lent = {}

local handles = { exported = exported, id_of = id_of, canary = canary }

---Functions that only store their arguments, and so must get tables uncopied.
---@type table<function, true>
handles.keepers = {}
---Whether the other side would round an integer over 2^53. It then gets a proxy.
handles.rounds_integers = false

---Makes tables cross as proxies, so that they come back as themselves.
function handles.lend(...)
  local list = { ... }
  for i, value in pairs(list) do
    if type(value) == "table" and not id_of[value] then list[i] = setmetatable({ value }, Lent) end
  end
  return unpack(list, 1, select("#", ...))
end

local function has_behaviour(meta)
  return rawget(meta, "__index")
    or rawget(meta, "__call")
    or rawget(meta, "__close")
    or rawget(meta, "__gc")
    or rawget(meta, "__shared")
end

local function kind_of(value, asked)
  if asked == "mark" then return rawget(value, "__tostring") and "text mark" or "mark" end
  if asked then return "object" end
  local kind = type(value)
  if kind == "function" then return handles.keepers[value] and "keeper" or "function" end
  if kind == "number" then return handles.rounds_integers and "object" end
  return (kind ~= "table" or has_behaviour(debug.getmetatable(value))) and "object"
end

---Counts a value as sent, or returns nothing if it is to be copied.
---@param value any No proxy, and nothing that is always copied.
---@param asked? "mark"|"object" A mark is the metatable of a table that is copied.
---@return integer? id, string? kind
function handles.export(value, asked)
  if debug.getmetatable(value) == Lent then
    value, asked = value[1], "object"
  end
  local kind = kind_of(value, asked)
  if not kind then return end
  local id = ids[value]
  if not id then
    last_id = last_id + 1
    id = last_id
    ids[value], exported[id], times_sent[id] = id, value, 0
  end
  times_sent[id] = times_sent[id] + 1
  return id, kind
end

---@param id integer
---@param kind string
---@return table|function proxy
function handles.import(id, kind)
  local proxy = proxies[id] or make_proxy(kind)
  proxies[id], id_of[proxy], times_got[id] = proxy, id, (times_got[id] or 0) + 1
  return proxy
end

---Lets go of a value at once, if the other side has a proxy for it that it will not use again.
function handles.revoke(value)
  local id = ids[value]
  if id then
    ids[value], exported[id] = nil, false
  end
end

---@return table<integer, integer> times_got For the ids whose proxies have been collected.
function handles.collected()
  local alive, gone = {}, {}
  canary[1] = {}
  for _, id in pairs(id_of) do
    alive[id] = true
  end
  for id, times in pairs(times_got) do
    if not alive[id] then
      gone[id], times_got[id] = times, nil
    end
  end
  return gone
end

---Takes an entry of the other side's `collected`.
---@return any value If that side can no longer reach it.
function handles.release(id, times)
  times_sent[id] = times_sent[id] - times
  if times_sent[id] > 0 then return nil end
  local value = exported[id]
  ids[value], exported[id], times_sent[id] = nil, nil, nil
  return value
end

return handles
