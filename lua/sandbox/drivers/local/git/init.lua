-- Internal: git in a sandbox that shows host directories, as hooks of its driver. It starts the
-- supervisor, and tells it when each operation that can write begins and ends.
local LocalDriver = require "sandbox.drivers.local"
local core = require "sandbox.core"
local defer = require "sandbox.base.runtime.defer"
local errors = require "sandbox.errors"
local links = require "sandbox.services.host.links"
local path = require "sandbox.base.path"
local programs = require "sandbox.services.host.programs"
local tables = require "sandbox.base.tables"

---What a local driver keeps as `git`.
---@class sandbox.git.State
---@field around? sandbox.git.Layout The workspace's repository.
---@field is_inner? boolean The workspace is only a part of that one's work tree.
---@field copies? table<string, string> Of the user's configuration, until they are written.
---@field plan? sandbox.git.Plan Until it is sent.
---@field guards? sandbox.git.Guard[] Those of the last plan.
---@field link? sandbox.git.Link
---@field roots? table<string, true> As the supervisor last told them.
---@field has_looked? boolean Whether it has told the roots on this link.
---@field failure? sandbox.Error Why it could not.

---@class sandbox.git.Feature: sandbox.LocalDriverFeature
local git = {}

---Has the rules worked out again if the repositories are not those that they were made for.
---@return table? reply, sandbox.Error?
local function ask(box, link, order)
  local reply, err = link:order(order, true)
  if not reply then
    box.channel:check()
    return nil, box.channel.failure or err
  end
  box.git.failure = nil
  if not reply.roots then return reply end
  if box.rules and not tables.same_keys(reply.roots, box.git.roots or {}) then
    box.rules.stamp = nil
  end
  box.git.roots, box.git.has_looked = reply.roots, true
  return reply
end

---The paths inside through which the history's files can be reached, each with its name there.
local function tops_of(box)
  local outer, tops = box:outer_git(), { [box.cwd] = "" }
  for _, place in ipairs(box.places or {}) do
    local rest = place.source and place.target and path.below(box.workspace, place.source)
    if rest and place.source ~= place.target then tops[place.target] = rest:sub(2) end
    rest = place.source and place.target and path.below(place.source, box.workspace)
    if rest then tops[place.target .. rest] = "" end
  end
  if outer then tops[outer.common] = require("sandbox.helpers.history.outer").TOP end
  return tops
end

---Adds what the supervisor saw a command write to what the history has asked to be told.
local function testify(witness, tops, reply)
  -- A note tells of what the supervisor itself may have changed.
  witness.is_partial = witness.is_partial or not reply.written or reply.is_partial or reply.notes
  witness.paths = witness.paths or {}
  for top, prefix in pairs(tops) do
    for rest, is_whole in pairs((reply.written or {})[top] or {}) do
      local name = (prefix == "" or rest == "") and prefix .. rest or prefix .. "/" .. rest
      witness.paths[name] = witness.paths[name] or is_whole
    end
  end
end

---Runs an operation that can write. Whatever it has planted is disabled by the time this returns.
---@return any result, sandbox.Error?, string[]? notes
local function watched(box, runs, operate, ...)
  box:reach()
  local link, reply = not box.channel.failure and box.git.link, nil
  if not link then return operate(...) end
  local witness = runs == "command" and box.witness
  local tops = witness and tops_of(box) or nil
  local begun, refusal =
    ask(box, link, { order = "begin", runs = runs, tops = tops and tables.sorted_keys(tops) })
  local finish = { order = "finish", runs = runs, since = begun and begun.since or 0 }
  finish.follows = tops and true
  local result, err
  do
    local _ <close> = defer(function()
      reply = link:order(finish, true)
      if tops then testify(witness, tops, reply or {}) end
    end)
    if refusal then return nil, refusal end
    result, err = operate(...)
    if runs and not result then finish.runs = "job" end -- its notes wait for the next result
    local has_exited = runs == "command" and result and result.exit_code
    finish.left_nothing = has_exited and not result.has_strays
  end
  return result, err, reply and reply.notes
end

local wrappers = {}

-- Not even a read comes before the nested repositories are known, and their credentials hidden.
function wrappers.reach(box)
  LocalDriver.reach(box)
  local state = box.git
  if state.link and not (state.has_looked or box.channel.failure) then
    state.failure = select(2, ask(box, state.link, { order = "look" }))
  end
end

function wrappers.execute(box, ...)
  local ending, err, notes = watched(box, "command", LocalDriver.execute, box, ...)
  if ending and notes then
    ending.note = table.concat(tables.append(notes, { ending.note }), "; ")
  end
  return ending, err
end

