-- The first process of a simulation: `coord run`'s own coordinator, on simulated hosts.
local blame = require "coord.diagnose.blame"
local cluster = require "coord.sim.cluster"
local declared = require "coord.sim.declared"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local faults = require "coord.sim.faults"
local fields = require "coord.script.fields"
local fit = require "coord.supervisor.fit"
local loads = require "coord.sim.loads"
local plan = require "coord.script.plan"
local hangs = require "coord.sim.hangs"
local coordinator = require "coord.coordinator"
local tables = require "coord.runtime.tables"
local world = require "coord.sim.world"

---What a simulation says of itself at its end.
---@class coord.SimSummary
---@field status "completed" | "failed" | "hung" | "interrupted" | "refused"
---@field kind? string the same for failures that are alike
---@field message? string
---@field seconds number
---@field run_dir? string
---@field restarts integer
---@field faults integer
---@field events integer
---@field waiting number the share of the workers' time in which they waited for others

---@param spec coord.GroupSpec
---@param path string[]
local function stand_in(spec, path)
  if spec.cmd and not spec.sim then
    local what = "the group '%s' runs a command, which cannot be simulated: "
      .. "give it a Lua function that stands in for that, as `sim = function(w) ... end`"
    fields.refuse(path, what, path[#path])
  elseif spec.cmd then
    spec.run, spec.cmd, spec.managed, spec.manual = spec.sim, nil, false, false
  end
end

---Failures are alike if one group failed in one way, or at one line.
---@param cause coord.Ending
---@return string
local function kind_of(cause)
  local group, fault = cause.worker:match("^[^/]*"), cause.fault
  if cause.reason == "hang" then
    return "hung"
  elseif cause.reason == "bound" then
    return "stopped by " .. cause.phrase:match("%-%-max%-%a+")
  elseif not fault then
    return ("%s %s"):format(
      group,
      cause.phrase:match("^was killed by %w+") or cause.phrase:match("^[^:]*")
    )
  end
  local place = errors.place(fault.message) or errors.place(fault.traceback or "")
  return ("%s raised %s%s"):format(group, fault.code or "an error", place and " at " .. place or "")
end

---@param run coord.Run
---@return coord.SimSummary
local function sum_up(run)
  local _, waiting, events = world.count()
  local summary = {
    status = hangs.hung_at and "hung" or run.model.outcome.status,
    seconds = hangs.hung_at or engine.now(),
    restarts = 0,
    faults = faults.count,
    events = events,
    waiting = waiting,
    run_dir = run.directory.shown,
  }
  for _, group in ipairs(run.model.order) do
    summary.restarts = summary.restarts + group.restarts
  end
  if run.model.outcome.status == "failed" then
    local cause = blame.judge(run).cause
    summary.kind, summary.message = kind_of(cause), blame.message(cause):match("[^\n]*")
  end
  return summary
end

---@param settings coord.SimSettings
---@return integer status
local function simulate(settings)
  plan.adapt_group = stand_in
  local made = plan.load(settings.file, settings.args)
  fit.check(made, table.unpack(settings.hosts))
  loads.check(made, tables.append(declared.loads, settings.loads))
  collectgarbage("incremental", 400) -- its memory is little beside that of the workers
  local began
  local hosts = { await = function() end }
  function hosts.start(run, _, contact)
    began = run
    cluster.start(run, settings, { address = contact.address, transport = contact.transport })
    faults.start(run, settings)
    loads.start(run, declared.loads)
    hangs.start(run, settings)
  end
  function hosts.stop(run)
    run:dispatch { type = "keep_hosts", hosts = {} }
  end
  local status = coordinator.run(made, settings.hosts[1], settings, hosts)
  world.sum_up(sum_up(began))
  return status
end

---@param settings coord.SimSettings
---@return integer status
return function(settings)
  local ran, status = pcall(simulate, settings)
  if ran then
    return status
  elseif not errors.is(status, "invalid") then
    error(status, 0)
  end
  local problem = status --[[@as coord.Error]]
  world.sum_up { status = "refused", message = problem.message }
  return 2
end
