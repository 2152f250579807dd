-- Fills a backend with files, and shows search results relative to its working directory.
local tree = {}

-- `files` maps paths to contents, or lists paths.
function tree.fill(box, files)
  local uploads = {}
  for key, value in pairs(files) do
    local listed = type(key) == "number"
    uploads[#uploads + 1] = { path = listed and value or key, content = listed and "" or value }
  end
  for _, result in ipairs(assert(box:upload_files(uploads))) do
    assert(not result.error, tostring(result.error))
  end
  return box
end

function tree.absolute(box, name) return (box.cwd == "/" and "" or box.cwd) .. "/" .. name end

local function relative(box, path)
  local prefix = tree.absolute(box, "")
  assert(path:sub(1, #prefix) == prefix, path .. " is not an absolute path in " .. box.cwd)
  return path:sub(#prefix + 1)
end

-- The paths, and `truncated`.
function tree.glob(box, pattern, options)
  local found, names = assert(box:glob(pattern, options)), {}
  for i, path in ipairs(found.paths) do
    names[i] = relative(box, path)
  end
  return names, found.truncated
end

-- Each match as "path:line:text", "path:count" or "path", and `truncated`.
function tree.grep(box, text, options)
  local found, rows = assert(box:grep(text, options)), {}
  for i, match in ipairs(found.matches) do
    rows[i] =
      table.concat({ relative(box, match.path), match.line or match.count, match.text }, ":")
  end
  return rows, found.truncated
end

function tree.code(value, err) return value == nil and err.code end

return tree
