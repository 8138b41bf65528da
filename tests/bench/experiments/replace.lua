-- The mean time from asking for a worker's death until its replacement runs Lua.
local coord = require "coord"

local args = coord.args { rounds = 20 }

return coord.experiment {
  groups = {
    w = {
      daemon = true,
      restart = "worker",
      max_restarts = args.rounds,
      run = function(w)
        coord.store:put("attempt/" .. w.attempt, true)
        coord.serve()
      end,
    },
  },
  main = function(run)
    coord.store:wait("attempt/0")
    local start = coord.now()
    for attempt = 1, args.rounds do
      run:signal("w", "KILL")
      coord.store:wait("attempt/" .. attempt)
    end
    print(('measured {"value": %g}'):format((coord.now() - start) / args.rounds))
  end,
}
