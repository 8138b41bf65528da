-- The built-in queue policies. A policy is given the requests for actors that wait, oldest first,
-- and returns one that `fits`, or nil to keep them all waiting.
local queueing = {}

---@class coord.ClientView
---@field name string
---@field program? string
---@field actors integer those that hold a slot
---@field cpus number
---@field gpus number
---@field share number the greatest part that it holds of the pool's CPUs, GPUs or memory

---@class coord.Request
---@field name string
---@field class string
---@field client coord.ClientView
---@field cpus number
---@field gpus number
---@field memory number bytes
---@field seconds number it has waited
---@field fits boolean a host has room for it now
---@field lacks ("cpus" | "gpus" | "memory")[] what it is waiting for

---@class coord.Requests
---@field [integer] coord.Request
---@field oldest? coord.Request[] the first of each client's that have the same needs

---@alias coord.QueuePolicy fun(requests: coord.Requests, run: table?): coord.Request?

---First come, first served. A request overtakes earlier ones only if it uses no resource that they
---are waiting for. So a large request cannot starve, and a wait for GPUs delays no request for
---CPUs.
---@type coord.QueuePolicy
function queueing.first_come(requests)
  local awaited = {}
  for _, request in ipairs(requests.oldest or requests) do
    local may_go = request.fits
    for resource in pairs(awaited) do
      may_go = may_go and request[resource] == 0
    end
    if may_go then
      return request
    end
    for _, resource in ipairs(request.lacks) do
      awaited[resource] = true
    end
  end
end

---Like `first_come`, but the clients with the smallest share of the pool go first.
---@type coord.QueuePolicy
function queueing.fair_share(requests)
  local shares, by_share, ordered = {}, {}, {}
  for _, request in ipairs(requests.oldest or requests) do
    local share = request.client.share
    if not by_share[share] then
      shares[#shares + 1], by_share[share] = share, {}
    end
    table.insert(by_share[share], request)
  end
  table.sort(shares)
  for _, share in ipairs(shares) do
    table.move(by_share[share], 1, #by_share[share], #ordered + 1, ordered)
  end
  return queueing.first_come(ordered)
end

return queueing
