-- Workers that report their points and then rest. After SIGUSR1 they keep every core busy. Their
-- work is counted in CPU time, so its pace shows what else the cores had to do.
local coord = require "coord"

local args = coord.args { workers = 1000, points = 1000, work = 0.004 }
local NAMES = { "loss", "return", "entropy", "rate" }

local function work()
  local steps = args.points // #NAMES
  for step = 1, steps do
    for _, name in ipairs(NAMES) do
      coord.metric(name, 1 / step + math.random(), step)
    end
  end
  coord.barrier("reported", { parties = args.workers + 1 }):wait()
  coord.store:wait("go")
  local work_for = args.work * math.random() -- so that they do not all finish together
  for step = steps + 1, math.maxinteger do
    local done = os.clock() + work_for
    repeat
    until os.clock() >= done
    coord.metric(NAMES[step % #NAMES + 1], math.random(), step)
    work_for = args.work
  end
end

return coord.experiment {
  stall_after = math.huge,
  grace = 0,
  groups = { w = { count = args.workers, topology = "exponential", run = work } },
  main = function(run)
    run:on("signal", function()
      coord.store:put("go", true)
    end)
    coord.barrier("reported", { parties = args.workers + 1 }):wait()
    print("reported")
  end,
}
