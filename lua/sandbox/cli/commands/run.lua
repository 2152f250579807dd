-- Internal: `sandbox run`.
local Progress = require "sandbox.cli.progress"
local console = require "sandbox.cli.console"
local errors = require "sandbox.errors"
local exit = require "sandbox.cli.exit"
local flags = require "sandbox.cli.flags"
local sandbox = require "sandbox"
local transfer = require "sandbox.cli.transfer"
local visible = require "sandbox.cli.visible"

local MAX_PROMPT = 16 << 20

local function declare(parser)
  parser:argument("prompt", "What to do; - reads it from standard input."):argname("PROMPT")
  parser:flag("--json", "Print the result as one JSON object, and no progress.")
  parser:flag("--quiet", "Print no progress.")
  flags.declare_agent(parser)
  flags.declare_sandbox(parser)
  transfer.declare(parser)
end

local function read_input()
  local pieces, size = {}, 0
  repeat
    local piece, err = console.read()
    if err then return nil, err end
    pieces[#pieces + 1], size = piece, size + #(piece or "")
    if size > MAX_PROMPT then
      return nil, errors.new("usage", "the prompt is over 16 MiB; pass data with --upload")
    end
  until not piece
  return (table.concat(pieces):gsub("^\u{FEFF}", ""))
end

local function read_prompt(given)
  local prompt, err = given, nil
  if given == "-" then
    prompt, err = read_input()
  end
  if not prompt then return nil, err end
  if not prompt:find("%S") then return nil, errors.new("usage", "the prompt is empty") end
  if utf8.len(prompt) and not prompt:find("\0", 1, true) then return prompt end
  return nil, errors.new("usage", "the prompt is not UTF-8 text; convert it with iconv")
end

local function introduce(progress, model, box, args)
  local info = box:info()
  local name = model.provider == "replay" and "replayed model " .. model.name
    or model.provider .. ":" .. model.name
  local place = args.workspace or "a scratch workspace"
  progress:say("dim", ("%s, in %s (%s)"):format(name, place, info.provider))
  if not info.isolated then progress:say("yellow", "not isolated: commands run on this machine") end
end

local function summarize(progress, run)
  local usage = run.usage
  if usage.input_tokens + usage.output_tokens == 0 then return end
  local counts = "%d tokens in (%d cached), %d out"
  progress:say("dim", counts:format(usage.input_tokens, usage.cached_tokens, usage.output_tokens))
end

---@return sandbox.Run?, sandbox.Error?
---@return boolean? shown Whether the answer is on the screen already.
local function work(config, prompt, args)
  local agent = sandbox.agent(config)
  if args.json or args.quiet then return agent:run(prompt) end
  local progress <close> = Progress.new()
  introduce(progress, config.model, config.backend, args)
  local run, err = agent:run(prompt, { on_event = function(event) progress:show(event) end })
  if run then summarize(progress, run) end
  return run, err, progress.live and console.is_terminal(console.STDOUT)
end

local function print_json(run, model, failure)
  console.json {
    status = failure and run.status == "done" and "error" or run.status,
    error = failure and { code = failure.code, message = failure.message },
    reason = run.reason,
    text = run.text,
    model = model.provider .. ":" .. model.name,
    usage = run.usage,
    messages = run.messages,
  }
end

local function print_text(run, shown, failure)
  if run.status == "done" and not shown and run.text ~= "" then
    console.out(visible.text(run.text):gsub("\n$", "") .. "\n")
  elseif run.status == "step_limit" then
    console.err("sandbox: the agent reached its step limit; raise it with --max-steps\n")
  elseif run.status ~= "done" then
    console.err(("sandbox: %s\n"):format(visible.line(run.reason or run.status)))
  end
  if failure then console.err(("sandbox: %s\n"):format(visible.text(failure.message))) end
end

local function main(args)
  local config, unusable = flags.agent(args)
  if not config then return nil, unusable end
  local prompt, unread = read_prompt(args.prompt)
  if not prompt then return nil, unread end
  local box <close>, unopened = flags.open(args)
  if not box then return nil, unopened, exit.NO_SANDBOX end
  local uploaded, unsent = transfer.upload(box, args)
  if not uploaded then return nil, unsent end

  config.backend = box
  local run, err, shown = work(config, prompt, args)
  -- What an unfinished run has made is still worth having, and the sandbox is about to go.
  local failure = not (run and run.status == "cancelled")
      and select(2, transfer.download(box, args))
    or nil
  if not run then return nil, err end
  if args.json then
    print_json(run, config.model, failure)
  else
    print_text(run, shown, failure)
  end
  return run.status ~= "done" and exit.UNFINISHED or failure and exit.FAILED or exit.OK
end

---@type sandbox.cli.Command
return { summary = "Have an agent do a job in a sandbox.", declare = declare, main = main }
