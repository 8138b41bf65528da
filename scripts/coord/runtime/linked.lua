-- A set that keeps the order in which its items were added. Adding or removing one takes constant
-- time.
local linked = {}

-- Stands for both ends of the ring, so it cannot be an item.
local ENDS = ""

---@class coord.Linked
---@field size integer
---@field package later table<any, any> a ring
---@field package earlier table<any, any>
local Linked = {}
Linked.__index = Linked

---@return coord.Linked
function linked.new()
  return setmetatable({ size = 0, later = { [ENDS] = ENDS }, earlier = { [ENDS] = ENDS } }, Linked)
end

---Adds an item at the end. An item that is already in the set keeps its place.
---@param item any
function Linked:add(item)
  if not self.later[item] then
    local last = self.earlier[ENDS]
    self.later[last], self.later[item] = item, ENDS
    self.earlier[ENDS], self.earlier[item] = item, last
    self.size = self.size + 1
  end
end

---@param item any
function Linked:remove(item)
  local before, after = self.earlier[item], self.later[item]
  if after then
    self.later[before], self.later[item] = after, nil
    self.earlier[after], self.earlier[item] = before, nil
    self.size = self.size - 1
  end
end

---The item after `item`, or the first. `for item in set.next, set` visits all in order.
---@param item? any
---@return any
function Linked:next(item)
  local after = self.later[item or ENDS]
  return after ~= ENDS and after or nil
end

return linked
