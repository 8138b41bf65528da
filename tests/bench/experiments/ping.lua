-- The time of `run:control("ping")`, for each worker.
local coord = require "coord"

local args = coord.args { workers = 100, rounds = 20 }

return coord.experiment {
  groups = {
    w = { count = args.workers, daemon = true, manual = true, worker = { poll = function() end } },
  },
  main = function(run)
    local function ping()
      local replies = run:control("w", "ping")
      assert(#replies == args.workers)
      for _, reply in ipairs(replies) do
        assert(reply.value == "pong")
      end
    end
    ping()
    ping()
    local start = coord.now()
    for _ = 1, args.rounds do
      ping()
    end
    print(('measured {"value": %g}'):format((coord.now() - start) / args.rounds / args.workers))
  end,
}
