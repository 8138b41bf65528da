-- Carrying out the supervisor's effects: one function for each, given the run and its arguments.
-- None waits. What takes time goes on in a task, which dispatches the answer as an event.
local awaiting = require "coord.control.awaiting"
local columns = require "coord.runtime.columns"
local console = require "coord.rundir.console"
local directory = require "coord.rundir.directory"
local frozen = require "coord.diagnose.frozen"
local future = require "coord.runtime.future"
local inquest = require "coord.diagnose.inquest"
local launcher = require "coord.coordinator.launcher"
local main = require "coord.coordinator.main"
local names = require "coord.runtime.names"
local notices = require "coord.control.notice"
local ops = require "coord.runtime.ops"
local policy = require "coord.policy"
local preemption = require "coord.policy.preemption"
local process = require "coord.runtime.process"
local survey = require "coord.diagnose.survey"
local tables = require "coord.runtime.tables"

local STATE_RECORD = "state attempt host pid exit_code signal"

---@type table<string, fun(run: coord.Run, ...: any)>
local effects = {
  ask_placement = launcher.ask,
  prepare = launcher.ask,
  start = launcher.start,
  blocked = preemption.note_blocked,
  stop_main = main.stop_for_restart,
  group_failed = awaiting.group_failed,
}

---The tasks under way for a member, process, group or restart: at most one of each kind.
---@type table<string, table<table, coord.Future>>
local tasks_of = { timer = {}, probe = {}, memory = {}, frozen = {} }

---@param kind string
---@param owner table
local function cancel(kind, owner)
  local task = tasks_of[kind][owner]
  if task then
    tasks_of[kind][owner] = nil
    task:cancel()
  end
end

---Starts a task in place of the owner's last of its kind, and dispatches the event that it returns.
---@param run coord.Run
---@param kind string
---@param owner table
---@param body fun(): coord.Event?
local function start_task(run, kind, owner, body)
  local task
  cancel(kind, owner)
  task = process.background(true, function()
    local event = body()
    if tasks_of[kind][owner] == task then
      tasks_of[kind][owner] = nil
      return event and run:dispatch(event)
    end
  end)
  tasks_of[kind][owner] = task
end

---@param verb string
function effects.order(run, verb, ...)
  run:order(verb, ...)
end

---@param condition string
function effects.changed(run, condition)
  run:notify(condition)
end

function effects.schedule(run)
  run:notify("schedule")
end

---A start that takes long is a wait like any other, and may be reported as a stall.
function effects.watch_start(run)
  run:look_into("main")
end

---@param text string
function effects.say(_, text)
  console.say("%s", text)
end

---@param event string
---@param record table
function effects.record(run, event, record)
  run:record(event, record)
end

---@param owner table whose earlier timer it replaces
---@param seconds? number nil to wait until workers have finished their steps
---@param event coord.Event
function effects.timer(run, owner, seconds, event)
  start_task(run, "timer", owner, function()
    if not seconds then
      notices.await(run)
    elseif seconds > 0 then
      ops.worker.sleep(seconds)
    end
    return event
  end)
end

---A worker has entered a state.
---@param view table the worker at that moment
---@param before string
---@param has_process boolean
function effects.state(run, view, before, has_process)
  if before == "new" then
    run.directory:touch(directory.log_name(view.name))
  end
  run:record("worker", tables.pick(view, STATE_RECORD, { worker = view.name }))
  local pid = has_process and view.pid and (" (pid %d)"):format(view.pid) or ""
  console.detail("%s is %s%s", view.name, view.state, pid)
  if run.pool and run.pool.actors[view.name] then
    require("coord.pool.queue").track(run.pool, run.pool.actors[view.name])
  end
  run:announce("worker", view)
end

---A worker has been told to stop.
---@param member coord.Member
---@param with_notice boolean
function effects.stopping(run, member, with_notice)
  local launch = member.launch
  if with_notice then
    notices.give(run, member)
  end
  if member.group.spec.actor then
    local notice = with_notice and run.plan.notice or 0
    process.background(true, require("coord.pool.actors").interrupt, run, member, notice)
  end
  notices.tell_if_slow(run, member.name, function()
    return member.launch == launch
  end)
