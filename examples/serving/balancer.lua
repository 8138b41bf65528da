-- The load balancer over several nodes. One is killed under the load: its queries go elsewhere, and
-- it is used again once it has been restarted.
--
--   coord sim examples/serving/balancer.lua routing=weighted weights=1,1,2 --hosts 3
local common = require "common"
local coord = require "coord"

local args = common.args {
  nodes = 3,
  weights = { 0.0 }, -- one for each node; 0 for equal ones
  rate = 200.0,
  queries = 2000,
  kill_at = 3.0, -- seconds into the load; inf for never
  down_for = 2.0,
}

return coord.experiment {
  name = "balancer",
  main = function(run)
    local weights = (#args.weights > 1 or args.weights[1] ~= 0) and args.weights or nil
    local service = common.start(run, args, { weights = weights, metrics = false })
    run:policy("node", {
      restart = function()
        return "worker", { delay = args.down_for }
      end,
    })
    local killer = coord.spawn(function()
      coord.sleep(args.kill_at)
      run:signal(("node/%d"):format(args.nodes - 1), "KILL")
    end)
    local report = common.load(service, args, { rate = args.rate, queries = args.queries })
    killer:cancel()
    return report
  end,
}
