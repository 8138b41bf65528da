-- Errors as tables with a `code`, and helpers that word messages for users.
local engine = require "coord.engine"

local errors = {}

---@class coord.Error
---@field code string
---@field message string
---@field missing? string[] after `timeout`: the workers that had not arrived
---@field worker? string after `peer_lost` or `remote`
---@field cycle? string[] after `deadlock`
---@field traceback? string after `remote`
---@field completed? true after `stopped`: it is a latecomer to an elastic team

---An uncaught error, as plain data that can be sent.
---@class coord.Fault
---@field message string
---@field traceback? string
---@field code? string
---@field worker? string
---@field missing? string[]
---@field completed? true

---@param code string
---@param message string
---@param details? table becomes the error
---@return coord.Error
function errors.new(code, message, details)
  local made = details or {}
  made.code, made.message = code, message
  return setmetatable(made, engine.error_meta)
end

---@param code string
---@param format string
function errors.raise(code, format, ...)
  error(errors.new(code, format:format(...)), 0)
end

---@param value any
---@param code? string
---@return boolean
function errors.is(value, code)
  return getmetatable(value) == engine.error_meta and (code == nil or value.code == code)
end

---The table's string keys, sorted.
---@param map table
---@return string[]
function errors.names(map)
  local names = {}
  for name in next, map do
    if type(name) == "string" then
      names[#names + 1] = name
    end
  end
  table.sort(names)
  return names
end

---"did you mean 'x'?", or else the choices.
---@param word any
---@param names string[]
---@return string
function errors.hint(word, names)
  local nearest = engine.nearest(tostring(word), names)
  if nearest then
    return ("did you mean '%s'?"):format(nearest)
  end
  return #names > 0 and "choose from: " .. table.concat(names, ", ") or "there are none"
end

---Formats a value for an error message.
---@param value any
---@return string
function errors.show(value)
  local kind = type(value)
  if kind == "string" then
    return ('"%s"'):format(#value > 60 and value:sub(1, 57) .. "..." or value)
  end
  return (kind == "nil" or kind == "number" or kind == "boolean") and tostring(value)
    or "a " .. kind
end

---Raises `invalid` unless `value` has the type.
---@param value any
---@param kind string
---@param what string
function errors.expect(value, kind, what)
  if type(value) ~= kind then
    errors.raise("invalid", "%s must be a %s, not %s", what, kind, errors.show(value))
  end
end

---@param name any
---@param what string
---@param names string[]
local function check_option(name, what, names)
  for _, each in ipairs(names) do
    if each == name then
      return
    end
  end
  errors.raise("invalid", "%s has no option '%s'; %s", what, name, errors.hint(name, names))
end

---Checks the options of a call that is written in Lua. All such calls take `timeout` and `async`.
---@param options any
---@param what string
---@param ... string the names of its other options
---@return table
function errors.options(options, what, ...)
  if options == nil then
    return {}
  end
  if type(options) ~= "table" then
    errors.expect(options, "table", "the options of " .. what)
  end
  for name in pairs(options) do
    if name ~= "timeout" and name ~= "async" then
      check_option(name, what, { "timeout", "async", ... })
    end
  end
  if
    options.timeout ~= nil and not (type(options.timeout) == "number" and options.timeout >= 0)
  then
    errors.raise("invalid", "a timeout is a number of seconds, 0 or more")
  elseif options.async ~= nil and type(options.async) ~= "boolean" then
    errors.raise(
      "invalid",
      "`async` of %s must be true or false, not %s",
      what,
      errors.show(options.async)
    )
  end
  return options
end

---Makes a table raise when a key is read that looks like a misspelling of one of its own.
---@generic T: table
---@param fields T
---@param what string
---@return T
function errors.spell_checked(fields, what)
  return setmetatable(fields, {
    __index = function(_, name)
      local nearest = type(name) == "string" and engine.nearest(name, errors.names(fields))
      if nearest then
        errors.raise("invalid", "%s has no '%s'; did you mean '%s'?", what, name, nearest)
      end
    end,
  })
end

---A traceback without coord's own frames.
---@param text string from debug.traceback
---@return string
function errors.users_frames(text)
  local frames = {}
  for frame in text:gmatch("\n\t([^\n]*)") do
    if
      not frame:find("^%[[%w_.]+%]:")
      and not frame:find("^%[string ")
      and not frame:find("^%(%.%.%.")
    then
      frames[#frames + 1] = "  " .. frame
    end
  end
  return table.concat(frames, "\n")
end

---"file:line" of the innermost frame of a traceback that is the user's.
---@param frames string
---@return string?
function errors.place(frames)
  return frames:match("^%s*([^\n]-:%d+):")
end

---Formats a plain table that was raised: its message if it has one, or else its fields.
---@param problem table
---@return string
local function table_text(problem)
  if type(problem.message) == "string" then
    return problem.code and ("%s: %s"):format(problem.code, problem.message) or problem.message
  end
  local fields = {}
  for key, value in pairs(problem) do
    fields[#fields + 1] = ("%s = %s"):format(key, errors.show(value))
  end
  table.sort(fields)
  return ("{ %s }"):format(table.concat(fields, ", "))
end

---@param problem any what was raised
---@return string
local function message_of(problem)
  if type(problem) == "table" and not getmetatable(problem) then
    return table_text(problem)
  end
  local shown, text = pcall(tostring, problem)
  return shown and text or "an error that cannot be shown"
end

---@param problem any what was raised
---@param traceback? string where
---@return coord.Fault
function errors.fault(problem, traceback)
  local fault = { message = message_of(problem), traceback = traceback }
  if errors.is(problem) then
    fault.code, fault.worker, fault.missing = problem.code, problem.worker, problem.missing
    fault.completed = problem.completed
    if type(problem.traceback) == "string" and problem.traceback ~= "" then
      fault.traceback = ("%s\n  called from\n%s"):format(problem.traceback, traceback or "")
    end
  end
  return fault
end

---The message of anything that was raised, without the code of one of coord's errors.
---@param problem any
---@return string
function errors.message(problem)
  return errors.is(problem) and problem.message or message_of(problem)
end

---A value for a `<close>` variable, which calls `action` however its scope ends.
---@param action fun(_: table, problem: any) is given the error, if one ends the scope
---@return table
function errors.finally(action)
  return setmetatable({}, { __close = action })
end

---A message handler for xpcall, which adds the user's stack frames to the error.
---@param problem any
---@return { problem: any, traceback: string }
function errors.caught(problem)
  return { problem = problem, traceback = errors.users_frames(debug.traceback("", 2)) }
end

---The error and its frames, from what xpcall returns with `errors.caught`.
---@param caught any a bare message if memory or the C stack ran out: Lua then calls no handler
---@return any problem
---@return string? traceback
function errors.unpack(caught)
  if type(caught) ~= "table" then
    return caught, nil
  end
  return caught.problem, caught.traceback
end

return errors
