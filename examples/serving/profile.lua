-- Times operator groups on PyTorch workers that share a device, for train.lua. To go on after an
-- interruption, or to add rounds, run it again with the same `out`.
--
--   coord run examples/serving/profile.lua models=resnet50,bert device=cuda out=profile.csv
local coord = require "coord"
local models = require "serving.models"
local profiler = require "serving.profiler"

local args = coord.args {
  models = { "small_cnn", "small_transformer" },
  together = 0, -- how many of them are in a group; by default all, up to 4
  batches = { 0 }, -- 0 for each model's own
  lengths = { 0 },
  rounds = 100, -- groups for each combination of models and batch sizes
  repeats = 20, -- timings of each group
  seed = 1,
  out = "profile.csv",
  device = "cpu",
  threads = 1,
  python = "python3",
}

local work = profiler.new {
  models = args.models,
  together = args.together ~= 0 and args.together or nil,
  batches = args.batches[1] ~= 0 and args.batches or nil,
  lengths = args.lengths[1] ~= 0 and args.lengths or nil,
  rounds = args.rounds,
  repeats = args.repeats,
  seed = args.seed,
  path = args.out,
}

local groups, workers = {}, {}
for _, name in ipairs(args.models) do
  groups[name] =
    models.worker(name, { python = args.python, device = args.device, threads = args.threads })
  workers[name] = name .. "/0"
end

return coord.experiment {
  name = "profile",
  groups = groups,
  main = function(run)
    work:resume()
    local kept = work.done
    print(("%d of %d groups are in %s"):format(kept, work.count, args.out))
    run:wait(args.models, { ready = true })
    local start = coord.now()
    local shown = start
    while work.done < work.count do
      work:step(workers)
      if coord.now() - shown >= 2 or work.done == work.count then
        shown = coord.now()
        local left = (shown - start) / (work.done - kept) * (work.count - work.done)
        print(("%d of %d groups, %.0f s left"):format(work.done, work.count, left))
        coord.metric("profiled", work.done / work.count, work.done)
      end
    end
    return { profile = args.out, rows = work.done, timed = work.done - kept }
  end,
}
