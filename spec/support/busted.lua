-- Starts busted in this interpreter: Debian's `busted` command would pick Lua 5.1.
require "sandbox"
require "busted.runner" { standalone = false, output = "spec/support/report.lua" }
