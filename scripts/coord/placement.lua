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
---@field running string[] their names
---@field drained boolean
---@field room? integer for how many workers like the one that is being placed

---@alias coord.PlacementPolicy
---| fun(w: coord.Worker?, hosts: coord.HostView[], run: table?): coord.HostView?

---Fills the hosts in order, with one worker for each CPU. Once all are full, spreads the workers in
---proportion to the hosts' CPUs.
---@type coord.PlacementPolicy
function placement.pack(_, hosts)
  local best, least = nil, math.huge
  for i = 1, #hosts do
    local workers, cpus = hosts[i].workers, hosts[i].cpus
    if workers < cpus then
      return hosts[i]
    elseif (workers + 1) / cpus < least then
      best, least = hosts[i], (workers + 1) / cpus
    end
  end
  return best
end

---Chooses the host with the fewest workers.
---@type coord.PlacementPolicy
function placement.spread(_, hosts)
  local best, least = nil, math.huge
  for i = 1, #hosts do
    if hosts[i].workers < least then
      best, least = hosts[i], hosts[i].workers
    end
  end
  return best
end

return placement
