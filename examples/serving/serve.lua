-- Serves up to four models on each of some devices, under a Poisson load or for your own clients.
--
--   coord sim examples/serving/serve.lua policy=fcfs rate=100
--   coord run examples/serving/serve.lua predictor=predictor.json device=cuda queries=0
local common = require "common"
local coord = require "coord"
local serving = require "serving"

local args = common.args {
  rate = 50.0, -- queries a second, over all the models
  queries = 1000, -- 0: send none, and serve until stopped
}

return coord.experiment {
  name = "serve",
  main = function(run)
    local service = common.start(run, args, { metrics = args.queries == 0 })
    if args.queries ~= 0 then
      return common.load(service, args, { rate = args.rate, queries = args.queries })
    end
    run:on("worker", function(worker)
      if worker.name == "balancer/0" and worker.result then
        print(serving.show(worker.result))
        coord.result(worker.result)
      end
    end)
    print("serving: call 'query' on balancer/0 with { model, input }")
    coord.serve()
  end,
}
