---@meta sandbox.core.hmac
-- Internal: the C module, as Lua sees it.

local hmac = {}

---@param key string
---@param text string
---@return string digest 32 bytes.
function hmac.sha256(key, text) end

return hmac
