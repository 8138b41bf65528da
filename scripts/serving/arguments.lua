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

---A call's options, with the defaults for those left out. A default of `false` is for an option of
---any type; the others must have the type of their default.
---@param given any
---@param defaults table<string, any>
---@param what string
---@return table<string, any>
function problem.options(given, defaults, what)
  problem.check(type(given) == "table", "%s takes a table of options, not %s", what, given)
  local options = {}
  for name, default in pairs(defaults) do
    options[name] = default
  end
  for name, value in pairs(given) do
    local default, kind = defaults[name], type(defaults[name])
    if default == nil then
      local text = "%s has no option '%s'; choose from: %s"
      problem.raise("invalid", text, what, name, problem.choices(defaults))
    elseif default and type(value) ~= kind then
      problem.raise("invalid", "`%s` of %s must be a %s, not %s", name, what, kind, value)
    end
    options[name] = value
  end
  return options
end

---Raises `invalid` unless `value` is a finite number above 0.
---@param value any
---@param what string
---@param whole? boolean it must be an integer too
function problem.check_positive(value, what, whole)
  local fits = (whole and math.type(value) == "integer" or not whole and type(value) == "number")
    and value > 0
    and value < math.huge
  problem.check(
    fits,
    "%s must be a %snumber above 0, not %s",
    what,
    whole and "whole " or "",
    value
  )
end

return problem
