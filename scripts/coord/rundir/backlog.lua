-- Lines that a file could not take yet, as on a full disk. They are kept, and written in order.
local columns = require "coord.runtime.columns"
local fifo = require "coord.runtime.fifo"

local backlog = {}

local MOST_KEPT = 16 << 20

---@class coord.Backlog
---@field files table<string, { chunks: coord.Fifo, written: integer }> bytes of the first chunk
---@field bytes integer
---@field dropped integer lines for which there was no room here either
local Backlog = {}
Backlog.__index = Backlog

---Appends to a file, and says how many bytes that has taken.
---@alias coord.Appender fun(name: string, text: string): integer

---@return coord.Backlog
function backlog.new()
  return setmetatable({ files = {}, bytes = 0, dropped = 0 }, Backlog)
end

---@param name string
---@param append coord.Appender
---@return boolean whether nothing is left for that file
function Backlog:flush(name, append)
  local file = self.files[name]
  while file and file.chunks:size() > 0 do
    local chunk = file.chunks:peek()
    file.written = file.written + append(name, chunk:sub(file.written + 1))
    if file.written < #chunk then
      return false
    end
    file.chunks:drop()
    file.written, self.bytes = 0, self.bytes - #chunk
  end
  self.files[name] = nil
  return true
end

---A chunk that has been begun is kept whatever its size, so that no line is left in two.
---@param name string
---@param lines string
---@param append coord.Appender
function Backlog:write(name, lines, append)
  local written = self:flush(name, append) and append(name, lines) or 0
  if written == 0 and self.bytes + #lines > MOST_KEPT then
    self.dropped = self.dropped + columns.count_lines(lines)
  elseif written < #lines then
    self.files[name] = self.files[name] or { chunks = fifo.new(), written = written }
    self.files[name].chunks:push(lines)
    self.bytes = self.bytes + #lines
  end
end

---Tries every file once more.
---@param append coord.Appender
---@return integer lines that are lost
function Backlog:finish(append)
  local lost = self.dropped
  for name, file in pairs(self.files) do
    self:flush(name, append)
    while file.chunks:size() > 0 do
      lost, file.written = lost + columns.count_lines(file.chunks:peek(), file.written), 0
      file.chunks:drop()
    end
  end
  self.files, self.bytes, self.dropped = {}, 0, 0
  return lost
end

return backlog
