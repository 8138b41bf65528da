-- What sharing a device costs when nothing schedules it: one model is timed alone, and then while
-- another loops freely.
--
--   coord run examples/serving/background.lua model=resnet50 background=vgg19 device=cuda
local coord = require "coord"
local models = require "serving.models"
local profiler = require "serving.profiler"

local args = coord.args {
  model = "small_transformer",
  background = "small_cnn",
  batch = 8,
  background_batch = 32,
  length = 32, -- for a model that takes sequences
  queries = 200,
  device = "cpu",
  threads = 1,
  python = "python3",
}
for _, name in ipairs { "batch", "background_batch", "length", "queries" } do
  if args[name] < 1 then
    error(("%s must be 1 or more, not %d"):format(name, args[name]), 0)
  end
end

---@param name string
---@param batch integer
---@return serving.Part
local function whole(name, batch)
  local model = models.get(name)
  local length = model.lengths[1] > 0 and args.length or 0
  return { model = name, first = 0, last = model.segments, batch = batch, length = length }
end

-- Two queries are always under way, so that the worker finds its next one waiting.
local function loop()
  local part, count = whole(args.background, args.background_batch), 0
  part.query, part.input = 0, models.input(part.model, part.batch, part.length)
  local function repeat_query()
    repeat
      coord.call("background/0", "run", part)
      count = count + 1
      coord.store:put("looping", true)
    until coord.store:get("timed")
  end
  coord.store:wait("loop")
  local other = coord.spawn(repeat_query)
  repeat_query()
  other:wait()
  return count
end

local options = { python = args.python, device = args.device, threads = args.threads }

return coord.experiment {
  name = "background",
  groups = {
    timed = models.worker(args.model, options),
    background = models.worker(args.background, options),
    loop = { run = loop },
  },
  main = function(run)
    local workers = { [args.model] = "timed/0" }
    local function measure(how)
      local times = profiler.time(workers, { whole(args.model, args.batch) }, args.queries)
      local format = "%s %s: median %.2f ms, 99th percentile %.2f ms"
      print(format:format(args.model, how, 1000 * times.median, 1000 * times.p99))
      return times
    end
    run:wait({ "timed", "background" }, { ready = true })
    local alone = measure("alone")
    coord.store:put("loop", true)
    coord.store:wait("looping", { from = "loop" })
    local beside = measure("beside " .. args.background)
    coord.store:put("timed", true)
    return {
      alone = alone,
      beside = beside,
      slowdown = beside.median / alone.median,
      background_queries = run:wait("loop")[1].result,
    }
  end,
}
