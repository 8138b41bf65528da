-- Asynchronous RL. Rollout workers play CartPole with the latest weights and queue what they saw;
-- a trainer learns from the queue and publishes new weights; `main` decides when a rollout may
-- start, so that none gets too stale. It needs `torch` and `gymnasium`.
--
--   coord run examples/async_rl/experiment.lua --run-dir runs/rl
--   coord run examples/async_rl/experiment.lua --run-dir runs/rl --resume    (after any kill)
local Rule = require "staleness"
local coord = require "coord"

local args = coord.args {
  rollouts = 3,
  batch = 4,
  staleness = 2,
  steps = 60,
  checkpoint_every = 10,
  seed = 1,
  python = "python3",
}

---Answers the workers' requests by the rule.
---@param rule staleness.Rule
local function admit_by(rule)
  local holds_a_place, changed = {}, coord.future()
  local function on(method, change)
    coord.handle(method, function(...)
      change(...)
      changed:resolve()
      changed = coord.future()
    end)
  end

  -- The replacement of a killed worker takes over its place.
  coord.handle("begin", function(_, worker)
    while not holds_a_place[worker] and rule:capacity() <= 0 do
      changed:wait()
    end
    if not holds_a_place[worker] then
      holds_a_place[worker], rule.running = true, rule.running + 1
    end
    return rule.version
  end)
  on("accept", function(_, worker)
    holds_a_place[worker], rule.running, rule.accepted = nil, rule.running - 1, rule.accepted + 1
  end)
  on("reject", function()
    rule.accepted = rule.accepted - 1
  end)
  on("advance", function(version)
    rule.version = version
  end)
  on("resume", function(version)
    rule:resume(version)
  end)
end

local env = { OMP_NUM_THREADS = "1" }

return coord.experiment {
  name = "async_rl",
  groups = {
    trainer = {
      cmd = { args.python, "trainer.py" },
      env = env,
      restart = "run",
      config = {
        batch = args.batch,
        staleness = args.staleness,
        steps = args.steps,
        checkpoint_every = args.checkpoint_every,
        seed = args.seed,
      },
    },
    rollout = {
      count = args.rollouts,
      cmd = { args.python, "rollout.py" },
      env = env,
      managed = true,
      daemon = true,
      restart = "worker",
      max_restarts = { 10, per = 600 },
    },
  },
  main = function(run)
    admit_by(Rule.new { batch = args.batch, allowed = args.staleness, concurrent = args.rollouts })
    return run:wait("trainer")[1].result
  end,
}
