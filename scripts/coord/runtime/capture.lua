-- Takes over a Lua state's standard streams, and passes on what is written to them in whole lines.
local LONGEST_LINE = 16 << 20

---@class coord.LineSink
---@field lines fun(stream: 0 | 1, lines: string)
---@field redraw fun(stream: 0 | 1, text: string) gets a line that a carriage return has redrawn

---@class coord.Capture
---@field sink coord.LineSink
---@field partial table<integer, { size: integer, [integer]: string }> each stream's unfinished line
local Capture = {}
Capture.__index = Capture

---@param stream 0 | 1
---@return string
function Capture:take_partial(stream)
  local text = table.concat(self.partial[stream])
  self.partial[stream] = { size = 0 }
  return text
end

---Text before a carriage return is dropped, as it is from a worker's output.
---@param stream 0 | 1
---@param lines string
function Capture:emit(stream, lines)
  if lines:find("\r", 1, true) then
    lines = lines:gsub("\r+\n", "\n"):gsub("%f[^\n\0][^\n]*\r", "")
  end
  self.sink.lines(stream, lines)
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
    self.sink.redraw(stream, (text:gsub("\r", "")))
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
---@param sink coord.LineSink
---@return fun() release ends the unfinished lines, and gives the streams back
return function(sink)
  local self =
    setmetatable({ sink = sink, partial = { [0] = { size = 0 }, { size = 0 } } }, Capture)
  local streams = { [io.stdout] = 0, [io.stderr] = 1 }
  local methods = getmetatable(io.stdout).__index
  local plain_print, plain_write, file_write = print, io.write, methods.write
  io.stdout:flush()
  function methods.write(file, ...)
    if not streams[file] then
      return file_write(file, ...)
    end
    self:write(streams[file], join(...))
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
