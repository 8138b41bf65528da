-- Checks of the arguments that a user gives to the library.
local errors = require "coord.runtime.errors"
local tables = require "coord.runtime.tables"

local arguments = {}

---Raises `invalid` unless `holds`.
---@param holds any
---@param format string
function arguments.check(holds, format, ...)
  if not holds then
    errors.raise("invalid", format, ...)
  end
end

---Lists the keys of a map, for a message.
---@param map table<string, any>
---@return string
function arguments.choices(map)
  return table.concat(errors.names(map), ", ")
end

---Checks a call's options, and fills in the defaults. An option must have the type of its default,
---unless that is `false`.
---@param given any
---@param defaults table<string, any>
---@param what string
---@return table<string, any>
function arguments.options(given, defaults, what)
  arguments.check(type(given) == "table", "%s takes a table of options, not %s", what, given)
  local options = tables.copy(defaults)
  for name, value in pairs(given) do
    local default, kind = defaults[name], type(defaults[name])
    if default == nil then
      local text = "%s has no option '%s'; choose from: %s"
      errors.raise("invalid", text, what, name, arguments.choices(defaults))
    elseif default and type(value) ~= kind then
      errors.raise("invalid", "`%s` of %s must be a %s, not %s", name, what, kind, value)
    end
    options[name] = value
  end
  return options
end

---Raises `invalid` unless `value` is a finite number above 0.
---@param value any
---@param what string
---@param whole? boolean it must be an integer too
function arguments.check_positive(value, what, whole)
  local fits = (whole and math.type(value) == "integer" or not whole and type(value) == "number")
    and value > 0
    and value < math.huge
  arguments.check(
    fits,
    "%s must be a %snumber above 0, not %s",
    what,
    whole and "whole " or "",
    value
  )
end

return arguments
