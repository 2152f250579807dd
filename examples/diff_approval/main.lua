-- Approval by diff: each command runs first, and you decide about what it did.
--   lua5.4 examples/diff_approval/main.lua DIRECTORY
-- The model is a replay of replies.jsonl.
local diff_approval = require "sandbox.middleware.diff_approval"
local sandbox = require "sandbox"

local here = arg[0]:match("^(.*)/") or "."
local workspace = assert(arg[1], "give a directory to work in")

-- A patch is a sandbox's text: it must not steer the terminal.
local function show(text) print((text:gsub("[\0-\8\11-\31\127]", "?"))) end

local box <close> = assert(sandbox.open { workspace = workspace, writes = "staged" })
local agent = sandbox.agent {
  model = "replay:" .. here .. "/replies.jsonl",
  backend = box,
  middleware = { diff_approval {} },
}

print("The model is a replay.")
local run = assert(agent:run("Write the release notes, and tidy up.", {
  on_approval = function(question)
    show(question.details.patch)
    if question.details.note then show("Note: " .. question.details.note) end
    print("Apply this? [y/N]")
    return { type = io.read("l") == "y" and "approve" or "reject" }
  end,
}))
show(run.text)
