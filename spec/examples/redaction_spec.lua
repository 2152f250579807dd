local host = require "spec.support.host"

describe("examples/redaction", function()
  it("edits a file, and prints no secret", function()
    local output, status =
      host.run("DB_PASSWORD=hunter2-abc %s examples/redaction/main.lua", host.lua)
    assert.equal(0, status, output)
    assert.matches(
      "# %[REDACTED:ticket:%x+%], %[REDACTED:email%]\n2  password=%[REDACTED:secret%]",
      output
    )
    assert.matches("done %(replayed model%).*the new port and its real password", output)
    assert.matches("deploy.log:\nauth: %[REDACTED:secret%]\n$", output)
    assert.not_matches("hunter", output)
  end)
end)
