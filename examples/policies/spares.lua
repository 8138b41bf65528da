-- Hot spares: processes that have started already, and wait. When a worker fails, a spare takes
-- its name and rank, and coord starts a new spare. To show that, `main` kills a worker halfway.
local coord = require "coord"

local args = coord.args { workers = 3, spares = 1, steps = 40, work = 0.05 }

local function counters()
  return coord.counters("steps", { size = args.workers })
end

-- A spare begins here only once it has a rank, so a worker needs no code for being one.
local function train(w)
  local steps = counters()
  for step = steps:get(w.rank) + 1, args.steps do
    steps:wait_min(step - 1)
    coord.sleep(args.work)
    steps:set(w.rank, step)
  end
end

local function main(run)
  counters():wait_min(args.steps // 2)
  local waiting = {}
  for _, spare in ipairs(run:spares("trainer")) do
    waiting[("%s:%s"):format(spare.host, spare.pid)] = spare.name
  end
  run:signal("trainer/1", "KILL")
  local w = run:wait("trainer")[2]
  local spare = waiting[("%s:%s"):format(w.host, w.pid)]
  print(("%s was replaced by %s"):format(w.name, spare or "a new process"))
  return spare
end

return coord.experiment {
  groups = {
    trainer = {
      count = args.workers,
      spares = args.spares,
      run = train,
      placement = "spread",
      restart = "worker",
      max_restarts = { 20, per = 600 },
    },
  },
  main = main,
}
