-- The library's errors, which have a `code` and a `message` as coord's own do.
local problem = {}

local meta = {
  __tostring = function(self)
    return ("%s: %s"):format(self.code, self.message)
  end,
}

---@param code string one of coord's
---@param format string
function problem.raise(code, format, ...)
  error(setmetatable({ code = code, message = format:format(...) }, meta), 0)
end

---Raises `invalid` unless `holds`.
---@param holds any
---@param format string
function problem.check(holds, format, ...)
  if not holds then
    problem.raise("invalid", format, ...)
  end
end

---The keys of a map in order, with commas, for a message.
---@param map table<string, any>
---@return string
function problem.choices(map)
  local names = {}
  for name in pairs(map) do
    names[#names + 1] = name
  end
  table.sort(names)
  return table.concat(names, ", ")
end

return problem
