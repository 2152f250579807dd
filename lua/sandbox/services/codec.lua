-- Internal: plain values as text, for the messages and files of helpers. Those have no core, and
-- are given the same functions under this module's name (csrc/common/binding/codec.h).

---@class sandbox.Codec
---@field encode fun(value: table): string
---@field decode fun(text: string): table? Nil if the text is damaged.

return require("sandbox.core").codec
