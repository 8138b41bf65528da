-- What the coordinator answers: its Lua workers' requests for source, and the commands of guests.
local directory = require "coord.rundir.directory"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local explanation = require "coord.diagnose.explanation"
local guests = require "coord.diagnose.guests"
local handle = require "coord.control.handle"
local loads = require "coord.control.loads"
local progress = require "coord.diagnose.progress"
local queries = require "coord.supervisor.model"
local spares = require "coord.control.spares"
local stacks = require "coord.diagnose.stacks"
local stragglers = require "coord.diagnose.stragglers"
local survey = require "coord.diagnose.survey"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"
local warm = require "coord.control.warm"

---@param run coord.Run
---@return table
local function status_of(run)
  local workers, hosts, waiting = tables.list(), tables.list(), tables.list()
  for _, group in ipairs(run.model.order) do
    tables.append(waiting, spares.views(group))
  end
  for i, member in ipairs(run:everyone()) do
    workers[i] = queries.view(member)
    workers[i].result = nil
  end
  for i, host in ipairs(run.model.hosts) do
    hosts[i] = host:view()
  end
  return {
    name = run.plan.name,
    status = run.model.outcome and "stopping" or "running",
    pid = sys.identity(),
    run_dir = run.directory.path,
    seconds = engine.now() - run.began,
    hosts = hosts,
    workers = workers,
    spares = waiting,
    pool = run.pool and require("coord.pool.report").make(run.pool),
  }
end

---An agent's news from the probes on its host.
---@param run coord.Run
---@param report table as agent/probes.lua makes it
local function note_progress(run, report)
  for kind, note in pairs { ranks = progress.note_rank, others = progress.note } do
    for launch, at in pairs(report[kind]) do
      local process = run.model.processes[launch]
      for _, member in ipairs(process and not process.spare and queries.living(process) or {}) do
        note(run, member, at and at - report.now + engine.now() or nil)
      end
    end
  end
  if next(report.ranks) then
    stragglers.watch(run)
  end
end

---@param run coord.Run
---@return table<string, function> by name, for rpc.provide
return function(run)
  local guests_handle, watch = handle.new { run = run }, nil
  local function status()
    local slow = stragglers.current(run)
    run:catch_up()
    return tables.copy({ stragglers = slow }, status_of(run))
  end
  return {
    script = function()
      return run.plan.bundle
    end,
    module = function(name)
      return run.plan.find_module(name)
    end,
    status = status,
    view = function(question, caller)
      guests.note_passive(run, caller)
      watch = watch or require("coord.diagnose.watching").new(run)
      return watch(status, question)
    end,
    range = function(part, caller)
      guests.note_passive(run, caller)
      return directory.range(run.directory.path, part.name, part.offset, part.limit)
    end,
    logs = function()
      return directory.logs(run.directory.path)
    end,
    why = function(_, caller)
      guests.note_passive(run, caller)
      return (explanation.make(run, survey.take(run, nil, { force = true })))
    end,
    stack = function(selector, caller)
      guests.note_passive(run, caller)
      local members = tables.map(selector and guests_handle:workers(selector) or {}, function(view)
        return run.model.members[view.name]
      end)
      return stacks.take(selector and members or run:everyone())
    end,
    progress = function(report)
      note_progress(run, report)
    end,
    warm = function(news)
      warm.note_news(run, news)
    end,
    stop = function()
      guests_handle:interrupt()
    end,
    control = function(order)
      return guests_handle:control(
        order.selector,
        order.command,
        order.args,
        { timeout = order.timeout }
      )
    end,
    load = function(order, sender)
      return loads.load(run, order, sender)
    end,
    unload = function(order)
      return loads.unload(order.name, order.path)
    end,
    loads = loads.list,
    scale = function(order)
      local before = (run.model.groups[order.group] or {}).count
      if run.cluster and run.cluster.options.range then
        errors.raise(
          "invalid",
          "with a range of hosts the number of ranks follows the hosts: drain one, or add one"
        )
      end
      guests_handle:scale(order.group, order.count)
      return { group = order.group, count = order.count, before = before }
    end,
    restart = function(order)
      local options = { reason = order.reason, timeout = order.timeout }
      return { workers = guests_handle:restart(order.selector, options) }
    end,
    drain = function(order)
      if order.undo then
        guests_handle:undrain(order.host)
        return { host = order.host, drained = false, workers = tables.list() }
      end
      local workers = guests_handle:drain(order.host, { timeout = order.timeout })
      return { host = order.host, drained = true, workers = workers }
    end,
  }
end
