-- Internal: the hidden Lua's end of the bridge, which loads the library.
local connect, directory = ...
local calls = assert(loadfile(directory .. "/lua/sandbox/bridge/calls.lua"))(connect, directory)

-- Never the host's C modules, which are made for another Lua.
package.cpath = ("%s/?.so;%s/sandbox/rocks/?.so"):format(directory, directory)
package.path = ""
package.loaded.sandbox = dofile(directory .. "/lua/sandbox.lua")
local loader = require "sandbox.base.loader" --[[@as table]]
loader.bridge = directory:gsub("%-5%.4$", ".so") -- which no sandbox may write

local breathe = require("sandbox.base.runtime.scheduler").breathe
function calls.pause() breathe() end
calls.handles.keepers[require("sandbox.base.runtime.future").resolve] = true

---@param name string
---@param host_path string The host's `package.path`, where providers of other rocks are found.
---@param has_no_integers boolean
function calls.require(name, host_path, has_no_integers)
  package.path = host_path:gsub("%f[^;\0][^/;][^;]*", "")
  calls.handles.rounds_integers = has_no_integers
  return (require(name))
end
