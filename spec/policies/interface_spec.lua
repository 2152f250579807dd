local host = require "spec.support.host"

describe("the built-in policies", function()
  -- Helpers that only compute are allowed: an operator could have written those.
  it("reach neither the providers, the scheduler nor the C core", function()
    local directory = assert(package.searchpath("sandbox.middleware.guard", package.path))
    directory = directory:match("^(.*)/")
    local found = {}
    for _, file in ipairs(host.list(directory)) do
      for part in host.read(directory .. "/" .. file):gmatch('require%s*%(?"sandbox%.([%w_]+)') do
        if part == "providers" or part == "runtime" or part == "core" then found[file] = part end
      end
    end
    assert.same({}, found)
  end)
end)
