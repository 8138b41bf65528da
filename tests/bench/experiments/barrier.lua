-- The mean time of a barrier among Lua workers. With rounds=0 they only meet once.
local coord = require "coord"

local args = coord.args { workers = 2, rounds = 0, per_process = 1 }

return coord.experiment {
  groups = {
    w = {
      count = args.workers,
      per_process = args.per_process,
      run = function(w)
        local barrier = coord.barrier("all")
        local warm = args.rounds // 4 + 1
        for _ = 1, warm do
          barrier:wait()
        end
        local start = coord.now()
        for round = 1, args.rounds do
          assert(barrier:wait() == warm + round)
        end
        local mean, each = (coord.now() - start) / args.rounds, {}
        for round = 1, args.rounds // 4 do
          start = coord.now()
          barrier:wait()
          each[round] = coord.now() - start
        end
        if w.rank == 0 and #each > 0 then
          table.sort(each)
          print(('measured {"value": %g, "p99": %g}'):format(mean, each[#each * 99 // 100 + 1]))
        end
      end,
    },
  },
}
