-- Internal: the host's end of the bridge, in Lua 5.1. It sends `require` to the hidden Lua.
local connect, directory = ...
local calls =
  assert(loadfile(directory .. "/lua/sandbox/bridge/calls.lua"))(connect, directory, true)

local unpack = table.unpack or rawget(_G, "unpack")

-- Under `use_scheduler` our own coroutines make the calls. These two verbs are sent only by one
-- that can yield, and the library lets it do so when its slice is spent.
function calls.pause(verb)
  if verb == "start" or verb == "resume" then calls.request("start", calls.request("breather")) end
end

-- A task's arguments and results are the host's own business, so they are not copied.
local function without_copies(spawn)
  return function(body, ...)
    if type(body) ~= "function" then return spawn(body) end
    local count, arguments = select("#", ...), { ... }
    return spawn(function() return calls.handles.lend(body(unpack(arguments, 1, count))) end)
  end
end

local function load(name)
  local module = calls.request("require", name, package.path, not math.type)
  if name == "sandbox" then module.spawn = without_copies(module.spawn) end
  if name == "sandbox.json" then -- this one changes its argument
    local Array = getmetatable(module.array())
    function module.array(list) return setmetatable(list or {}, Array) end
  end
  return module
end

table.insert(package.searchers or rawget(package, "loaders"), 2, function(name)
  if name == "sandbox" or name:find("^sandbox%.") then return load end
end)

return load
