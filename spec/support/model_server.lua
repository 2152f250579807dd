-- A scripted stand-in for a model's API, and a model that talks to it.
local http_server = require "spec.support.http_server"
local json = require "sandbox.json"
local models = require "sandbox.models"

local model_server = {}

-- A response for http_server that streams these events (tables, or raw text) in small pieces.
function model_server.stream(events, ending)
  local lines = {}
  for i, event in ipairs(events) do
    local name = type(event) == "table" and event.type and "event: " .. event.type .. "\n" or ""
    lines[i] = ("%sdata: %s\n\n"):format(
      name,
      type(event) == "table" and json.encode(event) or event
    )
  end
  local headers = { ["Content-Type"] = "text/event-stream" }
  return {
    headers = headers,
    body = table.concat(lines),
    split = 23,
    delay = 0.001,
    ending = ending,
  }
end

-- A chunk of a chat completion.
function model_server.chunk(delta, finish_reason)
  return { choices = { { index = 0, delta = delta, finish_reason = finish_reason or json.null } } }
end

local Session = {}
Session.__index = Session
function Session:__close() local _ <close> = self.server end

-- Makes one model call. Its events are then in `session.events`.
function Session:complete(messages, tools)
  self.events = {}
  local request = { messages = messages or { { role = "user", content = "hi" } }, tools = tools }
  return self.model.complete(request, function(event) self.events[#self.events + 1] = event end)
end

-- The body of the Nth request, decoded.
function Session:sent(n) return json.decode(self.server:requests()[n].body) end

function model_server.start(provider, responses, config)
  local server = http_server.start(responses)
  config = config or {}
  config.provider, config.name, config.base_url = provider, "m", server.url .. "/v1"
  return setmetatable({ server = server, model = models.resolve(config) }, Session)
end

return model_server
