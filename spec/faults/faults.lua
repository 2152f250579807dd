-- The ways in which a piece of work is made to fail. Each has
--   count(subject)      how many points there are at which it can strike
--   strike(subject, n)  does the work with the fault at the Nth, and returns as pcall does
--   may_raise           the one text that a call may raise
--   leaves_drafts       whether an unfinished directory may be left for sandbox.gc
-- luacheck: read globals faulty
local census = require "spec.faults.census"
local clock = require "spec.faults.clock"
local sandbox = require "sandbox"

local faults = {}

local function starved(lasting)
  return {
    may_raise = "not enough memory",
    leaves_drafts = true,
    count = function(subject) return (faulty.starve(0, false, subject.work)) end,
    strike = function(subject, n) return select(2, faulty.starve(n, lasting, subject.work)) end,
  }
end

faults.allocation = starved(false)
faults.memory = starved(true)

-- `within(amount, subject)` does the work with only so much of something left.
local function scarce(within)
  return {
    count = function(subject)
      local enough = 2
      while not within(enough, subject) do
        enough = enough * 2
        subject.begin("while counting, at " .. enough)
        assert(enough < 4096, "the work never succeeds")
        subject.recover()
      end
      return enough + 1
    end,
    strike = function(subject, n) return within(n - 1, subject) end,
  }
end

faults.descriptors = scarce(function(count, subject)
  sandbox.sleep(0.02) -- for threads that are ending, whose descriptors would come free
  faulty.leave_descriptors(count)
  local _ <close> = setmetatable({}, { __close = function() faulty.leave_descriptors() end })
  return pcall(subject.work)
end)

-- The subject's directory must be on a small file system of its own.
local function fill(script)
  return scarce(function(amount, subject)
    local function shell(line)
      os.execute(("cd '%s' && exec 2>/dev/null; %s"):format(subject.dir, line))
    end
    assert(sandbox.shutdown())
    shell(script:format(amount))
    local _ <close> = setmetatable({}, { __close = function() shell("rm -r ballast") end })
    return pcall(subject.work)
  end)
end

faults.disk = fill "fallocate -l $((($(stat -fc %%a .) - %d) * $(stat -fc %%S .))) ballast"
faults.inodes = fill "mkdir ballast && cd ballast && seq $(($(stat -fc %%d .) - %d)) | xargs touch"

local CALM_ATTEMPTS = os.getenv("FAULTS_RACY") and 0 or 200

-- A step then finds all that the last has set off, so that the Nth is the same in every run.
local function await_calm()
  for _ = 1, CALM_ATTEMPTS do
    -- Twice, since one that has been passed over may be woken by one that then goes to sleep.
    if not (census.is_busy("self") or census.is_busy("self")) then return end
    faulty.await(-1, 0.001)
  end
end

-- Does the work in a task, a step at a time. `at_step(n)` may return true to leave it unfinished.
function faults.step_through(subject, at_step)
  local task, steps = sandbox.spawn(pcall, subject.work, true), 0
  while not task:done() do
    if faulty.await(sandbox.fd(), math.min(sandbox.timeout(), 0.002)) or sandbox.timeout() == 0 then
      await_calm()
      steps = steps + 1
      sandbox.step(0)
      if at_step(steps) then return steps end
    else
      clock.idle()
    end
  end
  return steps, task:wait()
end

local VICTIMS = 6 -- a keeper, bubblewrap, a guest, a runner, and a proxy or a helper or commands

-- LeakSanitizer clones a helper that is ending, which then spins for ever if the clone is killed.
local function is_leak_checker(pid, family)
  for _, parent in ipairs(family) do
    local is_helper = census.name(parent) == "sandbox-stage"
      or census.name(parent) == "sandbox-archive"
    if is_helper and census.children(parent)[1] == pid then return true end
  end
  return false
end

local function signalled(signal)
  return {
    leaves_drafts = signal == "KILL", -- the victim may be the keeper that was removing one
    count = function(subject)
      return VICTIMS * faults.step_through(subject, function() end)
    end,
    strike = function(subject, n)
      local victim
      local _, ok, err = faults.step_through(subject, function(step)
        if step ~= (n - 1) // VICTIMS + 1 then return end
        local family = census.descendants("self")
        victim = family[(n - 1) % VICTIMS + 1]
        if not victim or is_leak_checker(victim, family) then return end
        subject.begin(("%s at %d"):format(census.name(victim), n))
        faulty.signal(victim, signal)
        clock.hurried = signal == "STOP"
      end)
      clock.hurried = false
      for _, pid in ipairs(census.descendants("self")) do
        if pid == victim then faulty.signal(victim, "CONT") end
      end
      -- The work may have ended before the death was noticed, and a server may be the victim.
      if victim and signal == "KILL" and subject.box then subject.box:stop() end
      return ok, err
    end,
  }
end

faults.kill = signalled("KILL")
faults.freeze = signalled("STOP")

return faults
