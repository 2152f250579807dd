-- Internal: encodes an OTLP export request, given in its JSON form, as protobuf.
local protobuf = {}

local function varint(number)
  local bytes = {}
  repeat
    local rest = number >> 7
    bytes[#bytes + 1], number = number & 0x7F | (rest ~= 0 and 0x80 or 0), rest
  until number == 0
  return string.char(table.unpack(bytes))
end

-- Each gives the wire type and the bytes.
local function text(value) return 2, varint(#value) .. value end
local function integer(value) return 0, varint(tonumber(value)) end
local function time(value) return 1, ("<i8"):pack(value) end
local function hex(value)
  return text((value:gsub("..", function(pair) return string.char(tonumber(pair, 16)) end)))
end

-- A field is { name, number, type }.
local function encode(fields, message)
  local out = {}
  for _, field in ipairs(fields) do
    local value = message[field[1]]
    for _, item in ipairs(field.repeated and value or { value }) do
      local wire_type, bytes = field[3](item)
      out[#out + 1] = varint(field[2] << 3 | wire_type) .. bytes
    end
  end
  return table.concat(out)
end

local function message(fields)
  return function(value) return text(encode(fields, value)) end
end

local VALUE = message { { "stringValue", 1, text }, { "intValue", 3, integer } }
local ATTRIBUTE = message { { "key", 1, text }, { "value", 2, VALUE } }
local EVENT = message {
  { "timeUnixNano", 1, time },
  { "name", 2, text },
  { "attributes", 3, ATTRIBUTE, repeated = true },
}
local SPAN = message {
  { "traceId", 1, hex },
  { "spanId", 2, hex },
  { "parentSpanId", 4, hex },
  { "name", 5, text },
  { "kind", 6, integer },
  { "startTimeUnixNano", 7, time },
  { "endTimeUnixNano", 8, time },
  { "attributes", 9, ATTRIBUTE, repeated = true },
  { "events", 11, EVENT, repeated = true },
  { "status", 15, message { { "message", 2, text }, { "code", 3, integer } } },
}
local SCOPE_SPANS = message {
  { "scope", 1, message { { "name", 1, text }, { "version", 2, text } } },
  { "spans", 2, SPAN, repeated = true },
}
local RESOURCE_SPANS = message {
  { "resource", 1, message { { "attributes", 1, ATTRIBUTE, repeated = true } } },
  { "scopeSpans", 2, SCOPE_SPANS, repeated = true },
}

---@param request table
---@return string
function protobuf.request(request)
  return encode({ { "resourceSpans", 1, RESOURCE_SPANS, repeated = true } }, request)
end

---Whether a response has a `partial_success` with some `rejected_spans`.
---@param response string
---@return boolean
function protobuf.rejects(response) return response:find("^\n[\x80-\xFF]*.\8[^\0]") ~= nil end

return protobuf
