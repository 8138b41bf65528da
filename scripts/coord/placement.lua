-- The built-in placement policies. A policy is given a worker and the hosts that have room for it,
-- in the order they joined, and returns one of them, or nil to keep the worker pending.
local placement = {}

---@class coord.HostView
---@field name string
---@field address string
---@field cpus number
---@field free_cpus number
---@field free_gpus number
---@field free_memory number bytes
---@field labels table<string, string>
---@field workers integer how many it runs

---@alias coord.PlacementPolicy fun(w: coord.Worker?, hosts: coord.HostView[]): coord.HostView?

---@param hosts coord.HostView[]
---@param load fun(host: coord.HostView): number
---@return coord.HostView?
local function least(hosts, load)
  local best = hosts[1]
  for _, host in ipairs(hosts) do
    if load(host) < load(best) then
      best = host
    end
  end
  return best
end

---Fills the hosts in order, with one worker for each CPU. Once all are full, spreads the workers in
---proportion to the hosts' CPUs.
---@type coord.PlacementPolicy
function placement.pack(_, hosts)
  for _, host in ipairs(hosts) do
    if host.workers < host.cpus then
      return host
    end
  end
  return least(hosts, function(host)
    return (host.workers + 1) / host.cpus
  end)
end

---Chooses the host with the fewest workers.
---@type coord.PlacementPolicy
function placement.spread(_, hosts)
  return least(hosts, function(host)
    return host.workers
  end)
end

return placement
