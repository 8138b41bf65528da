-- The built-in scheduling policies.
local abacus = require "serving.abacus"
local groups = require "serving.groups"
local search = require "serving.search"

---@type table<string, serving.Policy>
local policies = {}

---Drops a head that has no headroom left, or else runs the first head whole and alone.
---@param heads serving.Query[]
---@param now number
---@return serving.Group?, serving.Query[]?
local function first_of(heads, now)
  for _, query in ipairs(heads) do
    if query.deadline <= now then
      return nil, { query }
    end
  end
  return { heads[1] }
end

function policies.fcfs(queues, _, now)
  local heads = groups.heads(queues, function(query)
    return query.arrived
  end)
  return first_of(heads, now)
end

function policies.sjf(queues, predictor, now)
  local heads = groups.heads(queues, function(query)
    return predictor:time { query }
  end)
  return first_of(heads, now)
end

function policies.edf(queues, _, now)
  local heads = groups.heads(queues, function(query)
    return query.deadline
  end)
  return first_of(heads, now)
end

policies.abacus = abacus(search.probe)
policies.abacus_bisect = abacus(search.bisect)
policies.abacus_linear = abacus(search.linear)
policies.abacus_doubling = abacus(search.doubling)

-- Under Clock the balancer holds each query until a node is idle: see `routing.idle`.
policies.clock = policies.fcfs

return policies
