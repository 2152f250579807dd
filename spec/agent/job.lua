-- A job on a durable thread that any process can take up. Its tool appends a line to a file.
local sandbox = require "sandbox"

local approval = require "sandbox.middleware.approval"
local json = require "sandbox.json"
local support = require "spec.agent.support"

local job = {}

local function reply(first, second)
  return json.encode(support.calls("mark", first, "mark", second)) .. "\n"
end

job.REPLIES = reply({ as = "a" }, { as = "b", ask = true })
  .. reply({ as = "c", ask = true }, { as = "d" })
  .. '{"content": "finished"}'

function job.append(path, line)
  local file <close> = assert(io.open(path, "a"))
  assert(file:write(line, "\n"))
end

function job.agent(dir)
  local function mark(args)
    job.append(dir .. "/marks", args.as)
    return { marked = args.as }
  end
  return sandbox.agent {
    model = "replay:" .. dir .. "/replies.jsonl",
    store = dir .. "/threads.db",
    tools = { { name = "mark", run = mark } },
    middleware = { approval { tools = { mark = function(call) return call.args.ask end } } },
  }
end

function job.approve_all(pending)
  local decisions = {}
  for _, question in ipairs(pending) do
    decisions[question.id] = { type = "approve" }
  end
  return decisions
end

-- Takes the thread from wherever it is to its end. Gives nil if it was there already.
function job.finish(agent, given)
  local run
  if not agent:threads()[1] then
    run = assert(agent:run("go", { thread = "t", on_event = given and given.on_event }))
  end
  while agent:threads()[1].status ~= "done" do
    run = assert(agent:resume("t", job.approve_all(agent:pending()), given))
  end
  return run
end

return job
