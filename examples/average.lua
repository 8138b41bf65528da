-- Each learner starts with its own rank, and all end with the mean.
--
--   coord run examples/average.lua learners=8
local coord = require "coord"

local args = coord.args { learners = 4 }

return coord.experiment {
  name = "average",
  groups = {
    learner = {
      count = args.learners,
      run = function(w)
        local x = coord.tensor("f32", { 1024 }):fill(w.rank)
        coord.barrier("start"):wait()
        coord.team("learner"):allreduce(x, "mean")
        return x[1]
      end,
    },
  },
  main = function(run)
    return run:wait("learner")[1].result
  end,
}
