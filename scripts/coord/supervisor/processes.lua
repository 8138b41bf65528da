-- A process from its launch until it is reaped, and what that means for the workers in it.
local agenda = require "coord.supervisor.agenda"
local ending = require "coord.supervisor.ending"
local names = require "coord.runtime.names"
local queries = require "coord.supervisor.model"
local spares = require "coord.supervisor.spares"
local step = require "coord.supervisor.step"
local tables = require "coord.runtime.tables"
local workers = require "coord.supervisor.workers"

local processes = {}

local SIGKILL, SIGTERM = queries.SIGKILL, queries.SIGTERM

---Gives pending workers that have their host a process, which has yet to be started.
---@param model coord.Model
---@param members coord.Member[]
---@param process? coord.Process a spare's or a waiting interpreter, in place of a new one
---@return coord.Process
function processes.add(model, members, process)
  process = process or { launch = step.tick(model), host = members[1].host, by_rank = {} }
  local launch, count, group = process.launch, #members, members[1].group
  process.members, process.living, process.untold = members, count, count
  model.processes[launch], group.running = process, group.running + count
  for _, member in ipairs(members) do
    assert(member.state == "pending" and not member.restart, "only a free worker is launched")
    member.launch, member.process, process.by_rank[member.rank] = launch, process, member
    member.started = model.now
    workers.enter(model, member, "starting")
  end
  return process
end

---@param model coord.Model
---@param process coord.Process
---@param pid? integer nil for an external worker on a machine that is not one of the run's
function processes.started(model, process, pid)
  local spec = process.members[1].group.spec
  if process.spare then
    process.spare.pid = pid
    return
  elseif spec.memory then
    step.emit(model, "watch_memory", process, pid, processes.memory_limit(process))
  end
  for _, member in ipairs(queries.living(process)) do
    member.pid = pid
    if type(spec.ready) == "table" then
      step.emit(model, "probe", member)
    elseif spec.ready == "started" and not spec.managed then
      workers.become_ready(model, member)
    end
  end
end

