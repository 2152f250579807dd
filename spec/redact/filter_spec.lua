local hmac = require "sandbox.core.hmac"
local redact = require "sandbox.redact"
local sandbox = require "sandbox"
local support = require "spec.redact.support"

local masker = support.masker

local function pattern(source, strategy)
  return { rules = { { kind = "own", pattern = source, strategy = strategy } } }
end

describe("strategies", function()
  it("mask shows the last four characters of a long value only", function()
    local mask = masker {
      secrets = { "hunter2-abc", "hunter2-abcd", "ééééééé-ab] ü" },
      strategy = "mask",
    }
    assert.equal("[REDACTED:secret:****] ", mask("hunter2-abc "))
    assert.equal("[REDACTED:secret:****]", mask(support.escape("hunter2-abc", ".", "%02x")))
    assert.equal("[REDACTED:secret:****b]*ü]", mask("ééééééé-ab] ü"))
    assert.equal("[REDACTED:secret:****abcd]", mask("hunter2-abcd"))
  end)

  it("hash gives an HMAC-SHA-256 prefix, the same for every encoding", function()
    -- RFC 4231, test case 2.
    local value = "what do ya want for nothing?"
    assert.equal(
      "5bdcc146bf60754e",
      support.escape(hmac.sha256("Jefe", value):sub(1, 8), ".", "%02x")
    )
    local mask = masker { secrets = { value }, strategy = "hash", key = "Jefe" }
    assert.equal("[REDACTED:secret:5bdcc146]", mask(value))
    assert.equal("[REDACTED:secret:5bdcc146]", mask(support.base64(value)))
    local keyless = { secrets = { value }, strategy = "hash" }
    assert.not_equal(masker(keyless)(value), masker(keyless)(value))
  end)

  it("block withholds from the match on, and names only the kind", function()
    local filter = redact.filter { secrets = { "hunter2-abc" }, strategy = "block" }()
    assert.equal("a ", filter("a hunt"))
    local passed, err = filter("er2-abc b\n")
    assert.is_nil(passed)
    assert.same(
      { code = "blocked", message = "the text is withheld: it holds a value of the kind secret" },
      err
    )
    assert.same({ nil, err }, { filter("more\n") })
    assert.same({ nil, err }, { filter(nil) })
  end)

  it("are set by kind, and the strictest names overlapping matches", function()
    local mask = masker {
      secrets = { "hunter2-abc" },
      strategy = "mask",
      rules = { { kind = "email", strategy = "redact" }, { kind = "id", pattern = "abc-\\d+" } },
    }
    assert.equal("[REDACTED:email] ", mask("hunter2-abc@example.org "))
    assert.equal("[REDACTED:secret:****]", mask("hunter2-abc-12345"))
    local blocks =
      masker { secrets = { "hunter2-abc" }, rules = { { kind = "secret", strategy = "block" } } }
    assert.is_nil(blocks("hunter2-abc"))
  end)
end)

