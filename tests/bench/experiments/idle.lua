-- Workers that meet, and then sleep.
local coord = require "coord"

local args = coord.args { workers = 4, seconds = 1.0, per_process = 1 }

return coord.experiment {
  groups = {
    w = {
      count = args.workers,
      per_process = args.per_process,
      run = function()
        coord.barrier("all"):wait()
        print("idle")
        coord.sleep(args.seconds)
      end,
    },
  },
}
