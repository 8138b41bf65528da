-- What Lua code on the coordinator writes to its standard streams goes to the console and to
-- `logs/main.log`, in whole lines. So it keeps its place among the workers', and cannot block.
local console = require "coord.run.console"
local directory = require "coord.run.directory"

local STREAMS = { [io.stdout] = 0, [io.stderr] = 1 }
local LOG = directory.log_name("main")
local LONGEST_LINE = 16 << 20

---@class coord.Capture
---@field directory coord.Directory
---@field partial table<integer, { size: integer, [integer]: string }> each stream's unfinished line
---@field touched? boolean
local Capture = {}
Capture.__index = Capture

---@param stream 0 | 1
---@return string
function Capture:take_partial(stream)
  local text = table.concat(self.partial[stream])
  self.partial[stream] = { size = 0 }
  return text
end

---A carriage return starts a line over, as it does in a worker's output.
---@param stream 0 | 1
---@param lines string
function Capture:emit(stream, lines)
  if lines:find("\r", 1, true) then
    lines = lines:gsub("\r+\n", "\n"):gsub("%f[^\n\0][^\n]*\r", "")
  end
  if not self.touched then
    self.directory:touch(LOG)
    self.touched = true
  end
  console.write(stream, lines)
  self.directory:append(LOG, lines)
end

---@param stream 0 | 1
---@param text string
function Capture:write(stream, text)
  local ended = text:match("^.*\n()")
  if ended then
    self:emit(stream, self:take_partial(stream) .. text:sub(1, ended - 1))
    text = text:sub(ended)
  end
  if text:find("\r", 1, true) then
    text = self:take_partial(stream) .. text
    text = text:match("^.*\r([^\r].*)$") or text
    console.redraw(stream, "main", (text:gsub("\r", "")))
  end
  local partial = self.partial[stream]
  partial[#partial + 1], partial.size = text, partial.size + #text
  if partial.size >= LONGEST_LINE then
    self:emit(stream, self:take_partial(stream) .. "\n")
  end
end

---@return string
local function join(...)
  local pieces = table.pack(...)
  for i = 1, pieces.n do
    if type(pieces[i]) ~= "string" and type(pieces[i]) ~= "number" then
      error(("bad argument #%d to 'write' (string expected, got %s)"):format(i, type(pieces[i])), 3)
    end
  end
  return table.concat(pieces)
end

---Takes over `print`, `io.write` and the two streams' `write`.
---@param where coord.Directory
---@return fun() release ends the unfinished lines, and gives the streams back
return function(where)
  local self =
    setmetatable({ directory = where, partial = { [0] = { size = 0 }, { size = 0 } } }, Capture)
  local methods = getmetatable(io.stdout).__index
  local plain_print, plain_write, file_write = print, io.write, methods.write
  io.stdout:flush()
  function methods.write(file, ...)
    if not STREAMS[file] then
      return file_write(file, ...)
    end
    self:write(STREAMS[file], join(...))
    return file
  end
  rawset(io, "write", function(...)
    return io.output():write(...)
  end)
  rawset(_G, "print", function(...)
    local words = table.pack(...)
    for i = 1, words.n do
      words[i] = tostring(words[i])
    end
    self:write(0, table.concat(words, "\t", 1, words.n) .. "\n")
  end)
  return function()
    for stream = 0, 1 do
      if self.partial[stream].size > 0 then
        self:write(stream, "\n")
      end
    end
    methods.write = file_write
    rawset(io, "write", plain_write)
    rawset(_G, "print", plain_print)
  end
end
