-- A command's output. A failed write raises `io`, and control characters in names and messages
-- never reach the terminal.
local columns = require "coord.runtime.columns"
local errors = require "coord.runtime.errors"
local json = require "coord.json"

local output = {}

---Writes bytes as they are, such as those of a log.
---@param text string
function output.write(text)
  local written, problem = io.stdout:write(text)
  if written then
    written, problem = io.stdout:flush()
  end
  if not written then
    errors.raise("io", "the output cannot be written: %s", problem)
  end
end

---Prints each text as one line.
---@param lines string[]
function output.lines(lines)
  local cleaned = {}
  for i, line in ipairs(lines) do
    cleaned[i] = columns.clean(line) .. "\n"
  end
  output.write(table.concat(cleaned))
end

---@param format string
function output.line(format, ...)
  output.lines { format:format(...) }
end

---Escapes DEL and the C1 control characters, which JSON allows unescaped.
---@param text string
---@return string
function output.escape_json(text)
  local escaped = text:gsub("\x7f", "\\u007f"):gsub("\xc2([\x80-\x9f])", function(byte)
    return ("\\u%04x"):format(byte:byte())
  end)
  return escaped
end

---@param value any
---@param compact? boolean on one line
function output.json(value, compact)
  output.write(output.escape_json(json.encode(value, not compact)) .. "\n")
end

---Writes a message of coord's own to standard error.
---@param format string
function output.say(format, ...)
  io.stderr:write("coord: ", columns.clean_message(format:format(...)), "\n")
end

return output
