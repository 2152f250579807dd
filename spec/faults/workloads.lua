-- The work that faults are thrown at. Each entry prepares in the directory `dir`, and returns
--   work     raises the error object of the first call that fails, or a string for a wrong result.
--            Its argument is true when no fault is coming
--   box      the sandbox that it keeps, if any
--   intact   raises unless what is stored is as a failure must leave it
--   revive   starts what must run in the sandbox
-- `url` is a server that answers every request with REPLY in spec/faults/support.lua.
local core = require "sandbox.core"
local errors = require "sandbox.errors"
local sandbox = require "sandbox"

local workloads = {}

local function expect(wanted, got)
  if got == wanted then return end
  error(("wrong result: %q in place of %q"):format(tostring(got):sub(1, 60), wanted), 2)
end

local function read(path)
  local file <close> = io.open(path, "rb")
  return file and file:read("a")
end

local function write(path, content) assert(assert(io.open(path, "wb")):write(content)):close() end

local function names(path)
  local found = assert(core.list(path))
  table.sort(found)
  return table.concat(found, " ")
end

local function run(box, command, given)
  local result = assert(box:execute(command, given))
  assert(result.exit_code == 0, errors.new("command_failed", result.output))
  return result
end

local function open(dir, config)
  config = config or {}
  config.state_dir = dir .. "/state"
  return assert(sandbox.open(config))
end

-- 40,000 bytes that differ from call to call, and the test that a text is one such.
local version = 0
local function next_version()
  version = version + 1
  return ("%07d\n"):format(version):rep(5000)
end
local function whole(text) expect(true, text == text:sub(1, 8):rep(5000)) end

function workloads.tasks()
  local function work(is_calm)
    local future, tasks = sandbox.future(), table.pack(table.unpack({}, 1, 9)) -- with room for all
    local _ <close> = setmetatable({}, {
      __close = function()
        for i = 1, tasks.n do
          if tasks[i] then tasks[i]:cancel() end
        end
      end,
    })
    for i = 1, 9 do
      tasks[i] = sandbox.spawn(function()
        local _ <close> = i % 2 == 0 and sandbox.shield() or nil
        assert(sandbox.sleep(0.0001 * (i % 4)))
        return i + assert(future:wait(i % 2 == 0 and (is_calm and 60 or 0.05) or nil))
      end)
    end
    sandbox.sleep(0.001)
    future:resolve(10)
    for i, task in ipairs(tasks) do
      expect(10 + i, assert(task:wait()))
    end
  end
  return { work = work }
end

function workloads.open(dir)
  local function work()
    local box <close> = open(dir)
    expect("in\n", run(box, "echo in").output)
    assert(box:close())
  end
  return { work = work }
end

function workloads.restart(dir)
  local box = open(dir)
  assert(box:write_file("kept", "kept"))
  local function work()
    assert(box:stop())
    assert(box:start())
    expect("kept", assert(box:read_file("kept")).content)
  end
  return { work = work, box = box }
end

function workloads.named(dir)
  local function work()
    local box <close> = open(dir, { name = "kept" })
    assert(box:start())
    expect("in\n", run(box, "echo in").output)
    assert(box:destroy())
  end
  return { work = work }
end

function workloads.execute(dir)
  local box = open(dir)
  local function work()
    local pieces = { ("b"):rep(300000), ("a"):rep(400000) }
    local function stdin() return table.remove(pieces) end
    local beside = sandbox.spawn(run, box, "echo beside")
    local result = run(box, "cat", { stdin = stdin, max_output = 100 })
    expect(700000, result.total_bytes)
    if result.output_path then expect(700000, assert(box:stat(result.output_path)).size) end
    expect("beside\n", beside:wait().output)
  end
  return { work = work, box = box }
end

function workloads.jobs(dir)
  local box = open(dir)
  local function work()
    local job = assert(box:spawn("head -n 1", { timeout = 60 }))
    assert(job:write("line\n"))
    assert(assert(job:wait(60)).exit_code == 0, errors.new("command_failed", "head"))
    expect("line\n", assert(job:read()).output)
  end
  return { work = work, box = box }
end

