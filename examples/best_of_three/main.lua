-- Three agents try the same job at once, each on a fork. The shortest patch that passes the test is
-- applied, and the other attempts leave no trace.
--   lua5.4 examples/best_of_three/main.lua DIRECTORY
-- The models are replays of attempt-N.jsonl.
local sandbox = require "sandbox"

local here = arg[0]:match("^(.*)/") or "."
local workspace = assert(arg[1], "give a directory to work in")
local TEST = [[test "$(sh add.sh 2 3) $(sh add.sh 4 4)" = "5 8"]]

local box <close> = assert(sandbox.open { workspace = workspace, writes = "staged" })
assert(box:write_file("add.sh", "echo $(($1 - $2))\n"))

local function attempt(number)
  local fork = assert(box:fork())
  local model = ("replay:%s/attempt-%d.jsonl"):format(here, number)
  assert(sandbox.agent({ model = model, backend = fork }):run("add.sh subtracts; make it add."))
  local diff = assert(fork:diff())
  return { fork = fork, diff = diff, passed = assert(fork:execute(TEST)).exit_code == 0 }
end

print("The models are replays.")
local tasks, best = {}, nil
for number = 1, 3 do
  tasks[number] = sandbox.spawn(attempt, number)
end
for number, task in ipairs(tasks) do
  local tried = assert(task:wait())
  print(("attempt %d: %s"):format(number, tried.passed and "passes" or "fails"))
  local loser = tried
  if tried.passed and (not best or #tried.diff.patch < #best.diff.patch) then
    best, loser = tried, best
    best.number = number
  end
  if loser then loser.fork:close() end
end

assert(best, "no attempt passed")
assert(best.fork:apply { expect = best.diff.id })
best.fork:close()
print(("applied attempt %d"):format(best.number))
