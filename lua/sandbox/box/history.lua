-- Internal: box:checkpoint, box:diff and box:rollback where writes go straight to the workspace.
local core = require "sandbox.core"
local errors = require "sandbox.errors"
local execute = require "sandbox.box.execute"
local options = require "sandbox.options"
local path = require "sandbox.base.path"
local scheduler = require "sandbox.base.runtime.scheduler"

---What taking changes back has done. Paths are absolute, as the sandbox sees them.
---@class sandbox.Restored
---@field changes sandbox.Change[] A repository's own files count as one, its `.git`.
---@field conflicts { path: string, earlier: string? }[] You changed these too, so they stay.
---`earlier` is the file that now holds the version from before.
---@field spared string[] What someone else has changed, or may have.
---@field not_restored string[] These changed, but were too large to keep.
---@field disabled string[] Git's files that came back under another name, as they may be planted.

local history = {}

local CHECKPOINT = { keep_jobs = { type = "boolean" } }
local ROLLBACK = { all = { type = "boolean" } }
local LISTS =
  { "changes", "warnings", "conflicts", "spared", "not_restored", "disabled", "left_out" }

local function absolute(box, reply)
  local function full(rest) return rest and path.join(box.cwd, "/" .. rest) end
  for _, name in ipairs(LISTS) do
    for i, entry in ipairs(reply[name] or {}) do
      if type(entry) == "string" then
        reply[name][i] = full(entry)
      else
        entry.path, entry.earlier = full(entry.path), full(entry.earlier)
      end
      if i % 64 == 0 then scheduler.breathe() end
    end
  end
  reply.patch, reply.text = reply.id and reply.text, nil
  return reply
end

---Runs an operation of the history under the sandbox's present rules.
---@param box sandbox.Box
---@param operation string
---@param request table
---@return table?, sandbox.Error?
function history.ask(box, operation, request)
  local kept = assert(box:history())
  request.by = request.by or {}
  request.by.box = kept.id
  local unruled = kept:renew_rules()
  if unruled then return nil, unruled end
  local reply, err = kept:ask(operation, request)
  if operation ~= "diff" then kept:renew_rules() end -- a file that is replaced loses its mount
  return reply and absolute(box, reply), err
end

---@param box sandbox.Box
---@param given? table
---@return string? id, sandbox.Error?
function history.checkpoint(box, given)
  options.check("box:checkpoint", given, CHECKPOINT)
  local kept = assert(box:history())
  local reply, err = kept:ask("checkpoint")
  kept.first = kept.first or reply and reply.id
  return reply and reply.id, err
end

---@param box sandbox.Box
---@param id? string
---@return sandbox.Diff?, sandbox.Error?
function history.diff(box, id)
  options.value("box:diff", "the id", id, { type = "string" })
  local kept = assert(box:history())
  id = id or kept.first or kept.start
  if id then return history.ask(box, "diff", { checkpoint = id }) end
  return errors.invalid("there is nothing to compare with; call box:checkpoint before the changes")
end

---@param box sandbox.Box
---@param id string
---@param given? { all: boolean? }
---@return true?, sandbox.Restored|sandbox.Error|nil
function history.rollback(box, id, given)
  options.argument("box:rollback", "the id", id, "string")
  local request = { checkpoint = id, all = options.check("box:rollback", given, ROLLBACK).all }
  local restored, err = history.ask(box, "rollback", request)
  return restored and true, restored or err
end

---Runs a method that may write, so that what it changes can be told from the user's changes.
---@param box sandbox.Box
---@param span sandbox.history.Span
---@param method function
---@param ... any
---@return any ...
function history.within(box, span, method, ...)
  local _ <close>, err = assert(box:history()):span(span, method == execute.run)
  -- Or a full disk could not be cleared from inside.
  if err and err.code ~= "no_space" and not span.run then return nil, err end
  return method(box, ...)
end

---`sandbox undo` can take an apply back, as it can a run.
---@param box sandbox.Box
---@param apply function
---@param ... any
---@return any ...
function history.applying(box, apply, ...)
  if not assert(box:history()).is_shared then return apply(box, ...) end
  return history.within(box, { run = core.random_id(), step = 0, label = "apply" }, apply, ...)
end

return history
