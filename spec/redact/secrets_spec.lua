local redact = require "sandbox.redact"
local support = require "spec.redact.support"

local base64, escape, wrap = support.base64, support.escape, support.wrap
local R = "[REDACTED:secret]"

describe("a known secret", function()
  local SECRET = 'p@ss "w/rd"+?>~\\é😀%41'
  local mask = support.masker { secrets = { SECRET, "hunter2-abc" } }

  it("is masked wherever it stands", function()
    assert.equal(R, mask(SECRET))
    assert.equal("https://" .. R .. "@example.org", mask("https://hunter2-abc@example.org"))
    assert.equal("x" .. R .. R .. "\0\255", mask("xhunter2-abchunter2-abc\0\255"))
    assert.equal("hunter2-abd Hunter2-abc\n", mask("hunter2-abd Hunter2-abc\n"))
  end)

  it("is masked URL-encoded, whichever bytes are escaped", function()
    for _, class in ipairs { "[^%w]", "[^%w/@+?~]", "." } do
      for _, format in ipairs { "%%%02X", "%%%02x" } do
        local encoded = escape(SECRET, class, format)
        assert.equal("?q=" .. R .. "&r", mask("?q=" .. encoded .. "&r"))
        assert.equal(R, mask((encoded:gsub("%%20", "+"))))
      end
    end
  end)

  it("is masked JSON-escaped, once or twice", function()
    local once = SECRET:gsub('["\\]', "\\%0")
    local ascii = once:gsub("é", "\\u00e9"):gsub("😀", "\\uD83D\\ude00"):gsub("[/]", "\\/")
    for _, encoded in ipairs {
      once,
      ascii,
      (once:gsub(">", "\\u003e")),
      (once:gsub('["\\]', "\\%0")),
    } do
      assert.equal('{"a":"' .. R .. '"}', mask('{"a":"' .. encoded .. '"}'))
    end
  end)

  it("is masked as hex, in both cases, wrapped or spaced", function()
    for _, format in ipairs { "%02x", "%02X" } do
      assert.equal("00" .. R .. "09", mask(escape("\0" .. SECRET .. "\t", ".", format)))
      assert.equal(R, mask(wrap(escape(SECRET, ".", format), 20)))
      assert.equal(" " .. R, mask(escape(SECRET, ".", " " .. format)))
      assert.equal(":" .. R, mask(escape(SECRET, ".", ":" .. format)))
    end
  end)

  it("is masked as base64, in both alphabets, at any alignment and wrapped anywhere", function()
    assert.equal(R .. "\n", mask(base64("hunter2-abc") .. "\n"))
    for before = 0, 60 do
      local encoded = base64(("\0"):rep(before) .. SECRET .. "\0\0\0")
      local forms = {
        encoded,
        (encoded:gsub("[+/=]", { ["+"] = "-", ["/"] = "_", ["="] = "" })),
        escape(encoded, "[+/]", "%%%02X"),
        wrap(encoded, 64),
        wrap(encoded, 76, "\r\n"),
        wrap(encoded, 20, "\n    "),
        wrap(encoded, 60, "\\n"),
        wrap(encoded, 16),
      }
      for _, form in ipairs(forms) do
        -- Zero bytes are "A"; the digit before the match has at most four bits of the secret.
        local left = mask(form):gsub("\\n", ""):gsub("[%s=]", "")
        assert.matches("^A*.?%[REDACTED:secret%]A*$", left)
      end
    end
  end)

  it("of several lines is masked with either line ending, encoded, or a line at a time", function()
    local lines = { "first line of the secret value", "second", "the third line, which is long" }
    for _, listed in ipairs { "\n", "\r\n" } do
      local masks = support.masker { secrets = { table.concat(lines, listed) .. listed } }
      for _, ending in ipairs { "\n", "\r\n" } do
        local text = table.concat(lines, ending)
        assert.equal("<" .. R .. ">", masks("<" .. text .. ">"))
        assert.equal(R, masks(base64(text)))
        assert.equal(R, masks(escape(text, "[^%w]", "%%%02X")))
        assert.equal(R, masks((text:gsub("\r", "\\r"):gsub("\n", "\\n"))))
      end
      assert.equal("3: " .. R .. "\n", masks("3: " .. lines[3] .. "\n"))
    end
  end)

  it("may be one byte, or overlap itself or another", function()
    assert.equal("a" .. R .. "b", support.masker { secrets = { "#" } }("a#b"))
    assert.equal(R .. "!", support.masker { secrets = { "abab" } }("ababab!"))
    assert.equal(R, support.masker { secrets = { "abcdef", "defghi", "cd" } }("abcdefghi"))
  end)

  it("is masked in part where a stream ends in it", function()
    assert.equal("x " .. R, mask("x hunter2-a"))
    assert.equal("the hunt", mask("the hunt"))
    local filter = redact.filter { secrets = { "hunter2-abc" } }()
    assert.equal("the ", filter("the hunt"))
    assert.equal(R, filter(nil, true))
  end)

  it(
    "comes from the environment",
    function()
      assert.equal(
        R .. "\n",
        support.masker { secrets_env = { "LUA_CPATH" } }(os.getenv("LUA_CPATH") .. "\n")
      )
    end
  )
end)
