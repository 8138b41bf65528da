-- Scaling by a queue's depth: a worker for every `each` jobs that wait, up to `most`. Jobs are
-- leased, so one that a removed worker had in hand goes to another.
local coord = require "coord"

local args = coord.args { jobs = 60, each = 10, most = 4, work = 0.02, period = 0.05 }

local function queues()
  return coord.queue("jobs", { capacity = args.jobs }), coord.counters("done", { size = args.jobs })
end

local function work()
  local jobs, done = queues()
  coord
    .stage(jobs, function(job)
      coord.sleep(args.work)
      done:add(job, 1)
    end)
    :wait()
end

local function main(run)
  local jobs, done = queues()
  for job = 0, args.jobs - 1 do
    jobs:put(job)
  end
  local sizes = { 0 }
  while sizes[#sizes] > 0 or done:min() == 0 do
    local wanted = done:min() > 0 and 0 or math.min(jobs:size() // args.each + 1, args.most)
    if wanted ~= sizes[#sizes] then
      run:scale("worker", wanted)
      table.insert(sizes, wanted)
    end
    coord.sleep(args.period)
  end
  return sizes
end

return coord.experiment { groups = { worker = { count = 0, run = work } }, main = main }
