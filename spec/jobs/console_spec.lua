local cli = require "spec.support.cli"
local host = require "spec.support.host"
local sandbox = require "sandbox"

-- Shell text that waits until the console's shell has made a file.
local function await(name)
  return ("timeout 20 sh -c 'until [ -e w/%s ]; do sleep 0.02; done'"):format(name)
end
local function typed(text) return "printf %s " .. host.quote(text) end
local function keys(...) return table.concat({ ... }, "; ") end

-- `command` on a terminal of 31 by 101, and then whether that terminal is as it was.
local function session(dir, command, typing)
  local line = "tty > tty; stty rows 31 cols 101; stty -g > before; %s; echo code=$?; "
    .. "stty -g | cmp - before && echo restored"
  return (cli.on_terminal(dir, line:format(command), typing))
end

describe("sandbox console", function()
  it("is a shell with the window's size, Ctrl-C and its own exit code", function()
    local dir <close> = host.directory { ["w/f"] = "" }
    local out = session(
      dir,
      "sandbox console --workspace w",
      keys(
        typed("stty size; sh -c 'touch a; exec sleep 60'\n"),
        await("a"),
        'stty -F "$(cat tty)" rows 40',
        typed("\3"),
        "sleep 0.1",
        typed("echo got=$?; until stty size | grep ^40; do sleep 0.02; done; exit 7\n")
      )
    )
    for _, part in ipairs { "31 101\r\n", "got=130", "40 101\r\n", "code=7", "restored" } do
      cli.has(out, part)
    end
  end)

  it("enters a named sandbox, and on a signal restores the terminal and ends the shell", function()
    local dir <close> = host.directory { ["w/f"] = "" }
    local box = assert(sandbox.open { name = "n", state_dir = dir / "s", workspace = dir / "w" })
    local _ <close> = setmetatable({}, { __close = function() box:destroy() end })
    for id, signal in ipairs { "TERM", "USR1" } do
      local out = session(
        dir,
        "sh -c 'echo $$ > pid; exec sandbox console n --state-dir s'",
        keys(typed("touch " .. signal .. "\n"), await(signal), "kill -" .. signal .. " $(cat pid)")
      )
      cli.has(out, "restored")
      assert.equal("killed", box:job(id):wait(20).status)
    end
    cli.has(session(dir, "sandbox console other --state-dir s"), 'no sandbox named "other"')
  end)

  it("refuses to run without a terminal", function()
    local dir <close> = host.directory()
    local result = cli.run(dir, "sandbox console")
    assert.equal(2, result.code)
    cli.has(result.err, "needs a terminal")
  end)
end)
