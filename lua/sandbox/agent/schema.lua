-- Internal: checks a model's arguments against the common part of JSON Schema.
local json = require "sandbox.json"
local options = require "sandbox.options"
local text = require "sandbox.agent.text"

local schema = {}

local function kind_of(value)
  if value == json.null then return "null" end
  if type(value) ~= "table" then return type(value) end
  return json.is_array(value) and "array" or "object"
end

local function has_type(value, wanted)
  if type(wanted) == "table" then
    for _, one in ipairs(wanted) do
      if has_type(value, one) then return true end
    end
    return false
  end
  if wanted == "integer" then return type(value) == "number" and math.tointeger(value) ~= nil end
  -- A model written in Lua has only one empty table.
  if wanted == "array" and type(value) == "table" and next(value) == nil then return true end
  return kind_of(value) == wanted
end

local function check_range(name, size, least, most, unit)
  if least and size < least then return ("%s must be at least %s%s"):format(name, least, unit) end
  if most and size > most then return ("%s must be at most %s%s"):format(name, most, unit) end
end

local function check_choice(name, value, choices)
  local given = json.encode(value)
  for _, choice in ipairs(choices) do
    if choice == value or json.encode(choice) == given then return end
  end
  return ("%s must be one of %s"):format(name, json.encode(choices))
end

local check

local function check_object(prefix, object, rule, closed)
  local properties, others = rule.properties or {}, rule.additionalProperties
  for key, value in pairs(object) do
    local property, fault = properties[key], nil
    local nullable = type(property) == "table" and has_type(json.null, property.type)
    if value == json.null and (prefix == "" or (property and not nullable)) then
      object[key] = nil
    elseif property == nil and (closed or others == false) then
      local nearest = options.nearest(key, properties)
      local hint = nearest and ("did you mean %s?"):format(prefix .. nearest) or "there are none"
      fault = ("%s%s is not an argument; %s"):format(prefix, key, hint)
    else
      fault = check(prefix .. tostring(key), value, property or others)
      if not fault and type(property) == "table" and property.type == "integer" then
        object[key] = math.tointeger(value)
      end
    end
    if fault then return fault end
  end
  for _, key in ipairs(rule.required or {}) do
    local property = properties[key]
    local nullable = type(property) == "table" and has_type(json.null, property.type)
    if object[key] == nil and not nullable then return ("%s%s is required"):format(prefix, key) end
  end
end

local function check_list(name, list, rule)
  for i, item in ipairs(list) do
    local fault = check(("%s[%d]"):format(name, i - 1), item, rule.items)
    if fault then return fault end
  end
  return check_range(name, #list, rule.minItems, rule.maxItems, " items long")
end

local function check_any(name, value, rules)
  local faults = {}
  for i, rule in ipairs(rules) do
    faults[i] = check(name, value, rule)
    if not faults[i] then return end
  end
  return table.concat(faults, ", or ")
end

function check(name, value, rule)
  if type(rule) ~= "table" then return end
  local kind = kind_of(value)
  if rule.type and not has_type(value, rule.type) then
    local wanted = type(rule.type) == "table" and table.concat(rule.type, " or ") or rule.type
    return ("%s must be of type %s, not %s"):format(name, wanted, kind)
  end
  local choices = rule.enum or (rule.const ~= nil and { rule.const })
  local alternatives = rule.anyOf or rule.oneOf
  local fault = choices and check_choice(name, value, choices)
    or alternatives and check_any(name, value, alternatives)
  if fault then return fault end
  if kind == "number" then return check_range(name, value, rule.minimum, rule.maximum, "") end
  if kind == "string" and (rule.minLength or rule.maxLength) then
    return check_range(name, text.length(value), rule.minLength, rule.maxLength, " characters long")
  end
  if kind == "array" or rule.type == "array" then return check_list(name, value, rule) end
  if kind == "object" then return check_object(name .. ".", value, rule) end
end

---Drops null arguments and makes whole numbers integers, in place.
---@param args table
---@param rule table
---@param closed? boolean Refuses names that the schema does not list.
---@return string? fault
function schema.check(args, rule, closed) return check_object("", args, rule, closed) end

return schema
