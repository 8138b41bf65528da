-- A group of one of the benchmarks' programs.
local coord = require "coord"

local args = coord.args { workers = 2, program = "", work = "", rounds = 1, bytes = 64 }

return coord.experiment {
  groups = {
    w = {
      count = args.workers,
      restart = args.work == "death" and "ignore" or "never",
      cmd = { args.program, args.work, tostring(args.rounds), tostring(args.bytes) },
    },
  },
}
