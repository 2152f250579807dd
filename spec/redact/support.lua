-- What the redaction specs share. Keys are put together here, so that no file holds one.
local redact = require "sandbox.redact"

local support = {}

local ALNUM = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

-- A generator of its own, as math.random's state is shared: random(n) is from 1 to n.
function support.seeded(seed)
  return function(n)
    seed = seed * 6364136223846793005 + 1442695040888963407
    return (seed >> 33) % n + 1
  end
end

function support.text(random, size, alphabet)
  alphabet = alphabet or ALNUM
  return (
    ("."):rep(size):gsub(".", function()
      local at = random(#alphabet)
      return alphabet:sub(at, at)
    end)
  )
end

function support.base64(bytes)
  local digits = ALNUM .. "+/"
  return (
    bytes:gsub("..?.?", function(group)
      local number, out = string.unpack(">I3", group .. "\0\0"), ""
      for i = 0, #group do
        local at = (number >> 18 - 6 * i & 63) + 1
        out = out .. digits:sub(at, at)
      end
      return out .. ("="):rep(3 - #group)
    end)
  )
end

function support.escape(bytes, class, format)
  return (bytes:gsub(class, function(byte) return format:format(byte:byte()) end))
end

function support.wrap(text, width, ending)
  return (text:gsub(("."):rep(width), "%0" .. (ending or "\n")))
end

function support.private_key(random, label, ending)
  local body = support.wrap(support.base64(support.text(random, 250)), 64)
  local frame = "-----%s " .. (label or "RSA ") .. "PRIVATE KEY-----"
  local block = frame:format("BEGIN") .. "\n" .. body .. "\n" .. frame:format("END")
  return (block:gsub("\n", ending or "\n"))
end

-- Passes `text` through a new stream, in chunks of `size` bytes or of what `size()` gives.
function support.stream(factory, text, size)
  local filter, pieces, at = factory(), {}, 1
  repeat
    local length = type(size) == "function" and size() or size or #text
    local chunk = at <= #text and text:sub(at, at + length - 1) or nil
    local piece, err = filter(chunk)
    if not piece then return nil, err end
    pieces[#pieces + 1], at = piece, at + length
  until not chunk
  return table.concat(pieces)
end

-- A function that filters a text, and checks that chunking and a second pass change nothing.
function support.masker(options)
  local factory = redact.filter(options)
  return function(text)
    local whole, err = support.stream(factory, text)
    for _, size in ipairs { 1, 3, 17 } do
      local chunked = support.stream(factory, text, size)
      assert(chunked == whole, ("chunks of %d give %s, not %s"):format(size, chunked, whole))
    end
    assert(not whole or support.stream(factory, whole) == whole, "a second pass changes the text")
    return whole, err
  end
end

return support
