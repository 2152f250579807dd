-- What the agent's specs share.
local json = require "sandbox.json"
local sandbox = require "sandbox"

local support = {}

-- A reply that calls tools: calls("ls", { path = "." }, "glob", { ... }).
function support.calls(...)
  local given, calls = { ... }, {}
  for i = 1, #given, 2 do
    calls[#calls + 1] = { name = given[i], args = given[i + 1] }
  end
  return { tool_calls = calls }
end

-- An agent whose model gives `replies` in turn and then "done". Also gives the requests it got.
function support.agent(replies, config)
  local requests = {}
  config = config or {}
  config.model = function(request)
    requests[#requests + 1] = request
    return replies[#requests] or { content = "done" }
  end
  return sandbox.agent(config), requests
end

-- The content of each tool message.
function support.results(run)
  local found = {}
  for _, message in ipairs(run.messages) do
    if message.role == "tool" then found[#found + 1] = message.content end
  end
  return found
end

-- The text that the model gets for one call.
function support.call(config, name, args)
  return support.results(assert(support.agent({ support.calls(name, args) }, config):run("go")))[1]
end

-- A tool named "note", and the list of the arguments that it ran with.
function support.note()
  local ran = {}
  local function run(args)
    ran[#ran + 1] = args
    return "noted"
  end
  return { name = "note", run = run }, ran
end

-- An `on_event`, the events it got, and a function that joins one field of those of one type.
function support.listen()
  local events = {}
  local function joined(kind, field)
    local parts = {}
    for _, event in ipairs(events) do
      if not kind or event.type == kind then parts[#parts + 1] = event[field] end
    end
    return table.concat(parts, kind and "" or " ")
  end
  return function(event) events[#events + 1] = event end, events, joined
end

-- A middleware that masks ann@example.org, also across chunks, and withholds text with TOPSECRET.
support.masking = {
  filter = function()
    local held = ""
    return function(chunk)
      held = held .. (chunk or "")
      if held:find("TOPSECRET") then return nil, { code = "blocked", message = "classified" } end
      local ready = chunk and (held:match("^.*%s") or "") or held
      held = held:sub(#ready + 1)
      return (ready:gsub("ann@example%.org", "[MAIL]"))
    end
  end,
}

function support.mentions(value, text) return json.encode(value):find(text, 1, true) ~= nil end

function support.code(value, err) return value == nil and err.code end

return support
