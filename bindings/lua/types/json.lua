---@meta coord.json
-- The C module `coord.json`.

---@class coord.JsonModule
---@field null lightuserdata is written as null, where a table cannot hold nil
local json = {}

---NaN and infinities become strings, and bytes that are not UTF-8 are escaped.
---@param value any
---@param indented? boolean
---@param store? fun(bytes: string): string? keeps a large tensor's elements, and names their file
---@return string
function json.encode(value, indented, store) end

---Raises `invalid`, with the line and column.
---@param text string
---@param exact? boolean every null is `json.null`, and a name that comes twice is refused
---@return any
function json.decode(text, exact) end

return json
