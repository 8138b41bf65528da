-- Preemption: batch workers fill the hosts, and an urgent gang then needs some of that room. The
-- batch workers that make way get their notice, save, and resume once the gang has ended.
local coord = require "coord"

local args = coord.args { urgent = 2, steps = 40, work = 0.05 }

local function batch(w)
  local key = "saved/" .. w.rank
  local step = coord.store:get(key) or 0
  while step < args.steps and not coord.stopping() do
    coord.sleep(args.work)
    step = step + 1
    coord.metric("step", step)
    coord.ready()
  end
  coord.store:put(key, step)
  return step
end

local function urgent()
  coord.sleep(10 * args.work)
end

local function main(run)
  local cpus = 0
  for _, host in ipairs(run:hosts()) do
    cpus = cpus + math.floor(host.cpus)
  end
  run:scale("batch", cpus)
  run:wait("batch", { ready = true })
  run:scale("urgent", args.urgent)
  run:wait()
end

return coord.experiment {
  preempt = "priority",
  groups = {
    -- Only failures count against `max_restarts`. Being preempted does not.
    batch = {
      count = 0,
      cpus = 1,
      run = batch,
      ready = "call",
      restart = "worker",
      max_restarts = 20,
    },
    urgent = {
      count = 0,
      cpus = 1,
      run = urgent,
      priority = 10,
      gang = true,
      restart = "group",
      max_restarts = 20,
    },
  },
  main = main,
}