function workloads.files(dir)
  local box = open(dir)
  assert(box:write_file("file", next_version()))
  local function work()
    local text = next_version()
    assert(box:write_file("file", text))
    assert(box:write_file("sub/note", "one two\n"))
    assert(box:edit_file("sub/note", "two", "three"))
    expect(true, assert(box:read_file("file")).content == text)
    expect(1, #assert(box:grep("three")).matches)
    assert(box:delete("sub"))
  end
  local function intact() whole(assert(box:read_file("file")).content) end
  return { work = work, box = box, intact = intact }
end

function workloads.transfer(dir)
  local box, source, target = open(dir), dir .. "/source", dir .. "/out/target"
  assert(core.mkdir(dir .. "/out"))
  write(source, next_version())
  write(target, next_version())
  local function work()
    local files = { { path = "up", from = source }, { path = "small", content = "x" } }
    for _, file in ipairs(assert(box:upload_files(files))) do
      assert(not file.error, file.error)
    end
    for _, file in ipairs(assert(box:download_files { { path = "up", to = target }, "small" })) do
      assert(not file.error, file.error)
    end
  end
  local function intact()
    whole(read(target))
    expect("target", names(dir .. "/out"))
  end
  return { work = work, box = box, intact = intact }
end

function workloads.http(_, url)
  local function work() expect("[DONE]\n\n", assert(sandbox.http { url = url }).body:sub(-8)) end
  return { work = work }
end

local function reply_of(result)
  local is_withheld = result.text == "[withheld by a policy]"
  assert(not is_withheld, errors.new("blocked", "the filter has failed closed"))
  return result.text
end

function workloads.model(_, url)
  local agent = sandbox.agent { model = { provider = "openai", name = "m", base_url = url } }
  require("sandbox.services.http.retry").backoff = function() return 0 end
  local function work()
    expect("whole", reply_of(assert(agent:run("Go", { thread = "t" }))))
    assert(agent:forget("t"))
  end
  return { work = work }
end

-- A thread store and an audit trail, opened anew each time.
function workloads.store(dir)
  local audit = require "sandbox.middleware.audit"
  local function model(request)
    if request.messages[#request.messages].role == "tool" then return { content = "done" } end
    local args = { file_path = "/note", content = "text" }
    return { tool_calls = { { name = "write_file", args = args } } }
  end
  local agent = sandbox.agent {
    model = model,
    store = dir .. "/threads.db",
    middleware = { audit { path = dir .. "/audit.db" } },
  }
  local function work()
    local _ <close> = agent
    local result = assert(agent:run("Go", { thread = "t" }))
    assert(result.status ~= "stopped", errors.new("stopped", result.reason or ""))
    expect("done", reply_of(result))
    assert(agent:forget("t"))
  end
  return { work = work }
end

-- A sandbox on a project of two files. `save` writes one, and `check` raises if that was lost.
local function open_project(dir, config)
  local project, first = dir .. "/project", next_version()
  assert(core.mkdir(project))
  write(project .. "/a", first)
  write(project .. "/b", first)
  config.workspace = project
  local box, oldest = open(dir, config), { a = first, b = first }
  local function save(name, text)
    assert(box:write_file(name, text))
    oldest[name] = text
  end
  local function check()
    for name, text in pairs(oldest) do
      local found = assert(box:read_file(name)).content
      whole(found)
      expect(true, found >= text)
    end
  end
  return box, project, save, check
end

local function expect_file(path, text)
  expect(true, assert(read(path), errors.new("io_error", "no descriptor is left")) == text)
end

-- With `pauses`, the sandbox is named, and stopped for the apply.
local function staged(dir, pauses)
  local box, project, save, check =
    open_project(dir, { writes = "staged", name = pauses and "kept" })
  local function work()
    local text = next_version()
    save("a", text)
    assert(box:checkpoint())
    save("b", text)
    if pauses then assert(box:stop()) end
    expect(2, #assert(box:apply()).changes)
    expect_file(project .. "/a", text)
    if pauses then assert(box:start()) end
  end
  local function intact()
    assert(box:diff()) -- settles an apply that was interrupted
    check()
    whole(read(project .. "/a"))
    expect(true, read(project .. "/a") == read(project .. "/b"))
    expect("a b", names(project))
  end
  return { work = work, box = box, intact = intact }
end

function workloads.staged(dir) return staged(dir) end

function workloads.paused(dir) return staged(dir, true) end

function workloads.history(dir)
  local box, project, save, check = open_project(dir, {})
  local function work()
    local text = next_version()
    save("a", text)
    local id = assert(box:checkpoint())
    run(box, "echo made >c")
    assert(box:rollback(id))
    expect_file(project .. "/a", text)
  end
  return { work = work, box = box, intact = check }
end

function workloads.snapshot(dir)
  local box = open(dir)
  local function restore()
    local copy <close> = open(dir, { snapshot = "saved" })
    whole(assert(copy:read_file("file")).content)
    assert(copy:close())
  end
  local function work()
    assert(box:write_file("file", next_version()))
    assert(box:snapshot("saved"))
    restore()
  end
  work()
  return { work = work, box = box, intact = restore }
end

local SERVER = [[
perl -MIO::Socket::INET -e '
  $SIG{PIPE} = "IGNORE";
  $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 9, ReuseAddr => 1);
  exit if !$server or fork;
  while ($client = $server->accept) {
    while (<$client>) { last if /^\r/ }
    print $client "HTTP/1.1 200 OK\r\nContent-Length: 6\r\nConnection: close\r\n\r\ninside";
    close $client;
  }']]

function workloads.ports(dir)
  local box = open(dir)
  local function fetch(url, is_calm) -- a host with no descriptor leaves it in the backlog
    local response = assert(sandbox.http { url = url, timeout = is_calm and 60 or 1 })
    assert(response.status == 200, errors.new("bad_gateway", response.body))
    expect("inside", response.body)
  end
  local tunnel, url = assert(box:tunnel(8000)), assert(box:expose(8000))
  local function work(is_calm)
    fetch("http://" .. tunnel.address, is_calm)
    fetch(url, is_calm)
    local _ <close> = assert(box:tunnel(8000))
  end
  return { work = work, box = box, revive = function() run(box, SERVER) end }
end

function workloads.network(dir, url)
  local port = url:match("%d+$")
  local rules = { allow = function() return true end, hosts = { ["a.test"] = "127.0.0.1" } }
  local box = open(dir, { network = rules })
  local command = "exec 3<>/dev/tcp/127.0.0.1/61080; printf 'GET http://a.test:%s/ HTTP/1.1\\r\\n"
    .. "Host: a.test:%s\\r\\nConnection: close\\r\\n\\r\\n' >&3; grep -F DONE <&3"
  local function work(is_calm)
    local given = { timeout = is_calm and 60 or 2 }
    assert(box:set_network(rules))
    expect("data: [DONE]\n", run(box, command:format(port, port), given).output)
    assert(box:connections())
  end
  return { work = work, box = box }
end

return workloads
