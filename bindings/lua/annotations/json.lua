---@meta coord.json
-- The C module `coord.json`.

---@class coord.JsonModule
---@field null lightuserdata is written as null, where a table cannot hold nil
local json = {}

---NaN and infinities become strings, and bytes that are not UTF-8 are escaped.
---@param value any
---@param indented? boolean
---@return string
function json.encode(value, indented) end

---Raises `invalid`, with the line and column.
---@param text string
---@return any
function json.decode(text) end

return json
