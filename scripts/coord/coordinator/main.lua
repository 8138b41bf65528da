-- The script's `main` and its callbacks: beginning them, waiting for them, and beginning them again
-- when the whole run restarts.
local budgets = require "coord.runtime.budget"
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local handle = require "coord.control.handle"
local loads = require "coord.control.loads"
local notices = require "coord.control.notice"
local ops = require "coord.runtime.ops"
local preempt = require "coord.preempt"
local process = require "coord.runtime.process"
local queries = require "coord.supervisor.model"
local rpc = require "coord.runtime.rpc"
local survey = require "coord.diagnose.survey"

local main = {}

-- When `main` was last told to stop for a restart.
local stopped_at = 0

---@param run coord.Run
---@param task coord.Future
local function ended(run, task)
  local model, fault = run.model, future.fault(task) or process.ignored_fault()
  if run.main ~= task then
    return
  elseif fault and not model.restart and not (fault.code == "stopped" and model.outcome) then
    if model.outcome and fault.code ~= "peer_lost" then
      console.say("main raised an error as the run ended: %s", fault.message)
    end
    run:fail(
      fault,
      { waits = fault.missing and not model.outcome and survey.take(run).waits or nil }
    )
  end
  run.main = nil
  run:notify("run")
end

---Declares the script's groups, and starts `main`.
---@param run coord.Run
function main.begin(run)
  local plan = run.plan
  run.own = { name = "run", policies = { preempt = { preempt.never, plan.preempt } }, declared = 2 }
  for _, name in ipairs(errors.names(plan.groups)) do
    local spec = plan.groups[name]
    local field = spec.run and (spec.sim and "sim" or "run") or spec.worker and "worker"
    run:add_group(name, spec, { route = field and { "groups", name, field } })
  end
  for _, name in ipairs(errors.names(plan.groups)) do
    run:resize(run.model.groups[name], plan.groups[name].count, plan.schedules[name])
  end
  local task = future.spawn(false, function()
    local result = plan.main and plan.main(handle.new { run = run })
    if result ~= nil and not run.finished then
      ops.worker.report("result", result)
    end
  end)
  run.main = task
  future.listen(task, function()
    process.background(true, ended, run, task)
  end)
end

---@param run coord.Run
---@return boolean whether `main` or a callback has yet to end
local function is_busy(run)
  return run.main ~= nil or run.callbacks > 0
end

---@param run coord.Run
function main.tell_if_slow(run)
  local task = run.main
  notices.tell_if_slow(run, "main", function()
    return run.main == task and is_busy(run)
  end)
end

---Gives `main` and the callbacks their grace, once their waits raise `stopped`.
---@param run coord.Run
---@param since number when they were told
function main.await(run, since)
  run:await("run", function()
    return run.model.killed or not is_busy(run)
  end, math.max(since + run.plan.grace - engine.now(), 0))
end

---@param run coord.Run
function main.stop_for_restart(run)
  stopped_at = engine.now()
  run:forget_listeners()
  run:order("stop", "main", queries.NOW)
  main.tell_if_slow(run)
end

---Ends `main` and all that it has started, and begins again. The workers have all been reaped.
---@param run coord.Run
function main.restart(run)
  local model = run.model
  main.await(run, stopped_at)
  run.main = nil
  loads.end_for_restart()
  process.cancel_tasks()
  budgets.stop_busy_task()
  rpc.forget()
  run:catch_up()
  if not model.outcome then
    for _, group in ipairs(model.order) do
      run:resize(group, 0)
      if not group.retired then
        run:dispatch { type = "retire", group = group.name }
      end
    end
    run.result, run.main_heeds, process.self.attempt = nil, nil, process.self.attempt + 1
    run:order("reset")
    ops.control.stop("main", queries.NOT_STOPPED)
  end
  run:dispatch { type = "main_restarted" }
  if not model.outcome then
    main.begin(run)
  end
end

return main
