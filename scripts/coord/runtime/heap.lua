-- A binary heap in a plain list, whose first item comes before all the others.
local heap = {}

---@generic T
---@param list T[]
---@param item T
---@param before fun(a: T, b: T): boolean
function heap.push(list, item, before)
  local at = #list + 1
  while at > 1 and before(item, list[at // 2]) do
    list[at], at = list[at // 2], at // 2
  end
  list[at] = item
end

---Removes the first item, of which there must be one.
---@generic T
---@param list T[]
---@param before fun(a: T, b: T): boolean
---@return T
function heap.pop(list, before)
  local first, last, at = list[1], table.remove(list), 1
  while list[2 * at] do
    local child = 2 * at
    child = list[child + 1] and before(list[child + 1], list[child]) and child + 1 or child
    if not before(list[child], last) then
      break
    end
    list[at], at = list[child], child
  end
  list[at] = list[1] and last
  return first
end

return heap
