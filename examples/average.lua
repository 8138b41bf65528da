-- Each learner starts with its own rank, and gossips until all of them hold the mean.
--
--   coord run examples/average.lua learners=8
local coord = require "coord"

local args = coord.args { learners = 4, rounds = 40 }

return coord.experiment {
  name = "average",
  groups = {
    learner = {
      count = args.learners,
      topology = "exponential",
      run = function(w)
        local x = coord.tensor("f32", { 1024 }):fill(w.rank)
        local gossip = coord.gossip("x", { mode = "sync" })
        coord.barrier("start"):wait()
        for _ = 1, args.rounds do
          gossip:mix(x)
        end
        print(("%d became %g"):format(w.rank, x[1]))
        return x[1]
      end,
    },
  },
  main = function(run)
    return run:wait("learner")[1].result
  end,
}
