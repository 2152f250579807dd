---@meta sandbox.core.scanner
-- Internal: the C module, as Lua sees it. csrc/scanner/rules.h explains the fields of a rule.

---@class sandbox.core.scanner
---@field max_hold integer The longest match, and the most text that a rule may need to see.
local scanner = {}

---@class sandbox.core.scanner.Rule
---@field secret? string
---@field spelling? "plain"|"url"|"json"|"base64"|"hex"
---@field pattern? string PCRE2.
---@field starts? string[] If given, the pattern is tried only where one of these occurs.
---@field shield? true
---@field least_at_end? integer
---@field least_at_cut? integer

---@class sandbox.core.scanner.Stream
---@field close fun(self)
local Stream = {}

---Gives the text that is settled, unchanged, and four items for each match in it: its first and
---last byte, its rule's index, and whether it is exactly one finished match of that rule.
---A failure is `nil, "too_long"|"too_slow"|"no_memory", rule`.
---@param chunk? string Nil ends the stream.
---@param cut? boolean Whether it ends because it was cut off.
---@return string? text, any spans, integer? rule
function Stream:feed(chunk, cut) end

---@class sandbox.core.scanner.Rules
---@field open fun(self): sandbox.core.scanner.Stream

---@param rules sandbox.core.scanner.Rule[] Any shield comes last.
---@param ranks integer[] One for each rule.
---@return sandbox.core.scanner.Rules?, sandbox.Error?
function scanner.compile(rules, ranks) end

return scanner