end

---@param members coord.Member[] that are being stopped, and will start again
---@param reason? string
function effects.evicted(run, members, reason)
  run.evicted = members
  console.say(
    "restarting %s%s",
    names.brief(tables.pluck(members, "name")),
    reason and ": " .. reason or ""
  )
end

---A worker that had a process has ended.
---@param member coord.Member
---@param ending coord.Ending
function effects.ended(run, member, ending)
  local fault, its_process = ending.fault, ending.output.process
  cancel("timer", member)
  cancel("probe", member)
  if its_process.living == 0 then
    cancel("memory", its_process)
  end
  if fault and fault.code ~= "stopped" then
    local text = ("error: %s\n%s\n"):format(fault.message, fault.traceback or "")
    run.directory:append(directory.log_name(member.name), columns.clean_message(text))
  end
  run:notify("exit")
end

---Has a service's agent wait until its port answers.
---@param member coord.Member
function effects.probe(run, member)
  local probe, agent = member.group.spec.ready, member.host.agent ---@cast probe table
  local asked = { pid = member.pid, port = member.ports[probe.port], http = probe.http }
  local event = { type = "probed", worker = member.name, launch = member.launch }
  start_task(run, "probe", member, function()
    local answered, ready =
      pcall(ops.rpc.call, agent, "coord.probe", asked, { timeout = probe.timeout })
    event.ready = answered and ready
    return (event.ready or not answered and ready.code == "timeout") and event or nil
  end)
end

---@param watched coord.Process
---@param pid integer
---@param limit integer
function effects.watch_memory(run, watched, pid, limit)
  start_task(run, "memory", watched, function()
    local asked = { pid = pid, limit = limit }
    local answered, bytes = pcall(ops.rpc.call, watched.host.agent, "coord.watch_memory", asked)
    return answered and bytes and { type = "out_of_memory", launch = watched.launch, bytes = bytes }
      or nil
  end)
end

---@param group coord.Group
function effects.watch_frozen(run, group)
  start_task(run, "frozen", group, function()
    return frozen.watch(run, group)
  end)
end

---@param host coord.Host
---@param ports table<string, integer>
function effects.free_ports(_, host, ports)
  future.spawn(true, ops.rpc.call, host.agent, "coord.free_ports", ports)
end

---@param run coord.Run
---@param member coord.Member
---@param action? string what its restart policy has answered
---@return boolean
local function stops_others(run, member, action)
  local group = member.group
  local alone = action == "worker" and group.spent:size() < group.spec.max_restarts.count
  local goes_on = action == "ignore" or action == "elastic"
  return not (alone or goes_on or run.model.is_pool or member.ending.reason == "hung")
end

---Whatever is to be learnt from the other workers is learnt now, before the answer stops them.
---@param restart coord.Restart
function effects.ask_restart(run, restart)
  process.background(true, function()
    local member = assert(restart.cause)
    local is_rank = member.restart == restart and inquest.is_due(member)
    local finding = is_rank and inquest.hold(run, member)
    if finding then
      run:dispatch { type = "blamed", restart = restart.id, finding = finding }
    end
    local decided = policy.ask_restart(run, restart)
    if not is_rank and member.restart == restart and stops_others(run, member, decided.action) then
      inquest.keep_stacks(run, member)
    end
    run:dispatch(decided)
  end)
end

---@param restart coord.Restart
function effects.survey(run, restart)
  process.background(true, function()
    run:dispatch { type = "surveyed", restart = restart.id, waits = survey.take(run).waits }
  end)
end

function effects.restart_main(run)
  process.background(true, main.restart, run)
end

---A host has joined, has left, or is lost.
---@param host coord.Host
---@param record table
function effects.host(run, host, record)
  if run.tracing and record.state == "joined" then
    run.tracing:admit(host)
  end
  run:record("host", record)
  run:announce("host", { name = host.name, state = record.state })
end

return effects
