-- Restart with back-off: each replacement of a worker waits twice as long as the one before.
-- `coord run backoff.lua` has a worker that fails three times before it succeeds.
local coord = require "coord"
local restart = require "coord.restart"

local args = coord.args { first = 0.1, longest = 30.0, failures = 3 }

local function backoff(failure)
  if failure.exit_code == 2 then -- a wrong call fails the same way each time
    return restart.never(failure)
  end
  local delay = math.min(args.first * 2 ^ failure.attempt, args.longest)
  return restart.worker(failure), { delay = delay }
end

return coord.experiment {
  groups = {
    flaky = {
      restart = backoff,
      max_restarts = { 10, per = 600 },
      run = function(w)
        assert(w.attempt >= args.failures, "the data server is not up yet")
        return w.attempt
      end,
    },
  },
}