function wrappers.job(box, name, ...)
  if name ~= "start" then return LocalDriver.job(box, name, ...) end
  local job, err = watched(box, "job", LocalDriver.job, box, name, ...)
  return job, err
end

-- A file tool is told in its error, since what it wrote is no longer what is there.
local function told(box, operate, ...)
  local result, err, notes = watched(box, false, operate, ...)
  if not notes then return result, err end
  return nil, errors.new("permission_denied", "%s", table.concat(notes, "; "))
end

function wrappers.edit(box, ...) return told(box, LocalDriver.edit, box, ...) end

wrappers.writing = told -- for tree.lua

function wrappers.writer(box, ...)
  local writer = LocalDriver.writer(box, ...)
  local commit = writer.commit
  function writer.commit() return told(box, commit, writer) end
  return writer
end

---@return sandbox.git.Layout? layout The workspace's, if commands can write it outside.
function wrappers.outer_git(box)
  local found = box.git.around
  if not found or path.below(box.workspace, found.common) then return nil end
  for _, guard in ipairs(box.git.guards or {}) do
    if guard.source == found.common then return found end
  end
end

function wrappers.can_write(box, host_path)
  return LocalDriver.can_write(box, host_path)
    or links.touches(host_path, function(real)
      for _, guard in ipairs(box.git.guards or {}) do
        local rest = path.below(guard.source, real)
        local name = rest and require("sandbox.services.git.names").describe(rest:sub(2))
        if name then return rest == "" or name.role == "data" or name.in_module == true end
      end
      return false
    end)
end

local function hang_up(box)
  local state = box.git
  if not state then return end
  if state.link then state.link:close() end
  state.link, state.has_looked, state.failure = nil, nil, nil
end

function git.adopt(box)
  if not (box.config.workspace or box.config.mounts) then return end
  box.git = {}
  tables.assign(box, wrappers)
end

function git.prepare(box)
  hang_up(box)
  box.git = box.git and {}
end

---The protected names that the host would act on, if a command created them.
local function reserved_by(rules, plan)
  local found = {}
  for _, name in ipairs(rules.reserved) do
    for _, share in ipairs(name.input and plan.shares or {}) do
      if share.target == name.mount.target then
        found[#found + 1] = { source = name.source, top = share.source, exists = name.exists }
      end
    end
  end
  return found
end

---Which calls the supervisor must take for git, in a view that has just been planned.
---@param box sandbox.LocalDriver
---@return "reads"|"writes"?
function git.calls(box)
  local state, plan = box.git, box.git and box.git.plan
  if not (plan and plan.shares[1]) then return nil end
  state.roots = plan.roots
  local denied = (box.config.paths or {}).deny or {}
  local translates = state.is_inner or next(plan.masked) or plan.hidden[1] or denied[1]
  return translates and "reads" or "writes"
end

function git.launch(box, launch)
  if not box.git or launch.view_socket then return nil end -- the calls then go with the view
  if box.git.copies then table.insert(launch.flags, "-mgit") end
  local calls = git.calls(box)
  if not calls then return nil end
  local program = core.directory .. "/sandbox-supervisor"
  tables.append(launch.flags, { "-u" .. program, "-r" .. programs.root, "-c" .. calls })
end

function git.explain(said)
  local is_ours = said:find("^cannot run the supervisor")
    or said:find("/sandbox-supervisor: ", 1, true)
  return is_ours and errors.new("unavailable", "%s", said) or nil
end

local function write_copies(box)
  for name, text in pairs(box.git.copies or {}) do
    local target = box.directory .. "/git/" .. name
    local file = io.open(target .. ".new", "wb") -- a sandbox that was started without has no place
    if file and file:write(text) and file:close() then os.rename(target .. ".new", target) end
  end
  box.git.copies = nil
end

---Passes on what the rules have just worked out.
function git.admit(box)
  if not box.git then return nil end
  local state, plan = box.git, box.git.plan
  if state.failure or not plan or box.channel.failure then return state.failure end
  write_copies(box)
  state.plan, plan.order = nil, "plan"
  plan.reserved = box.rules and reserved_by(box.rules, plan)
  if state.link then return select(2, state.link:order(plan, false)) end
  if plan.shares[1] then
    state.plan = plan
    return errors.new("unavailable", "the sandbox has no supervisor; stop it and start it again")
  end
end

function git.connected(box)
  if not box.git then return nil end
  hang_up(box)
  box.git.link = require("sandbox.drivers.local.git.link").open(box.directory, box.channel)
  return git.admit(box)
end

git.stopped = hang_up

function git.closed(box, gone)
  hang_up(box)
  return gone
end

return git
