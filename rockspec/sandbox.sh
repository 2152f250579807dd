#!/bin/sh
# The `sandbox` command. -E keeps LUA_INIT and the search paths of other Lua versions out.
self=$(command -p readlink -f -- "$0")
exec '@LUA@' -E "${self%/bin/*}/share/lua/5.4/sandbox/cli/main.lua" "$@"
