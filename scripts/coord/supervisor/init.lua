-- The supervisor, as a state machine: `step(model, event)` changes the model and returns what is to
-- be done. It never waits, does no I/O and reads no clock, so replaying the events rebuilds the
-- model. The coordinator feeds it events and carries its effects out.
--
-- An event is plain data, with a `type` and the time as `now`. It names things by their names and
-- numbers. One that comes too late, such as a timer of a worker that has ended, changes nothing.
local agenda = require "coord.supervisor.agenda"
local claims = require "coord.supervisor.claims"
local elastic = require "coord.supervisor.elastic"
local evictions = require "coord.supervisor.evictions"
local groups = require "coord.supervisor.groups"
local hosts = require "coord.supervisor.hosts"
local launches = require "coord.supervisor.launches"
local processes = require "coord.supervisor.processes"
local queries = require "coord.supervisor.model"
local reports = require "coord.supervisor.reports"
local restarts = require "coord.supervisor.restarts"
local scheduler = require "coord.supervisor.scheduler"
local spares = require "coord.supervisor.spares"
local step = require "coord.supervisor.step"
local stops = require "coord.supervisor.stops"
local workers = require "coord.supervisor.workers"

local supervisor = {}

---@alias coord.Event { type: string, now: number?, [string]: any }

---@type table<string, fun(model: coord.Model, event: coord.Event): any>
local EVENTS = {}

---@param model coord.Model
---@param event coord.Event with `worker` and `launch`
---@return coord.Member? member nil if that incarnation has ended
local function incarnation(model, event)
  local member = model.members[event.worker]
  return member and member.launch and member.launch == event.launch and member or nil
end

-- Groups, by their names.

function EVENTS.add_group(model, event)
  groups.add(model, event.group, event.spec, event.namespace)
end

function EVENTS.resize(model, event)
  groups.resize(model, model.groups[event.group], event.count)
end

function EVENTS.set_rules(model, event)
  groups.set_rules(model, model.groups[event.group], event)
end

function EVENTS.retire(model, event)
  model.groups[event.group].retired = true
end

function EVENTS.forget(model, event)
  groups.forget(model, model.groups[event.group])
end

function EVENTS.group_failed(model, event)
  local group = model.groups[event.group]
  return group and groups.fail(model, group, event.fault, event.host)
end

-- Scheduling and launching.

EVENTS.schedule = scheduler.schedule

EVENTS.policy_changed = agenda.changed

function EVENTS.schedule_timer(model, event)
  local group = model.groups[event.group]
  return group and scheduler.timer(model, group, event.pass)
end

function EVENTS.launch_actor(model, event)
  local member = model.members[event.worker]
  launches.begin(model, member.group, { { member } })
end

function EVENTS.placed(model, event)
  local launch = model.launches[event.launch]
  scheduler.launched(model, launch, launches.placed(model, launch, event))
end

function EVENTS.prepared(model, event)
  local launch = model.launches[event.launch]
  scheduler.launched(model, launch, launches.prepared(model, launch, event))
end

---A waiting interpreter is started under the number of the launch that it may become.
function EVENTS.reserve_launch(model)
  model.reserved = step.tick(model)
end

function EVENTS.spare_ready(model, event)
  local spare = (model.processes[event.launch] or {}).spare
  return spare and not spare.ended and spares.ready(model, spare)
end

function EVENTS.spare_timer(model, event)
  local group = model.groups[event.group]
  if group then
    group.spares.paused = nil
    spares.review(model, group)
  end
end

---A guest is let in as an external worker.
function EVENTS.admit(model, event)
  local member = model.members[event.worker]
  member.host, member.local_rank = model.numbered[event.host], member.rank
  processes.add(model, { member })
end

-- Processes, by their launches, and the workers in them.

function EVENTS.started(model, event)
  local process = model.processes[event.launch]
  return process and processes.started(model, process, event.pid)
end

---With `stopped`, the signal that is stopping the run has reached the process directly.
function EVENTS.exited(model, event)
  local process = model.processes[event.launch]
  for _, member in ipairs(process and event.stopped and queries.living(process) or {}) do
    member.went, member.stop_order = nil, member.stop_order or step.tick(model)
  end
  return process and processes.exited(model, process, event.exit)
end

function EVENTS.out_of_memory(model, event)
  local process = model.processes[event.launch]
  return process and processes.out_of_memory(model, process, event.bytes)
end

function EVENTS.hung(model, event)
  local member = incarnation(model, event)
  return member and processes.hung(model, member, event)
end

function EVENTS.report(model, event)
  local member, take = incarnation(model, event), reports[event.kind]
  return member and take and take(model, member, event.value, event.flag)
end

function EVENTS.probed(model, event)
  local member = incarnation(model, event)
  return member and (event.ready and workers.become_ready or processes.unready)(model, member)
end

