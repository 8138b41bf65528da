-- Workers that meet, and then sleep.
local coord = require "coord"

local args = coord.args { workers = 4, seconds = 1 }

return coord.experiment {
  groups = {
    w = {
      count = args.workers,
      run = function()
        coord.barrier("all"):wait()
        print("idle")
        coord.sleep(args.seconds)
      end,
    },
  },
}
