-- An agent analyses sales.csv in a sandbox, and the host checks its report.
--   lua5.4 run.lua [CSV]     (from a checkout: make demo CSV=FILE)
local sandbox = require "sandbox"

local here = arg[0]:match("^(.*)/") or "."
local sales = dofile(here .. "/sales.lua")

local PROMPT = [[
sales.csv has the columns date and amount. Write a script, analyze.py, that works out the total,
the mean and the maximum of the amounts, and run it. It must write report.md with the three lines
"Total: N", "Mean: N" and "Max: N", each N a plain number with at most two decimals.]]

local function need(value, err)
  if value then return value end
  io.stderr:write("sales: ", tostring(err), "\n")
  os.exit(1, true)
end

-- What a model or a sandbox wrote must not reach the terminal as control characters.
local function show(text) print((text:gsub("[^\n\t -~]", "?"))) end

local function choose_model()
  local function set(name) return (os.getenv(name) or ""):find("%S") and os.getenv(name) end
  return set "SANDBOX_MODEL"
    or set "ANTHROPIC_API_KEY" and "anthropic:claude-sonnet-5-6"
    or set "OPENAI_API_KEY" and "openai:gpt-5.5"
    or "replay:" .. here .. "/replay.jsonl"
end

local function on_event(event)
  if event.type == "reply" and event.message.content ~= "" then
    show("agent: " .. event.message.content)
  elseif event.type == "tool_call" then
    show(("  %s %s"):format(event.name, event.args.command or event.args.file_path or ""))
  end
end

local rows = need(sales.read(arg[1] or here .. "/sales.csv"))
local model = choose_model()
print("Model: " .. model)
if model:find("^replay:") then
  print("This model is REPLAYED from a file; the sandbox and the script's run are real.")
  print("For a live model, set ANTHROPIC_API_KEY or OPENAI_API_KEY.")
end
print()

local box <close> = need(sandbox.open())
need(box:write_file("sales.csv", sales.to_csv(rows)))
local run =
  need(sandbox.agent({ model = model, backend = box }):run(PROMPT, { on_event = on_event }))
need(run.status == "done", "the agent did not finish: " .. run.status)

local report = need(box:download_files { "report.md" })[1]
show("\n" .. need(report.content, report.error))
print("The host checked the report: " .. need(sales.check(report.content, rows)))
