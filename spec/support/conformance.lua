-- Runs a part of the conformance suite once for each backend.
local sandbox = require "sandbox"

-- Each entry holds the options that open an empty backend.
local BACKENDS = {
  bubblewrap = function() return {} end,
  local_shell = function() return { provider = "local_shell" } end,
}

local names = {}
for name in pairs(BACKENDS) do
  names[#names + 1] = name
end
table.sort(names)

-- `define(open, supports)` declares specs. `open(options)` gives a new, empty backend.
return function(describe, subject, define)
  for _, name in ipairs(names) do
    local function open(given)
      local config = BACKENDS[name]()
      for key, value in pairs(given or {}) do
        config[key] = value
      end
      return assert(sandbox.open(config))
    end
    local probe <close> = open()
    describe(("%s on #%s"):format(subject, name), function() define(open, probe.supports) end)
  end
end