---An external worker's attachment has ended, and that stands for its process.
function EVENTS.disconnected(model, event)
  local member = incarnation(model, event)
  if member and not (member.finished or member.fault or member.stop_order) then
    member.verdict = { reason = "exit", phrase = "went without closing its client" }
  end
  return member and processes.exited(model, member.process, {})
end

---A worker has returned, and one of its asynchronous writes can never end.
function EVENTS.write_blocked(model, event)
  local member = incarnation(model, event)
  if member then
    member.fault, member.went = event.fault, member.went or step.tick(model)
    step.emit(model, "order", "stop", member.name, queries.NOW)
  end
end

-- Stops and signals.

function EVENTS.stop(model, event)
  for _, name in ipairs(event.workers) do
    stops.stop(model, model.members[name], event.notice)
  end
end

function EVENTS.stop_timer(model, event)
  local member = incarnation(model, event)
  return member and stops.timer(model, member, event.phase)
end

function EVENTS.signal(model, event)
  local member = model.members[event.worker]
  member.sent = event.signal
  step.emit(model, "order", "signal", member.host.number, member.launch, event.signal, false)
end

EVENTS.kill_all = stops.kill_all

-- Evictions.

function EVENTS.evict(model, event)
  local members = {}
  for i, name in ipairs(event.workers) do
    members[i] = model.members[name]
  end
  evictions.evict(model, members, { reason = event.reason, frees = event.frees })
end

function EVENTS.drain(model, event)
  evictions.drain(model, event.host, event.drained)
end

function EVENTS.preempt(model, event)
  claims.make(model, model.groups[event.group], event)
end

-- Restarts, by their ids.

function EVENTS.blamed(model, event)
  restarts.blamed(model, model.restarts[event.restart], event.finding)
end

function EVENTS.decided(model, event)
  restarts.decided(model, model.restarts[event.restart], event)
end

function EVENTS.surveyed(model, event)
  restarts.surveyed(model, model.restarts[event.restart], event.waits)
end

function EVENTS.delay_over(model, event)
  local restart = model.restarts[event.restart]
  return restart and restart.phase == "delay" and restarts.delay_over(model, restart)
end

EVENTS.main_restarted = restarts.main_restarted

-- Hosts, by the engine's numbers.

function EVENTS.host_joined(model, event)
  hosts.joined(model, event.host, event.about)
end

function EVENTS.host_address(model, event)
  local host = model.numbered[event.host]
  host.address, host.interface = event.address, event.interface
end

function EVENTS.host_leaving(model, event)
  local host = model.numbered[event.host]
  if host then
    host.leaving = true
    step.note_room(model, host)
  end
end

function EVENTS.host_abandoned(model, event)
  model.numbered[event.host].abandoned = true
  step.emit(model, "order", "dismiss", event.host)
end

function EVENTS.host_lost(model, event)
  hosts.lost(model, event.host, event.reason)
end

function EVENTS.keep_hosts(model, event)
  hosts.keep(model, event.hosts)
end

function EVENTS.outage(model, event)
  hosts.outage(model, event.hosts, event.message)
end

-- The end of the run.

function EVENTS.conclude(model, event)
  step.conclude(model, { status = event.status, signal = event.signal })
end

---With `overrule`, it is a loss that came to light only after the run had completed.
function EVENTS.fail(model, event)
  if event.overrule and model.outcome and model.outcome.status == "completed" then
    model.outcome = nil
  end
  step.fail(model, event, event.waits)
end

---@param settings coord.Settings
---@return coord.Model
function supervisor.new(settings)
  return {
    grace = settings.grace,
    notice = settings.notice,
    is_pool = settings.is_pool,
    now = 0,
    clock = 0,
    groups = {},
    order = {},
    made = 0,
    forgotten = 0,
    worlds = {},
    namespaces = {},
    members = {},
    size = 0,
    unsettled = { all = 0, vital = 0 },
    processes = {},
    launches = {},
    restarts = {},
    agenda = agenda.new(),
    hosts = {},
    numbered = {},
    named = {},
    gone = {},
    drained = {},
    departed = {},
    severed = {},
    room_changes = { count = 0 },
    freed = 0,
    answers = 0,
    least_priority = math.huge,
    claims = {},
  }
end

---@param model coord.Model
---@param event coord.Event
---@return coord.Effect[] effects to be carried out in order
function supervisor.step(model, event)
  local effects, advancing, changes = {}, {}, model.agenda.changes
  model.now, model.effects, model.advancing = event.now, effects, advancing
  model.thinned = {}
  EVENTS[event.type](model, event)
  for _, restart in ipairs(advancing) do
    restarts.advance(model, restart)
  end
  for _, group in ipairs(model.thinned) do
    elastic.review(model, group)
  end
  claims.advance(model)
  if model.agenda.changes ~= changes then
    step.emit(model, "changed", "placement")
  end
  if queries.has_scheduling(model) then
    step.emit(model, "schedule")
  end
  model.effects, model.advancing, model.thinned = nil, nil, nil
  return effects
end

return supervisor
