-- Trains on a made-up profile of 2,000 rows, and then predicts each of its groups.
local coord = require "coord"
local predictor = require "serving.predictor"
local profile = require "serving.profile"
local sampling = require "serving.sampling"

local args = coord.args { figure = "train" }
local PASSES = 50

local function made_up()
  local next_group, count = sampling { models = { "resnet50", "bert" }, rounds = 125 }
  local lines = { profile.header(2) }
  for i = 1, count do
    local group, time = next_group(), 0.002
    for _, part in ipairs(group) do
      time = math.max(time, (part.last - part.first) * part.batch * 1e-4)
    end
    lines[i + 1] = profile.line { group = group, median = time, mean = time, deviation = 0 }
  end
  return table.concat(lines, "\n")
end

return coord.experiment {
  main = function()
    local text, start = made_up(), coord.now()
    local read = profile.parse(text, "made up")
    local fitted, trained = predictor.fit(read), coord.now()
    for _ = 1, PASSES do
      for _, row in ipairs(read.rows) do
        fitted:time(row.group)
      end
    end
    local each = (coord.now() - trained) / PASSES / #read.rows
    print(('measured {"value": %g}'):format(args.figure == "train" and trained - start or each))
  end,
}
