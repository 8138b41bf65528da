-- A custom scheduling policy. Whole queries share the device, most urgent first, for as long
-- as the group is predicted to end with a tenth of the time to spare.
--
--   coord sim examples/serving/serve.lua policy=examples/serving/policies/cautious.lua rate=150
local serving = require "serving"

---@type serving.Policy
return function(queues, predictor, now)
  local heads = serving.heads(queues, function(query)
    return query.deadline
  end)
  local budget, group = 0.9 * (heads[1].deadline - now), {}
  for _, query in ipairs(heads) do
    group[#group + 1] = query
    if predictor:time(group) > budget then
      group[#group] = nil
    end
  end
  if group[1] ~= heads[1] then
    return nil, { heads[1] }
  end
  return group
end
