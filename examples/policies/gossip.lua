-- Gossip whose topology is changed under way. The learners begin on a ring, which mixes slowly.
-- `main` changes that to a topology of its own, which knows who shares a host. Then it adds two
-- learners, and later takes them away. After each change it waits until the learners agree.
--
--   coord sim examples/policies/gossip.lua --hosts 3 --faults kill,delay --seeds 100
local coord = require "coord"

local args = coord.args { learners = 6, work = 0.005, tolerance = 1e-6 }

local function learn(w)
  local gossip = coord.gossip("model", { mode = "push_sum", staleness = 1 })
  local model = coord.tensor("f64", { 1024 }):fill(w.rank)
  while not coord.stopping() do
    coord.sleep(args.work)
    gossip:mix(model)
    coord.store:put("value/" .. w.rank, model[1], { ephemeral = true })
  end
end

-- In one round a learner sends to all on its own host, which is cheap, and in the other to the
-- next rank.
local function by_host(rank, size, _, run)
  local learners, near = run:workers("learner"), {}
  local own = learners[rank + 1]
  for other = 0, math.min(size, #learners) - 1 do
    if own and own.host and learners[other + 1].host == own.host then
      table.insert(near, other)
    end
  end
  return { near, { (rank + 1) % size } }
end

-- Waits until all have reported, and their values are within `tolerance` of each other.
local function await_agreement(count, tolerance)
  while true do
    local values, low, high = coord.store:list("value"), math.huge, -math.huge
    for rank = 0, count - 1 do
      local value = values["value/" .. rank]
      low, high = math.min(low, value or -1), math.max(high, value or math.huge)
    end
    if high - low < tolerance then
      return low
    end
    coord.sleep(4 * args.work)
  end
end

local function main(run)
  local agreed = {}
  await_agreement(args.learners, args.learners / 2)
  run:policy("learner", { topology = by_host })
  for _, count in ipairs { args.learners, args.learners + 2, args.learners } do
    run:scale("learner", count)
    table.insert(agreed, await_agreement(count, args.tolerance))
    print(("%d learners agree on %.4f"):format(count, agreed[#agreed]))
  end
  return agreed
end

return coord.experiment {
  groups = {
    learner = {
      count = args.learners,
      run = learn,
      daemon = true,
      topology = "ring",
      placement = "spread",
      restart = "worker",
      max_restarts = math.huge,
    },
  },
  main = main,
}
