-- The load generator, following a table of rates. metrics.jsonl shows each second's latencies.
--
--   coord sim examples/serving/generator.lua rates=20,60,120,20 period=10
--   coord sim examples/serving/generator.lua table=rates.csv
local common = require "common"
local coord = require "coord"

local args = common.args {
  rates = { 20.0, 60.0, 120.0 }, -- queries a second, in each period
  table = "", -- or a CSV file with the column `rate`
  period = 60.0, -- seconds
}

return coord.experiment {
  name = "generator",
  main = function(run)
    local service = common.start(run, args, { metrics = false })
    local rates = args.table ~= "" and args.table or args.rates
    return common.load(service, args, { rates = rates, period = args.period })
  end,
}
