-- Fits the predictor of a group's time to a profile, beside a linear baseline, and saves it. The
-- result has the mean relative error of each on the 20% of the rows that are held out.
--
--   coord run examples/serving/train.lua profile=profile.csv out=predictor.json
local coord = require "coord"
local predictor = require "serving.predictor"
local profile = require "serving.profile"

local args = coord.args {
  profile = "",
  out = "", -- by default, predictor.json in the run directory
  steps = 20000,
  seed = 1,
}
if args.profile == "" then
  error("say which profile to train on: profile=FILE", 0)
end

return coord.experiment {
  name = "train",
  main = function()
    local fitted, errors = predictor.fit(profile.read(args.profile), {
      steps = args.steps,
      seed = args.seed,
      progress = function(step, loss)
        coord.metric("loss", loss, step)
        coord.sleep(0)
      end,
    })
    local out = args.out ~= "" and args.out or coord.self().run_dir .. "/predictor.json"
    fitted:save(out, { keep = args.out == "" })
    local mlp, linear = 100 * errors.mape_mlp, 100 * errors.mape_linear
    print(("mean error: network %.1f%%, linear %.1f%%; saved %s"):format(mlp, linear, out))
    return errors
  end,
}
