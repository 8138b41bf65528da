-- Four ways to find the longest prefix that fits. Each is given a point that fits, `low`, and one
-- that does not, `high`, and narrows them until they are neighbours. Predicted times need not be
-- monotonic, so each returns only `low` or a point that it has seen to fit.
local search = {}

---@alias serving.Fits fun(last: integer): boolean
---@alias serving.Search fun(fits: serving.Fits, low: integer, high: integer): integer

---@param points integer evenly spaced, in each round
---@return serving.Search
local function probing(points)
  return function(fits, low, high)
    while high - low > 1 do
      local step = (high - low + points) // (points + 1)
      for point = low + step, high - 1, step do
        if not fits(point) then
          high = point
          break
        end
        low = point
      end
    end
    return low
  end
end

search.probe = probing(3)
search.bisect = probing(1)

---@type serving.Search
function search.linear(fits, low, high)
  while low + 1 < high and fits(low + 1) do
    low = low + 1
  end
  return low
end

---@type serving.Search
function search.doubling(fits, low, high)
  local step = 1
  while low + step < high and fits(low + step) do
    low, step = low + step, 2 * step
  end
  return search.bisect(fits, low, math.min(low + step, high))
end

return search
