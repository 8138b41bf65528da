-- For `coord sim`: what a start, a barrier and a sync of weights cost. The workers begin each
-- at an agreed time; the totals of the last to end it, less those before, are its cost.
local coord = require "coord"
local sim = require "coord.sim"

local args = coord.args { workers = 512, bytes = 1 << 30 }
local BARRIER_AT, WEIGHTS_AT = 1, 2

local function sleep_until(time)
  assert(coord.now() < time, "the phase before has not ended")
  coord.sleep(time - coord.now())
end

local function reading()
  local totals = assert(sim.traffic(), "this runs under coord sim")
  totals.seconds = coord.now()
  return totals
end

local function work(w)
  local barrier = coord.barrier("all")
  local weights = coord.buffer("weights", { slots = 1 })
  local ends = { start = reading() }
  sleep_until(BARRIER_AT)
  assert(barrier:wait() == 1)
  ends.barrier = reading()
  sleep_until(WEIGHTS_AT)
  if w.rank == 0 then
    weights:put(0, coord.tensor("u8", { args.bytes }):fill(7))
  end
  local model = weights:get(0)
  assert(#model == args.bytes and model[1] == 7 and model[#model] == 7)
  ends.weights = reading()
  coord.sleep(60) -- so that nobody's end is counted
  return ends
end

return coord.experiment {
  groups = { w = { count = args.workers, run = work } },
  main = function(run)
    local begins, costs = {}, {}
    sleep_until(BARRIER_AT - 1e-6)
    begins.barrier = reading()
    sleep_until(WEIGHTS_AT - 1e-6)
    begins.weights = reading()
    for _, worker in ipairs(run:wait("w")) do
      for phase, totals in pairs(worker.result) do
        costs[phase] = costs[phase] or {}
        for name, total in pairs(totals) do
          local cost = total - (begins[phase] and begins[phase][name] or 0)
          costs[phase][name] = math.max(costs[phase][name] or 0, cost)
        end
      end
    end
    return costs
  end,
}