---The limit is on a process, and is that of all its workers together.
---@param process coord.Process
---@return integer bytes
function processes.memory_limit(process)
  return math.floor(math.min(1.0 * process.members[1].group.spec.memory * #process.members, 2 ^ 62))
end

---Gives back a worker's local rank and ports.
---@param model coord.Model
---@param group coord.Group
---@param placed coord.Member | coord.Placed
---@return coord.Reservation? reservation for the caller to release
function processes.vacate(model, group, placed)
  local host, reservation = assert(placed.host), placed.reservation
  local taken = placed.local_rank and not group.spec.external and host.local_ranks[group.name]
  if taken then
    taken[placed.local_rank] = nil
    host.local_ranks[group.name] = next(taken) and taken or nil
  end
  if next(placed.ports) then
    step.emit(model, "free_ports", host, placed.ports)
  end
  placed.reservation = nil
  return reservation
end

---SIGTERM goes to a whole process, so it waits until it is due to every worker that is still there.
---@param model coord.Model
---@param process coord.Process
local function terminate_if_due(model, process)
  if process.untold == 0 and not process.terminated then
    process.terminated = true
    step.emit(model, "order", "signal", process.host.number, process.launch, SIGTERM, true)
  end
end

---A worker that is stopped does not fail, but it may not have saved. After a failure the report
---says enough, and like losses in one group are shown once.
---@param model coord.Model
---@param member coord.Member
local function tell_of_loss(model, member)
  local phrase, unsaved = ending.loss_of(member)
  local after_failure = member.restart and not member.restart.eviction
    or model.outcome and model.outcome.status == "failed"
  local kind = phrase and phrase:gsub("%d+", "")
  if kind and not after_failure and member.group.told_loss ~= kind then
    member.group.told_loss = kind
    step.emit(model, "say", ("%s %s"):format(member.name, phrase))
  end
  if unsaved then
    member.unsaved = { phrase = "has not saved", fault = member.fault }
  end
end

---@param model coord.Model
---@param member coord.Member
---@param exit coord.Exit
local function end_worker(model, member, exit)
  local process, group = assert(member.process), member.group
  local how, state = ending.of(model, member, exit)
  member.ending, member.launch, member.attached, member.stop = how, nil, nil, nil
  local reservation = processes.vacate(model, group, member)
  member.kept = reservation and { host = member.host, reservation = reservation }
  process.living, group.running = process.living - 1, group.running - 1
  process.untold = process.untold - (member.signals[SIGTERM] and 0 or 1)
  step.emit(model, "ended", member, how)
  if state == "interrupted" then
    tell_of_loss(model, member)
  end
  workers.enter(model, member, state)
  agenda.changed(model)
end

---A worker has left a shared process. The last to do so ends only with the process, so that
---whoever has seen the end of all of them knows that it has been reaped.
---@param model coord.Model
---@param member coord.Member
function processes.left(model, member)
  if member.process.living > 1 then
    end_worker(model, member, ending.on_leaving(member))
    terminate_if_due(model, member.process)
    workers.follow_up(model, { member })
  end
end

---A process is gone, and with it the workers that were still in it.
---@param model coord.Model
---@param process coord.Process
---@param exit coord.Exit
function processes.exited(model, process, exit)
  local members, shared, with = queries.living(process), process.members[2] ~= nil, {}
  local culprit = shared and ending.culprit(process, exit) or nil
  model.processes[process.launch], process.host.launches[process.launch] = nil, nil
  if process.spare then
    step.advance(model, model.restart)
    return spares.exited(model, process.spare, not exit.lost and ending.of_spare(exit) or nil)
  end
  if culprit then
    table.insert(members, 1, table.remove(members, tables.find(members, culprit)))
  end
  for i, member in ipairs(members) do
    end_worker(model, member, shared and ending.share_of(member, exit, culprit) or exit)
    if i > 1 and member.ending.failed and not member.fault then
      member.ending.culprit, with[#with + 1] = culprit and culprit.name, member.name
    end
  end
  members[1].ending.with = with[1] and with
  workers.follow_up(model, members)
  step.advance(model, process.restart)
  step.advance(model, members[1].group.restart)
  step.advance(model, model.restart)
end

---@param model coord.Model
---@param member coord.Member
---@param signal integer SIGTERM, once; or SIGKILL
function processes.kill(model, member, signal)
  local process = member.launch and member.process
  if not process then
    return
  end
  member.signals[signal] = true
  if member.group.spec.external then -- coord cannot end its process, so it is cut off instead
    return signal == SIGKILL and processes.exited(model, process, {})
  elseif signal == SIGTERM then
    process.untold = process.untold - 1
    return terminate_if_due(model, process)
  elseif not process.condemned then
    process.condemned = member
    step.emit(model, "order", "signal", process.host.number, process.launch, signal, true)
  end
end

---Kills a worker, and counts that as its own failure.
---@param model coord.Model
---@param member coord.Member
---@param reason string
---@param phrase string
---@param stack? string
local function condemn(model, member, reason, phrase, stack)
  member.verdict = { reason = reason, phrase = phrase, stack = stack }
  member.went = member.went or step.tick(model)
  processes.kill(model, member, SIGKILL)
end

---@param model coord.Model
---@param process coord.Process
---@param bytes integer
function processes.out_of_memory(model, process, bytes)
  local limit = names.size(processes.memory_limit(process))
  local phrase = "passed its memory limit of %s, and was killed at %s"
  condemn(model, queries.living(process)[1], "memory", phrase:format(limit, names.size(bytes)))
end

---A service has not answered on its port in time.
---@param model coord.Model
---@param member coord.Member
function processes.unready(model, member)
  local probe = member.group.spec.ready --[[@as table]]
  local sign = probe.http and ("answer %s on"):format(probe.http) or "listen on"
  local phrase = "did not %s its port '%s' (%d) within %g s"
  phrase = phrase:format(sign, probe.port, member.ports[probe.port], probe.timeout)
  return not member.stop_order and condemn(model, member, "unready", phrase)
end

---@param model coord.Model
---@param member coord.Member
---@param event { phrase: string, stack: string? }
function processes.hung(model, member, event)
  local is_going = member.stop_order or member.verdict
  return not is_going and condemn(model, member, "hung", event.phrase, event.stack)
end

return processes
