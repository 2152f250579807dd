-- What the specs of file operations share.
local sandbox = require "sandbox"

local files = {}

-- The absolute form of a name in the working directory.
function files.at(box, name) return (box.cwd == "/" and "" or box.cwd) .. "/" .. name end

function files.read(box, name) return assert(box:read_file(name)).content end

-- Writes `contents` (name = content), and gives the box back.
function files.with(box, contents)
  for name, content in pairs(contents) do
    assert(box:write_file(name, content))
  end
  return box
end

function files.names(box, directory)
  local names = {}
  for i, entry in ipairs(assert(box:ls(directory or ".")).entries) do
    names[i] = entry.path:match("[^/]*$")
  end
  return names
end

-- The output of a command that must succeed.
function files.sh(box, command)
  local result = assert(box:execute(command))
  assert(result.exit_code == 0, result.output)
  return result.output
end

-- The code of a call's failure, or "ok".
function files.code(value, err) return value == nil and err.code or "ok" end

function files.message(_, err) return tostring(err) end

-- Lines "row 1\n" and so on.
function files.rows(first, last)
  local rows = {}
  for number = first, last do
    rows[#rows + 1] = ("row %d\n"):format(number)
  end
  return table.concat(rows)
end

-- Capitalises the first `count` rows in as many tasks, which use the { box, path } pairs in turn.
function files.edit_at_once(ways, count)
  local tasks = {}
  for i = 1, count do
    local way, row = ways[i % #ways + 1], files.rows(i, i)
    tasks[i] = sandbox.spawn(way[1].edit_file, way[1], way[2], row, row:upper())
  end
  for _, task in ipairs(tasks) do
    assert(task:wait())
  end
end

files.ALL_BYTES = ("."):rep(256):gsub("().", function(at) return string.char(at - 1) end)

-- Each operation on one path, as a function that gives its code.
files.OPERATIONS = {
  ls = function(box, path, how) return files.code(box:ls(path, how)) end,
  stat = function(box, path, how) return files.code(box:stat(path, how)) end,
  read = function(box, path, how) return files.code(box:read_file(path, how)) end,
  write = function(box, path, how) return files.code(box:write_file(path, "x", how)) end,
  edit = function(box, path, how) return files.code(box:edit_file(path, "x", "x", how)) end,
  delete = function(box, path, how) return files.code(box:delete(path, how)) end,
  upload = function(box, path, how)
    local err = assert(box:upload_files({ { path = path, content = "x" } }, how))[1].error
    return err and err.code or "ok"
  end,
  download = function(box, path, how)
    local err = assert(box:download_files({ path }, how))[1].error
    return err and err.code or "ok"
  end,
}

-- Those of the named operations (by default all) that do not give `code`, with what they gave.
function files.others(code, box, path, names, how)
  local found = {}
  for name in (names or "ls stat read edit download write upload delete"):gmatch("%S+") do
    local given = files.OPERATIONS[name](box, path, how)
    found[name] = given ~= code and given or nil
  end
  return found
end

return files
