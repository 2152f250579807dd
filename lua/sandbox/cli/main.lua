-- Internal: the script behind the `sandbox` command.

-- An agent may have written to the current directory, so nothing is ever loaded from there.
local function absolute(search_path) return (search_path:gsub("%f[^;\0][^/;][^;]*", "")) end

local root = assert(arg[0]:match("^(/.*)/sandbox/cli/main%.lua$"), "run this by its absolute path")
local tree = root:match("^(.*)/share/lua/5%.4$")
package.path = ("%s/?.lua;%s/?/init.lua;%s"):format(root, root, absolute(package.path))
package.cpath = (tree and ("%s/lib/lua/5.4/?.so;%s/lib64/lua/5.4/?.so;"):format(tree, tree) or "")
  .. absolute(package.cpath)

-- If a standard stream is closed, these take its number, which a socket would otherwise get.
local _ = { io.open("/dev/null", "r+"), io.open("/dev/null", "r+"), (io.open("/dev/null", "r+")) }

require "sandbox"
os.exit(require("sandbox.cli").main(table.move(arg, 1, #arg, 1, {})), true)
