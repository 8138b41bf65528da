-- One seed of one workload: workers make random calls while `main` brings faults about, and then
-- `main` checks what they all wrote down. docs/testing.md says how to run it and how to add one.
local coord = require "coord"
local journal = require "journal"
local sim = require "coord.sim"

if sim.seed and sim.seed % 4 ~= 0 then
  collectgarbage("stop") -- it is a tenth of so short a run
end

if package.loaded["coord.supervisor"] then -- this is the coordinator
  require "replay"
end

local args = coord.args { workload = "queue", network = false }
local workload = require("primitives." .. args.workload)

math.randomseed((assert(sim.seed, "this experiment is for `coord sim`")))
local plan = {
  count = math.random(3, 4),
  restart = journal.one_of { "worker", "worker", "worker", "ignore", "group", "run" },
  placement = journal.one_of { "spread", "spread", "spread", "pack" },
  per_process = sim.seed % 3 == 0 and 2 + sim.seed // 3 % 2 or 1,
  lost_after = 0.02,
  network = args.network, -- its only faults are resets and short cuts, and there are many
  notice = 0.003,
  span = 0.012, -- the longest time from one fault to the next
}
if workload.plan then
  workload.plan(plan)
end
-- The models know only of `run:restart` for a part of the group, as after a failure of that part.
plan.restarts = plan.restart == "worker" and plan.per_process == 1 and sim.seed % 2 == 0

local function work(w)
  math.randomseed(sim.seed, w.pid + (w.rank % plan.per_process << 32))
  journal.open(w)
  journal.note("start", w.host)
  local ok, problem = pcall(workload.run, w, plan)
  if not ok and not journal.ends_work(problem) then
    journal.note("raised", tostring(problem))
  elseif not ok then
    error(problem, 0)
  end
end

local function main(run)
  journal.open(coord.self())
  journal.note("begin")
  run:on("worker", function(w)
    journal.note("worker", w.name, w.attempt, w.state, w.host or false, w.pid or false)
  end)
  run:on("host", function(host)
    journal.note("host", host.name, host.state)
  end)
  local trouble = coord.spawn(require "trouble", run, plan)
  if workload.main then
    workload.main(run, plan)
  end
  run:wait("w")
  trouble:cancel()
  coord.sleep(0) -- the callbacks have their turn
  local history = require("history").read(journal.path, plan)
  require "lifecycle"(history, plan)
  workload.check(history, plan)
  return { calls = history:tally(), faults = history.faults }
end

return coord.experiment {
  lost_after = plan.lost_after,
  notice = plan.notice,
  groups = {
    w = {
      count = plan.count,
      per_process = plan.per_process,
      spares = plan.per_process == 1 and sim.seed % 7 > 4 and sim.seed % 7 - 4 or 0,
      run = work,
      restart = plan.restart,
      max_restarts = math.huge,
      placement = plan.placement,
      topology = plan.topology,
    },
  },
  main = main,
}
