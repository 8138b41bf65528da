-- A group of Python workers that do one of the benchmarks' works.
local coord = require "coord"

local args = coord.args { workers = 2, python = "", path = "", work = "", rounds = 1, bytes = 64 }

return coord.experiment {
  groups = {
    w = {
      count = args.workers,
      restart = args.work == "death" and "ignore" or "never",
      env = { PYTHONPATH = args.path },
      cmd = {
        args.python,
        "../python_worker.py",
        args.work,
        tostring(args.rounds),
        tostring(args.bytes),
      },
    },
  },
}
