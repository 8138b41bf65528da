-- Raising an error of the same form as coord's own: a table with `code` and `message`.
local printable = {
  __tostring = function(problem)
    return ("%s: %s"):format(problem.code, problem.message)
  end,
}

---@param code string
---@param format string
return function(code, format, ...)
  error(setmetatable({ code = code, message = format:format(...) }, printable), 0)
end