describe("an operator's pattern", function()
  it("may use anchors, look-around, \\K and several lines", function()
    assert.equal(
      "a T-1\r\n[REDACTED:own]\r\nT-3x",
      masker(pattern "^T-\\d$")("a T-1\r\nT-2\r\nT-3x")
    )
    assert.equal("pw=[REDACTED:own] b", masker(pattern "pw=\\K\\S+")("pw=abc b"))
    assert.equal("id [REDACTED:own]; 2;", masker(pattern "(?<=id )\\d+(?=;)")("id 1; 2;"))
    assert.equal("[REDACTED:own] <", masker(pattern "(?s)<.*?>")("<a\nb> <"))
    assert.equal("b[REDACTED:own]b", masker(pattern "x*")("bxxb"))
  end)

  it("leaves placeholders alone, but not a secret dressed as one", function()
    assert.matches("^%[REDACTED:own:%x+%] b$", masker(pattern("[A-Z]+|\\d+", "hash"))("ABC b"))
    assert.equal(
      "[REDACTED:[REDACTED:secret]]",
      masker { secrets = { "abcde" } }("[REDACTED:abcde]")
    )
  end)

  it("withholds text on which it goes over a limit", function()
    local _, err = support.stream(redact.filter(pattern "(a+)+b"), ("a"):rep(60) .. "!b\n")
    assert.equal("blocked", err.code)
    assert.matches("pattern for own went over its limits", err.message)
    _, err = support.stream(redact.filter(pattern "(?:\\w\\w)++@"), ("a"):rep(250000) .. " @")
    assert.matches("pattern for own went over its limits", err.message)
  end)

  it("withholds a candidate of over 256 KiB, for any chunking", function()
    local factory = redact.filter(pattern "<[^>]*>")
    for _, size in ipairs { 1, 5000, 1 << 20 } do
      assert.equal("[REDACTED:own]", support.stream(factory, "<" .. ("a"):rep(262142) .. ">", size))
      local _, err = support.stream(factory, "<" .. ("a"):rep(262143) .. ">", size)
      assert.equal("the text is withheld: a possible own in it runs past 256 KiB", err.message)
    end
  end)
end)

describe("a stream", function()
  local factory = redact.filter { secrets = { "hunter2-abc" } }

  it("passes at once what cannot begin a match", function()
    local filter = factory()
    for _, chunk in ipairs {
      "compile",
      "... ",
      "/usr/local/share/data\n",
      "step 6\n",
      "data\n",
      "[1/2] ",
      "Password: ",
      "---\n",
    } do
      assert.equal(chunk, filter(chunk))
    end
    assert.equal("a ", filter("a hunt"))
    assert.equal("hunted\n", filter("ed\n"))
    assert.equal("[REDACTED:secret]\n", filter("hunter2-abc\n"))
  end)

  it("starts afresh after a flush", function()
    local filter = factory()
    assert.same({ "", "hunt", "er2-abc\n" }, { filter("hunt"), filter(nil), (filter("er2-abc\n")) })
  end)

  it("gets through text made of near-matches", function()
    local all = { { kind = "email" }, { kind = "ip" }, { kind = "credit_card" } }
    local every = redact.filter { secrets = { "hunter2-abc" }, rules = all }
    local header = support.private_key(support.seeded(1)):match("[^\n]*")
    for _, unit in ipairs {
      "hunter2-ab",
      "eyJ",
      "eyJ-",
      "sk-",
      "-",
      header,
      "a",
      "a.",
      "a@",
      "1:",
      "4 ",
      "[",
    } do
      local text = unit:rep(300000 // #unit) .. "!"
      assert.is_true(text == support.stream(every, text), unit)
    end
  end)

  it("gives the frame back during a large chunk", function()
    local text, steps = ("a line of a log\n"):rep(1 << 18), 0
    local task = sandbox.spawn(function() return factory()(text) end)
    while sandbox.step(0) do
      steps = steps + 1
    end
    assert.is_true(task:wait() == text and steps > 10)
  end)
end)

describe("the options", function()
  for message, options in pairs {
    ["secrets%[1%] is not set"] = { secrets = { os.getenv("NO_SUCH_VARIABLE") } },
    ["secrets%[2%] is not set"] = { secrets = { "a", nil, "b" } },
    ["secrets%[2%] is empty"] = { secrets = { "a", "" } },
    ["secrets%[1%] is over 32 KiB"] = { secrets = { ("a"):rep(40000) } },
    ["the variable NO_SUCH_VARIABLE is not set"] = { secrets_env = { "NO_SUCH_VARIABLE" } },
    ['did you mean "email"'] = { rules = { { kind = "mail" } } },
    ["kind must be 1 to 64 letters"] = { rules = { { kind = "a]", pattern = "a" } } },
    ["missing closing parenthesis at byte 2 of %(a"] = pattern "(a",
    ["strategy must be one of"] = { strategy = "drop" },
  } do
    it("are refused with: " .. message, function()
      assert.error_matches(function() redact.filter(options) end, message)
    end)
  end
end)
