-- A first-in, first-out list whose operations all take constant time.
local fifo = {}

---@class coord.Fifo
---@field private first integer
---@field private last integer
local Fifo = {}
Fifo.__index = Fifo

---@return coord.Fifo
function fifo.new()
  return setmetatable({ first = 1, last = 0 }, Fifo)
end

---@return integer
function Fifo:size()
  return self.last - self.first + 1
end

---@param item any
function Fifo:push(item)
  self.last = self.last + 1
  self[self.last] = item
end

---@return any oldest nil if it is empty
function Fifo:peek()
  return self[self.first]
end

---Removes the oldest item, of which there must be one.
function Fifo:drop()
  self[self.first], self.first = nil, self.first + 1
end

return fifo
