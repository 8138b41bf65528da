-- The mean time from asking for a worker's death until its replacement runs Lua.
local coord = require "coord"

local args = coord.args { rounds = 20, spares = 0 }

return coord.experiment {
  groups = {
    w = {
      daemon = true,
      restart = "worker",
      max_restarts = args.rounds,
      spares = args.spares,
      run = function(w)
        coord.store:put("attempt/" .. w.attempt, true)
        coord.serve()
      end,
    },
  },
  main = function(run)
    coord.store:wait("attempt/0")
    local seconds = 0
    for attempt = 1, args.rounds do
      while args.spares > 0 and not (run:spares("w")[1] or {}).ready do
        coord.sleep(0.001)
      end
      local start = coord.now()
      run:signal("w", "KILL")
      coord.store:wait("attempt/" .. attempt)
      seconds = seconds + coord.now() - start
    end
    print(('measured {"value": %g}'):format(seconds / args.rounds))
  end,
}
