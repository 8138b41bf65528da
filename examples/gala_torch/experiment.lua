-- GALA with PyTorch learners on Gymnasium's CartPole: each trains A2C on its own simulators, and
-- after every step averages its weights with its peers'. It needs `torch` and `gymnasium`.
--
--   coord run examples/gala_torch/experiment.lua learners=8 topology=exponential
--   coord run examples/gala_torch/experiment.lua device=cuda width=2560
local coord = require "coord"

local args = coord.args {
  learners = 4,
  updates = 1000,
  seed = 1,
  topology = "ring",
  peers = 1,
  staleness = 0,
  mode = "gala", -- or "sync", "push_sum"
  device = "cpu", -- with "cuda" the learners share one GPU
  width = 32, -- of the hidden layer
  python = "python3",
}

return coord.experiment {
  name = "gala_torch",
  groups = {
    learner = {
      count = args.learners,
      gpus = args.device == "cpu" and 0 or 1 / args.learners,
      topology = { args.topology, peers = args.peers },
      cmd = { args.python, "learner.py" },
      env = { OMP_NUM_THREADS = "1" },
      config = {
        updates = args.updates,
        seed = args.seed,
        mode = args.mode,
        staleness = args.staleness,
        device = args.device,
        width = args.width,
      },
    },
  },
  main = function(run)
    local total = 0
    for _, learner in ipairs(run:wait("learner")) do
      total = total + learner.result.mean_return
    end
    print(("mean return %.1f"):format(total / args.learners))
    return { mean_return = total / args.learners }
  end,
}
