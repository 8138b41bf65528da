-- The script of simulator.c, whose four threads attach as the group `stretch`.
local coord = require "coord"

local args = coord.args { steps = 200, rate = 0.25, heat = 100.0 }

return coord.experiment {
  groups = {
    stretch = {
      count = 4,
      external = true,
      config = { steps = args.steps, rate = args.rate, heat = args.heat },
    },
  },
  main = function(run)
    local total, hottest = 0, 0
    for _, stretch in ipairs(run:wait("stretch")) do
      for _, heat in ipairs(stretch.result) do
        total, hottest = total + heat, math.max(hottest, heat)
      end
    end
    assert(math.abs(total - args.heat) < 1e-6, "heat was made or lost: is the rate above 0.5?")
    print(("after %d steps the hottest cell has %.4f of %g"):format(args.steps, hottest, total))
    return hottest
  end,
}
