-- Abacus: the most urgent query runs to its end, and other queries overlap with it as far as its
-- headroom allows.
local groups = require "serving.groups"

---@param query serving.Query
local function deadline(query)
  return query.deadline
end

---Adds to the group the longest prefix of `query` that fits the budget, unless the rest of that
---query could then not be in time.
---@param search serving.Search
---@param group serving.Group
---@param query serving.Query
---@param predictor serving.Predictor
---@param budget number
---@param headroom number the query's
local function add_prefix(search, group, query, predictor, budget, headroom)
  local part, taken = groups.prefix(query, query.last), 0
  group[#group + 1] = part
  part.last = search(function(last)
    part.last = last
    local time = predictor:time(group)
    taken = time <= budget and time or taken
    return time <= budget
  end, query.first, query.last)
  local rest = groups.prefix(query, query.last)
  rest.first = part.last
  if part.last == query.first or taken + predictor:time { rest } > headroom then
    group[#group] = nil
  end
end

---@param search serving.Search
---@return serving.Policy
return function(search)
  return function(queues, predictor, now)
    local heads, alone = groups.heads(queues, deadline), {}
    for i, query in ipairs(heads) do
      alone[i] = predictor:time { query }
      if alone[i] > query.deadline - now then
        return nil, { query }
      end
    end

    local group, budget, taken = { heads[1] }, heads[1].deadline - now, alone[1]
    for i = 2, #heads do
      group[i] = heads[i]
      local time = predictor:time(group)
      if time > budget then
        group[i] = nil
        for left_out = i + 1, #heads do -- the prefix must not make a query that is left out late
          local spare = heads[left_out].deadline - now - alone[left_out]
          budget = spare >= taken and math.min(budget, spare) or budget
        end
        add_prefix(search, group, heads[i], predictor, budget, heads[i].deadline - now)
        break
      end
      taken = time
    end
    return group
  end
end
