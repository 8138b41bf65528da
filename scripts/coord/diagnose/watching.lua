-- What the coordinator measures for those who watch the run: what workers use, and who waits. It is
-- measured only when asked for, once for all watchers, and no more often than the run can afford.
local engine = require "coord.engine"
local explanation = require "coord.diagnose.explanation"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local survey = require "coord.diagnose.survey"

local watching = {}

-- The pause after a measurement is this many times the CPU time that it took, on any one host.
local PAUSE_FACTOR, LEAST_PAUSE = 100, 0.5
-- What answering a survey is taken to cost a worker.
local ANSWER_COST = 100e-6
-- A rate is taken over at least the first, and over the second if nobody has been watching.
local SHORTEST_SPAN, LONGEST_SPAN = 0.3, 60
local AGENT_WITHIN, FRESH_WITHIN = 2, 10

---One thing that is measured.
---@class coord.Gauge
---@field measure fun(run: coord.Run, before: any): any, number the value, and its cost elsewhere
---@field value any
---@field due number
---@field at_work? coord.Future

---@param run coord.Run
---@return table<coord.Host, table> each as from `usage.measure`
---@return number cost
local function sample(run)
  local pids, calls, samples, cost = {}, {}, {}, 0
  for _, member in ipairs(run:everyone()) do
    if member.launch and member.pid then
      pids[member.host] = pids[member.host] or {}
      pids[member.host][member.pid] = true
    end
  end
  for host, own in pairs(pids) do
    local options = { async = true, timeout = AGENT_WITHIN }
    calls[host] = ops.rpc.call(host.agent, "coord.usage", own, options)
  end
  for host, call in pairs(calls) do
    local answered, taken = pcall(call.wait, call)
    samples[host], cost = answered and taken or nil, math.max(cost, answered and taken.cost or 0)
  end
  return samples, cost
end

---@param run coord.Run
---@param before? { at: number, hosts: table<coord.Host, table> }
---@return table
---@return number cost
local function measure_usage(run, before)
  local earlier = before and engine.now() - before.at < LONGEST_SPAN and before.hosts
  if not earlier then
    earlier = sample(run)
    ops.worker.sleep(SHORTEST_SPAN)
  end
  local hosts, cost = sample(run)
  for host, taken in pairs(hosts) do
    for pid, used in pairs(taken.of) do
      local was = earlier[host] and earlier[host].of[pid]
      used.cpu = was and math.max(used.ticks - was.ticks, 0) / 100 / (taken.at - earlier[host].at)
    end
  end
  return { at = engine.now(), hosts = hosts }, cost
end

---@param run coord.Run
---@return table
---@return number cost
local function measure_waits(run)
  local taken = survey.take(run, nil, { question = "idle" })
  local report, sight = explanation.make(run, taken)
  local doing, count = {}, 0
  for _, member in ipairs(run:everyone()) do
    doing[member.name], count = member.launch and sight(member.name).doing, count + 1
  end
  return { report = report, doing = doing },
    taken.cost + ANSWER_COST * count / math.max(#run.model.hosts, 1)
end

---Has the gauge measured again, if that is due.
---@param run coord.Run
---@param gauge coord.Gauge
---@return coord.Future? at_work
local function refresh(run, gauge)
  if not gauge.at_work and engine.now() >= gauge.due and not run.model.outcome then
    gauge.at_work = future.spawn(true, function()
      local began, clock = engine.now(), os.clock()
      local measured, value, cost = pcall(gauge.measure, run, gauge.value)
      -- The coordinator does other work meanwhile, which must not put the next one off for long.
      local own = math.min(os.clock() - clock, 2 * ANSWER_COST * #run:everyone())
      gauge.value, gauge.at_work = measured and value or nil, nil
      gauge.due = began + math.max(LEAST_PAUSE, PAUSE_FACTOR * (own + (measured and cost or 0)))
    end)
  end
  return gauge.at_work
end

---@param run coord.Run
---@return fun(status: function, question: { waits: boolean, fresh: boolean }): table
function watching.new(run)
  local usage = { measure = measure_usage, due = 0 }
  local waits = { measure = measure_waits, due = 0 }
  return function(status, question)
    local at_work = { refresh(run, usage) }
    at_work[#at_work + 1] = question.waits and refresh(run, waits) or nil
    if question.fresh then
      future.gather(at_work, #at_work, FRESH_WITHIN)
    end
    local answer = status()
    local hosts = usage.value and usage.value.hosts or {}
    local waiting = question.waits and waits.value or { report = {}, doing = {} }
    for _, worker in ipairs(answer.workers) do
      local member, stats = run.model.members[worker.name], worker.stats or {}
      local used = member.launch and hosts[member.host] and hosts[member.host].of[member.pid] or {}
      worker.cpu, worker.memory, worker.gpu_memory = used.cpu, used.memory, used.gpu_memory
      if member.launch then
        worker.doing = waiting.doing[worker.name]
        worker.samples_per_second = stats.samples_per_second
        worker.batches_per_second = stats.batches_per_second
      end
      worker.stats, worker.ports, worker.address, worker.gpus = nil, nil, nil, nil
    end
    for i, host in ipairs(run.model.hosts) do
      answer.hosts[i].gpus, answer.hosts[i].running = #host.gpus, nil
    end
    answer.groups = {}
    for _, group in ipairs(run.model.order) do
      local shown = { name = group.name, count = group.count, restarts = group.restarts }
      shown.topology = run.definitions[group].shape
      answer.groups[#answer.groups + 1] = run.model.groups[group.name] == group and shown or nil
    end
    answer.waits, answer.others = waiting.report.waits, waiting.report.others
    answer.cycles, answer.queues = waiting.report.cycles, ops.control.queues()
    answer.standstill, answer.outages = waiting.report.standstill, ops.control.outages()
    return answer
  end
end

return watching
