-- Rack-aware gangs with anti-affinity: two replicas of a job, each whole in a rack of its own. When
-- a host is lost and its rack has no other, the whole gang moves. rack_policy.lua is the policy.
--
--   coord sim racks.lua --hosts 7 --host 1-2:rack=a --host 3-4:rack=b --host 5-6:rack=c
local coord = require "coord"
local rack_policy = require "rack_policy"

local args = coord.args { size = 2, steps = 40, work = 0.05 }

-- The workers of a gang go in step. Each keeps its count in a counter, so a new attempt resumes.
local function train(w)
  local steps = coord.counters(w.group, { size = args.size })
  for step = steps:get(w.rank) + 1, args.steps do
    steps:wait_min(step - 1)
    coord.sleep(args.work)
    steps:set(w.rank, step)
  end
  return w.host
end

local replica = {
  count = args.size,
  cpus = 1,
  run = train,
  gang = rack_policy { left = true, right = true },
  restart = "worker",
  max_restarts = { 20, per = 600 },
}

return coord.experiment { groups = { left = replica, right = replica } }
