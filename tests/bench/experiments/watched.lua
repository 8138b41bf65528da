-- Workers that report a million points, and then keep every core busy, round after round. A round's
-- work is counted in CPU time, so its length shows what else the cores had to do.
local coord = require "coord"

local args = coord.args { workers = 1000, points = 1000, work = 0.002 }
local NAMES = { "loss", "return", "entropy", "rate" }

local function work(w)
  local steps = args.points // #NAMES
  for step = 1, steps do
    for _, name in ipairs(NAMES) do
      coord.metric(name, 1 / step + math.random(), step)
    end
  end
  local barrier = coord.barrier("round")
  for round = 1, math.maxinteger do
    barrier:wait()
    if w.rank == 0 then
      print("round", round)
    end
    local done = os.clock() + args.work
    repeat
    until os.clock() >= done
    coord.metric(NAMES[round % #NAMES + 1], math.random(), steps + round)
  end
end

return coord.experiment {
  groups = { w = { count = args.workers, topology = "exponential", run = work } },
}
