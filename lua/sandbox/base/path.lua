-- Internal: paths as text. Nothing here looks at a file system.
local path = { WORKSPACE = "/workspace" }

local MAX_PATH, MAX_NAME = 4095, 255

-- Errors are loaded late, since helper programs use this file and lack their C module.
local function invalid(message, ...)
  return nil, require("sandbox.errors").new("invalid_path", message, ...)
end

---The absolute, normalised form of `given`.
---@param cwd string
---@param given string
---@return string?, sandbox.Error?
function path.resolve(cwd, given)
  if given == "" then return invalid('the path is empty; use "." for the working directory') end
  if #given > MAX_PATH then return invalid("the path is over %d bytes long", MAX_PATH) end
  if given:find("\0", 1, true) then return invalid("the path holds a NUL byte") end
  local names = {}
  for name in (given:byte() == 47 and given or cwd .. "/" .. given):gmatch("[^/]+") do
    if #name > MAX_NAME then return invalid("a name in the path is over %d bytes", MAX_NAME) end
    if name == ".." then
      table.remove(names)
    elseif name ~= "." then
      names[#names + 1] = name
    end
  end
  local resolved = "/" .. table.concat(names, "/")
  if #resolved > MAX_PATH then return invalid("the path is over %d bytes long", MAX_PATH) end
  return resolved
end

---What follows `root` in `inner`: "" or "/more". Nil if `inner` is not at or below `root`.
---@param root string Both are normalised.
---@param inner string
---@return string?
function path.below(root, inner)
  if inner == root then return "" end
  if root == "/" then return inner end
  if inner:byte(#root + 1) == 47 and inner:sub(1, #root) == root then
    return inner:sub(#root + 1)
  end
end

---@param root string
---@param rest string As `below` gives it.
---@return string
function path.join(root, rest) return root == "/" and rest ~= "" and rest or root .. rest end

---As `resolve`, in a sandbox where /workspace is another name of `cwd`.
---@param cwd string
---@param given string
---@return string?, sandbox.Error?
function path.in_workspace(cwd, given)
  local target, err = path.resolve(cwd, given)
  local rest = target and not path.below(cwd, target) and path.below(path.WORKSPACE, target)
  return rest and path.join(cwd, rest) or target, err
end

---@param normalised string
---@return string
function path.parent(normalised) return normalised:match("^(.+)/") or "/" end

local DRAFT = "/%.sandbox%-" .. ("%x"):rep(16) .. "$"

---Whether it names a file that a file tool renames into place (csrc/common/stage.c).
---@param given string
---@return boolean
function path.is_draft(given) return ("/" .. given):find(DRAFT) ~= nil end

return path
