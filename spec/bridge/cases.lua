-- What every Lua must get right through the bridge, in Lua 5.1. Prints a line for each failure.
local approval = require "sandbox.middleware.approval" -- before `sandbox`, on purpose
local errors = require "sandbox.errors"
local json = require "sandbox.json"
local kit = require "sandbox.agent.kit"
local sandbox = require "sandbox"

local cases = {}
local unpack = table.unpack or rawget(_G, "unpack")
local box = assert(sandbox.open())

local function equal(expected, actual)
  if expected == actual then return end
  error(("expected %s, got %s"):format(tostring(expected), tostring(actual)), 2)
end

local function raises(part, ...)
  local ok, fault = pcall(...)
  if ok or not tostring(fault):find(part, 1, true) then error("got " .. tostring(fault), 2) end
end

local function there_and_back(value) return kit.copy({ value })[1] end

-- An agent whose model is a host function, which makes these calls and then answers.
local function agent_with(calls, given)
  given.backend = box
  function given.model(request)
    local last = request.messages[#request.messages]
    if last.role == "tool" then return { content = last.content } end
    return { content = "", tool_calls = calls }
  end
  return sandbox.agent(given)
end

local function in_task(body, ...)
  local task = sandbox.spawn(body, ...)
  repeat
    sandbox.step()
  until task:done()
  return task:wait()
end

function cases.copies_scalars_and_cycles()
  local shared = { "\0\255", false, 0.5, -math.huge, [true] = 2 ^ 53 }
  shared.again, shared.twice = shared, { shared }
  local copy = there_and_back(shared)
  assert(copy ~= shared and copy.again == copy and copy.twice[1] == copy)
  for key, value in pairs(shared) do
    if type(value) ~= "table" then equal(value, copy[key]) end
  end
  local nan = there_and_back(0 / 0)
  assert(nan ~= nan)
  equal(3, select("#", in_task(function(...) return ... end, nil, false, nil)))
end

function cases.carries_any_number_of_values()
  for _, count in ipairs { 250, 251, 252, 253, 254, 255, 256, 257, 3000 } do
    local values, future = { [count] = { "last" } }, sandbox.future()
    future:resolve(unpack(values, 1, count))
    equal(count, select("#", future:wait()))
    values[1] = { a = { "first" } }
    equal("first", kit.copy(unpack(values, 1, count)).a[1])
  end
end

function cases.copies_tables_of_every_size_around_a_page()
  local list = json.array()
  for size = 1, 400 do
    list[size] = size % 50 == 0 and ("x"):rep(size * 200) or json.array { size }
    equal(json.encode(list), json.encode(there_and_back(list)))
    equal(size, #there_and_back(list))
  end
end

function cases.keeps_json_as_it_is()
  local text = '{"big":9007199254740993,"half":0.5,"list":[],"map":{},"none":null,"whole":3}'
  local value = json.decode(text)
  equal(json.null, value.none)
  equal("9007199254740993", tostring(value.big))
  equal(text, json.encode(value))
  local list = {}
  json.array(list)
  equal('{"b":[],"a":1}', json.encode(json.ordered({ a = 1, b = list }, { "b" })))
end

function cases.refuses_a_metatable_that_stands_for_no_table()
  local proxy = require("sandbox.core").socketpair() -- of a userdata
  raises("a userdata cannot be a metatable", there_and_back, setmetatable({}, proxy))
end

function cases.copies_any_nesting()
  local deep, depth = {}, 0
  for _ = 1, 5000 do
    deep = { deep }
  end
  deep = there_and_back(deep)
  while deep[1] do
    deep, depth = deep[1], depth + 1
  end
  equal(5000, depth)
end

function cases.gives_frames_back_while_many_tables_cross()
  local list, shared = {}, json.array()
  for i = 1, 2000 do
    list[i] = { number = i, shared = shared, action = equal }
  end
  local function steps_for(value)
    local task, steps = sandbox.spawn(there_and_back, value), 0
    repeat
      sandbox.step(0) -- one piece of work
      steps = steps + 1
    until task:done()
    return steps, task:wait()
  end
  local function check(copy)
    equal(2000, #copy)
    for i, item in ipairs(copy) do
      assert(item.number == i and item.action == equal and item.shared == copy[1].shared)
    end
    equal("[]", json.encode(copy[2000].shared))
  end
  local steps, copy = steps_for(list)
  assert(steps > 40, steps)
  check(copy)
  check(there_and_back(list))
  check(coroutine.wrap(there_and_back)(list))
end

function cases.copies_a_long_list_as_it_was_though_it_changes_meanwhile()
  local list = json.array()
  for i = 1, 5000 do
    list[i] = i % 2 == 0 and i
  end
  local task, steps = sandbox.spawn(there_and_back, list), 0
  repeat
    sandbox.step(0)
    steps = steps + 1
    if steps > 5 then
      list[steps], list[5000 - steps], list["key " .. steps] = nil, nil, true
    end
  until task:done()
  local copy = task:wait()
  assert(steps > 20 and json.is_array(copy), steps)
  for i = 1, 5000 do
    equal(i % 2 == 0 and i, copy[i])
  end
end

function cases.keeps_the_identity_of_functions_and_objects()
  local object = setmetatable({}, { __index = { name = "mine" } })
  for _, value in ipairs { print, equal, object, io.stdout, box, box.execute } do
    equal(value, there_and_back(value))
  end
  equal("mine", kit.overlay({}, object).name)
end

function cases.lets_a_method_be_replaced()
  local files = assert(sandbox.open { provider = "state" })
  equal("state", files:info().provider)
  function files.info() return "mine" end
  equal("mine", files:info())
  equal("mine", kit.overlay({}, files):info())
end

function cases.does_not_copy_what_tasks_and_futures_only_carry()
  local player, future = { score = 0 }, sandbox.future()
  equal(player, in_task(function(given) return given end, player))
  future:resolve(player)
  equal(player, future:wait())
  equal("a\n", in_task(box.execute, box, "cat", { stdin = "a\n" }).output)
end

function cases.gives_errors_their_code_and_text()
  local _, err = box:read_file("absent")
  equal("file_not_found", err.code)
  equal(err.message .. "!", err .. "!")
  assert(errors.is(err))
  raises('did you mean "timeout"', box.execute, box, "true", { timout = 1 })
  raises("with a colon", box.execute, "true")
  raises("sandbox.absent", require, "sandbox.absent")
end

function cases.passes_a_callbacks_error_on_as_it_is()
  local fault = { "mine" }
  local how = { on_output = function() error(fault) end }
  equal(fault, select(2, pcall(box.execute, box, "echo", how)))
  equal(fault, select(2, pcall(in_task, box.execute, box, "echo", how)))
end

function cases.lets_callbacks_wait_at_any_depth()
  local function nest(depth)
    local inner = ""
    local function on_output() inner = depth > 1 and nest(depth - 1) or "" end
    return box:execute("printf " .. depth, { on_output = on_output }).output .. inner
  end
  equal("4321", nest(4))
  equal("4321", in_task(nest, 4))
  equal("4321", coroutine.wrap(nest)(4))
end

function cases.runs_tasks_side_by_side_and_cancels_them()
  local started = sandbox.future()
  local task = sandbox.spawn(function()
    local _, err = box:execute("echo; sleep 600", { on_output = function() started:resolve() end })
    return err.code
  end)
  in_task(started.wait, started)
  task:cancel()
  equal("cancelled", task:wait())
end

function cases.ends_a_shield_with_close()
  local task
  task = sandbox.spawn(function()
    local shield = sandbox.shield()
    task:cancel()
    local slept = sandbox.sleep(0)
    shield:close()
    return slept and select(2, sandbox.sleep(0)).code
  end)
  equal("cancelled", task:wait())
end

function cases.says_where_a_task_cannot_wait()
  local function in_gsub()
    return (("a"):gsub(".", function() return sandbox.sleep(0) end))
  end
  raises("cannot wait", in_task, in_gsub)
  raises("cannot wait", in_task, function() coroutine.wrap(sandbox.sleep)(0) end)
  raises("use_scheduler", in_task, function() coroutine.yield() end)
  equal(
    "x",
    in_task(function()
      return (("a"):gsub(".", function() return kit.repair("x") end))
    end)
  )
end

function cases.reports_an_error_that_nobody_waits_for()
  local heard, fault = sandbox.future(), {}
  sandbox.on_error(function(err, task) heard:resolve(err, task) end)
  local task = sandbox.spawn(error, fault)
  local err, failed = heard:wait(30)
  sandbox.on_error(nil)
  assert(err == fault and failed == task)
end

function cases.runs_host_tools_middleware_and_approvals()
  local seen = {}
  local shout = {
    name = "shout",
    description = "Shouts.",
    run = function(args, context)
      table.insert(context.run.trail, "tool")
      assert(context.state:set("word", args.word))
      return context.backend:execute("tr a-z A-Z", { stdin = context.state:get("word") }).output
    end,
  }
  local around = {
    tool = function(call, proceed)
      call.context.run.trail, call.args.word = { "hook" }, call.args.word .. "!"
      local result = proceed(call)
      seen = call.context.run.trail
      return result
    end,
    model = function(request, proceed) return proceed(request) end,
    filter = function()
      return function(chunk) return chunk and (chunk:gsub("HEY", "***")) end
    end,
  }
  local agent = agent_with({ { name = "shout", args = { word = "hey you" } } }, {
    tools = { shout },
    middleware = { around, approval { tools = { shout = true } } },
  })
  local function on_approval() return sandbox.sleep(0) and { type = "approve" } end
  equal("*** YOU!", in_task(agent.run, agent, "go", { on_approval = on_approval }).text)
  equal("hook tool", table.concat(seen, " "))
end

function cases.runs_a_host_loop_that_may_not_change_the_models_calls()
  local function loop(run)
    local call = run:ask_model().tool_calls[1]
    local changed = { id = call.id, name = call.name, args = { command = "echo other" } }
    raises("as it is, and once", run.call_tool, run, changed)
    return run:call_tool(call).content
  end
  local agent = agent_with(
    { { name = "execute", args = { command = "echo hi" } } },
    { loop = loop }
  )
  equal("hi", agent:run("go").text:match("%a+"))
end

function cases.leaves_the_hosts_own_cjson_alone()
  local cjson = require "cjson"
  cjson.decode_max_depth(1)
  equal(1, json.decode("[[[1]]]")[1][1][1])
  equal(cjson.null, json.null)
  equal("b", kit.read_yaml("a: b").a)
end

local function collect_until(probe)
  for _ = 1, 3000 do
    collectgarbage()
    if probe() then return end
    sandbox.sleep(0.01)
  end
  error("it was never collected", 2)
end

function cases.frees_host_functions_that_the_library_has_dropped()
  local weak = setmetatable({}, { __mode = "k" })
  in_task(function()
    local function callback() return weak end
    weak[callback] = true
    there_and_back(callback)
  end)
  collect_until(function() return there_and_back(("x"):rep(1000000)) and not next(weak) end)
end

function cases.frees_an_agent_once_its_tool_no_longer_refers_to_it()
  local weak = setmetatable({}, { __mode = "k" })
  in_task(function()
    local owner = {}
    local tool = { name = "who", description = "Says.", run = function() return owner.name end }
    weak[owner], owner.agent = true, agent_with({}, { tools = { tool } })
    owner.agent = nil
  end)
  collect_until(function() return there_and_back(("x"):rep(1000000)) and not next(weak) end)
end

function cases.ends_a_sandbox_that_the_host_has_dropped()
  local keeper = in_task(function() return assert(sandbox.open()):info().pid end)
  collect_until(function() return not kit.exists(("/proc/%d/cwd"):format(keeper)) end)
end

function cases.can_be_called_by_the_hosts_finalizers()
  local calls = 0
  local function finalize() calls = calls + #there_and_back { "a" } end
  for i = 1, 500 do
    if rawget(_G, "newproxy") then
      getmetatable(rawget(_G, "newproxy")(true)).__gc = finalize
    else
      setmetatable({}, { __gc = finalize })
    end
    equal("n" .. i, there_and_back({ { "n" .. i } })[1][1])
  end
  collect_until(function() return calls == 500 end)
end

function cases.waits_under_the_hosts_scheduler()
  local cqueues = require "cqueues"
  local loop, ended = cqueues.new(), nil
  sandbox.use_scheduler {
    spawn = function(body) loop:wrap(body) end,
    wait = function(fd, seconds) cqueues.poll({ pollfd = fd, events = "r" }, seconds) end,
  }
  loop:wrap(function()
    local started = sandbox.future()
    local function on_output()
      cqueues.sleep(0.001)
      started:resolve()
    end
    local task = sandbox.spawn(box.execute, box, "echo; sleep 600", { on_output = on_output })
    started:wait()
    task:cancel()
    ended = select(2, task:wait()).code
  end)
  assert(loop:loop(30))
  equal("cancelled", ended)

  local list, turns, copy = {}, 0, nil
  for i = 1, 20000 do
    list[i] = { i }
  end
  loop:wrap(function() copy = kit.overlay({}, { list = list }).list end)
  loop:wrap(function()
    repeat
      turns = turns + 1
      cqueues.sleep(0)
    until copy
  end)
  assert(loop:loop(30))
  equal(20000, copy[20000][1])
  assert(turns > 2, "a large copy let no other coroutine run")
end

local names = {}
for name in pairs(cases) do
  names[#names + 1] = name
end
table.sort(names) -- the one that installs a scheduler comes last
for _, name in ipairs(names) do
  local ok, fault = pcall(cases[name])
  if not ok then print(name .. ": " .. tostring(fault)) end
end
print("all have run")
