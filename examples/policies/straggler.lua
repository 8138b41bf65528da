-- Evicting a straggler. The workers go in step, so one slow host holds them all up. `main` compares
-- their step times, and restarts a worker that stays slow. The placement policy then moves it.
--
--   coord sim straggler.lua --hosts 3 slow=host1
local coord = require "coord"
local placement = require "coord.placement"

local args = coord.args { slow = "host1", workers = 3, steps = 30, work = 0.05 }
local TIMES_THE_MEDIAN, STEPS_IN_A_ROW = 4, 3

local function train(w)
  local steps = coord.counters("steps", { size = args.workers })
  local step = steps:get(w.rank)
  while step < args.steps and not coord.stopping() do
    steps:wait_min(step)
    local began = coord.now()
    coord.sleep(w.host == args.slow and 10 * args.work or args.work)
    coord.metric("step_seconds", coord.now() - began, step)
    step = steps:add(w.rank, 1)
  end
  return w.host
end

local slow_hosts = {}

-- A slow host is still better than none.
local function place(w, hosts)
  local fast = {}
  for _, host in ipairs(hosts) do
    fast[#fast + 1] = not slow_hosts[host.name] and host or nil
  end
  return placement.spread(w, fast[1] and fast or hosts)
end

local function median(by_worker)
  local values = {}
  for _, value in pairs(by_worker) do
    table.insert(values, value)
  end
  table.sort(values)
  return values[(#values + 1) // 2]
end

local function main(run)
  local seconds, slow_steps = {}, {}
  run:on("metric", function(point)
    local name = point.worker
    seconds[name] = point.value
    local is_slow = point.value > TIMES_THE_MEDIAN * median(seconds)
    slow_steps[name] = is_slow and (slow_steps[name] or 0) + 1 or 0
    local host = slow_steps[name] == STEPS_IN_A_ROW and run:workers(name)[1].host
    if host and not slow_hosts[host] then
      slow_hosts[host] = true
      print(("%s is a straggler on %s"):format(name, host))
      run:restart(name, { reason = "slow" })
    end
  end)
  run:wait()
end

return coord.experiment {
  groups = {
    trainer = {
      count = args.workers,
      run = train,
      placement = place,
      restart = "worker",
      max_restarts = { 20, per = 600 },
    },
  },
  main = main,
}
