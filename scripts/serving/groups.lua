-- Helpers with which a scheduling policy builds its answer. A waiting query can itself be a part of
-- a group, and then stands for all its remaining segments.
local groups = {}

---@class serving.Query: serving.Part
---@field arrived number on this process's clock
---@field deadline number on this process's clock

---Chooses the group that starts at `now`. If it returns only queries to drop, it is asked again.
---@alias serving.Policy fun(queues: serving.Query[][], predictor: serving.Predictor, now: number):
---serving.Group?, serving.Query[]?

---Returns the oldest query of each queue, in rising order of `key`. The sort is stable.
---@param queues serving.Query[][]
---@param key fun(query: serving.Query): number
---@return serving.Query[]
function groups.heads(queues, key)
  local heads, keys = { nil, nil, nil, nil }, { nil, nil, nil, nil } -- preallocated
  local count = 0
  for i = 1, #queues do
    local head = queues[i][1]
    if head then
      count = count + 1
      local own, at = key(head), count
      while at > 1 and keys[at - 1] > own do
        heads[at], keys[at], at = heads[at - 1], keys[at - 1], at - 1
      end
      heads[at], keys[at] = head, own
    end
  end
  return heads
end

---Returns the part that runs a query up to, but not including, the segment `last`.
---@param query serving.Query
---@param last integer
---@return serving.Part
function groups.prefix(query, last)
  return {
    of = query,
    model = query.model,
    first = query.first,
    last = last,
    batch = query.batch,
    length = query.length,
  }
end

return groups
