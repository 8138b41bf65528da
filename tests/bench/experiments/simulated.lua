-- Workers that pass barriers, for `coord sim`.
local coord = require "coord"

local args = coord.args { workers = 10000, barriers = 100 }

return coord.experiment {
  groups = {
    worker = {
      count = args.workers,
      run = function()
        local step = coord.barrier("step")
        for generation = 1, args.barriers do
          assert(step:wait() == generation)
        end
      end,
    },
  },
}
