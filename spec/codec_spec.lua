local codec = require "sandbox.services.codec"

describe("the helpers' codec", function()
  it("writes and reads each value as Lua's %q does, which stored files rest on", function()
    local values =
      { true, false, 0, -7, math.maxinteger, math.mininteger, 1.5, -0.1, 1e300, 5e-324 }
    for _, value in ipairs { math.huge, -math.huge, "", "n\nn\\n", ("long\0"):rep(2000) } do
      values[#values + 1] = value
    end
    for byte = 0, 255 do
      values[#values + 1] = ("%c1%c"):format(byte, byte)
    end
    for _, value in ipairs(values) do
      local text = ("{[%q]={[1]=%q,},}"):format(value, value)
      assert.equal(text, codec.encode { [value] = { value } })
      for _, stored in ipairs { text, text:gsub("\n", "n") .. "\n" } do
        local read = codec.decode(stored)[value][1]
        assert.same({ value, math.type(value) }, { read, math.type(read) })
      end
    end
    assert.equal("float", math.type(codec.decode(codec.encode { 1.0 })[1]))
    local nan = codec.decode(codec.encode { 0 / 0 })[1]
    assert.is_true(nan ~= nan)
  end)

  it("gives nil for a text that is cut short, damaged or a program", function()
    local text = codec.encode { a = { 1.5, "x\0\n" }, b = true }
    for size = 0, #text - 1 do
      assert.is_nil(codec.decode(text:sub(1, size)))
    end
    local others =
      { text .. "\0", text .. text, '{[1]="\\256",}', "{[{}]=1,}", "{[(0/0)]=1,}", "1" }
    for _, other in ipairs(others) do
      assert.is_nil(codec.decode(other))
    end
    assert.is_nil(codec.decode '{[1]=("x"):rep(9),}')
    assert.is_nil(codec.decode(("{[1]="):rep(1e5) .. "1" .. (",}"):rep(1e5)))
  end)

  it("refuses a function, and a table that holds itself", function()
    local loop = {}
    loop.next = loop
    assert.error_matches(function() codec.encode { print } end, "cannot encode a function")
    assert.error_matches(function() codec.encode(loop) end, "cannot encode a table")
  end)
end)
