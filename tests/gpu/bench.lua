-- Two workers of bench.c on one GPU.
local coord = require "coord"

local args = coord.args { program = "", mebibytes = 256, rounds = 11 }

return coord.experiment {
  groups = {
    w = {
      count = 2,
      gpus = 0.5,
      cmd = { args.program, "gpu", tostring(args.rounds), tostring(args.mebibytes << 20) },
    },
  },
}
