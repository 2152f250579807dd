local core = require "sandbox.core"

-- The rule, said slowly.
local function model(text, old, new)
  local exact = old:find("\r", 1, true)
  local function match_end(at)
    for byte in old:gmatch(".") do
      if not exact and byte == "\n" and text:sub(at, at + 1) == "\r\n" then at = at + 1 end
      if text:sub(at, at) ~= byte then return nil end
      at = at + 1
    end
    return at
  end
  local out, count, at = {}, 0, 1
  while at <= #text do
    local after = match_end(at)
    local feed = text:find("\n", at, true) or text:match("^.*()\n")
    local crlf = not exact and feed and feed > 1 and text:sub(feed - 1, feed - 1) == "\r"
    out[#out + 1] = after and (crlf and new:gsub("\r?\n", "\r\n") or new) or text:sub(at, at)
    count, at = count + (after and 1 or 0), after or at + 1
  end
  return count > 0 and table.concat(out) or nil, count
end

describe("core.edit", function()
  it("agrees with a plain model on seeded mixes of line endings", function()
    math.randomseed(5)
    local PIECES = { "a", "a", "b", "\n", "\n", "\r\n", "\r" }
    local function random(least, most)
      return (
        (".")
          :rep(math.random(least, most))
          :gsub(".", function() return PIECES[math.random(#PIECES)] end)
      )
    end
    local matched = 0
    for _ = 1, 20000 do
      local text, old, new = random(0, 12), random(1, 3), random(0, 3)
      local expected, count = model(text, old, new)
      local edited, occurrences = core.edit("/a", text, old, new, true)
      if edited ~= expected or (edited and occurrences ~= count) then
        error(("%q with %q as %q gave %q"):format(text, old, new, edited))
      end
      matched = matched + math.min(count, 1)
    end
    assert.is_true(matched > 5000)
  end)
end)
