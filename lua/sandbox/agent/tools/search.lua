-- Internal: the ls, glob and grep tools.
local core = require "sandbox.core"
local json = require "sandbox.json"
local text = require "sandbox.agent.text"

local MAX_RESULTS = 1000
local GREP_MODES = { files_with_matches = "files", count = "count", content = "lines" }
local DIRECTORY = { type = "string", description = "Default: the working directory." }

-- A name with a line break in it must not pass for two names.
local function shown(path) return path:find("[\r\n]") and json.encode(path) or path end

local function listing(items, truncated, empty, describe)
  local lines, room = {}, text.PAGE_LIMIT
  for i, item in ipairs(items) do
    local line = core.repair(describe(item, items[i - 1]))
    room = room - text.length(line) - 1
    if room < 0 or i > MAX_RESULTS then break end
    lines[i] = line
  end
  local body = table.concat(lines, "\n")
  if truncated or #lines < #items then
    return text.note(body, ("cut after %d results; narrow the request for the rest"):format(#lines))
  end
  return lines[1] and body or text.note("", empty)
end

local function describe_entry(entry)
  return shown(entry.is_dir and entry.path:gsub("/?$", "/", 1) or entry.path)
end

local DESCRIBE_MATCH = {
  files = function(match) return shown(match.path) end,
  count = function(match) return ("%s: %d"):format(shown(match.path), match.count) end,
  lines = function(match, previous)
    local heading = previous and previous.path == match.path and "" or shown(match.path) .. ":\n"
    return heading .. "  " .. match.line .. ": " .. match.text
  end,
}

---@type table<string, sandbox.agent.Builtin>
local search = {}

search.ls = {
  name = "ls",
  description = "Lists a directory, one path a line. Directories end in /.",
  paged = true,
  properties = { path = DIRECTORY },
  run = function(args, backend)
    local found, err = backend:ls(args.path or ".", { max_count = MAX_RESULTS })
    if not found then return nil, err end
    return listing(found.entries, found.truncated, "the directory is empty", describe_entry)
  end,
}

search.glob = {
  name = "glob",
  description = "Finds paths by pattern: * ? [a-z] {a,b}, and ** for any directories. A pattern "
    .. "with no / matches names at any depth.",
  paged = true,
  required = { "pattern" },
  properties = { pattern = { type = "string" }, path = DIRECTORY },
  run = function(args, backend)
    local found, err = backend:glob(args.pattern, { path = args.path, max_count = MAX_RESULTS })
    if not found then return nil, err end
    return listing(found.paths, found.truncated, "no matches", shown)
  end,
}

search.grep = {
  name = "grep",
  description = "Searches files for literal, case-sensitive text within a line. It is not a regex.",
  paged = true,
  required = { "pattern" },
  properties = {
    pattern = { type = "string" },
    path = { type = "string", description = "A file or directory. Default: the working one." },
    glob = { type = "string", description = "Searches only files that match, such as *.py." },
    output_mode = {
      type = "string",
      enum = { "files_with_matches", "content", "count" },
      description = "Paths (the default), matching lines, or a count for each file.",
    },
    max_count = { type = "integer", minimum = 1, description = "The most files, or lines, shown." },
  },
  run = function(args, backend, io)
    local mode = GREP_MODES[args.output_mode or "files_with_matches"]
    local found, err = backend:grep(args.pattern, {
      path = args.path,
      glob = args.glob,
      mode = mode,
      max_count = math.min(args.max_count or MAX_RESULTS, MAX_RESULTS),
      filter = io.filter,
    })
    if not found then return nil, err end
    return listing(found.matches, found.truncated, "no matches", DESCRIBE_MATCH[mode])
  end,
}

return search
