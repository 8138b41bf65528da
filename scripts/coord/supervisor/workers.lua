-- A worker's states:
--
--   pending -> starting -> (ready) -> running <-> paused -> completed | interrupted | error | lost
--
-- A worker that has ended is *settled* once it is known that no replacement is coming. Only then
-- does the engine retire it, so that barriers go on waiting for one that will be replaced.
local agenda = require "coord.supervisor.agenda"
local queries = require "coord.supervisor.model"
local spares = require "coord.supervisor.spares"
local step = require "coord.supervisor.step"
local tables = require "coord.runtime.tables"

local workers = {}

-- The fields of coord.Attempt.
local OF_AN_ATTEMPT = [[process host pid replacing was_ready heeded_at meets abandoned withdrawn
  unsaved result gave_bytes stats fault finished left exiting went stop_order stop dismissed sent
  verdict excused ending stranded]]

---Keeps the counts by which `after` is judged. A worker that has completed no longer holds others
---up, unless it was to be a service.
---@param model coord.Model
---@param member coord.Member
function workers.update_standing(model, member)
  local group, standing = member.group, nil
  local done = member.state == "completed" and type(group.spec.ready) ~= "table"
  if member.rank < group.count and not member.was_ready and not done then
    standing = member.settled and "hopeless" or "awaited"
    group.standings[standing] = group.standings[standing] + 1
  end
  if member.standing then
    group.standings[member.standing] = group.standings[member.standing] - 1
  end
  member.standing = standing
  if group.standings.awaited == 0 or group.standings.hopeless > 0 then
    agenda.wake_all(model, group.dependents)
  end
end

---@param model coord.Model
---@param member coord.Member
---@param state string
function workers.enter(model, member, state)
  local group, before = member.group, member.state
  group.pending = group.pending + (state == "pending" and 1 or 0) - (before == "pending" and 1 or 0)
  member.state, member.since = state, model.now
  workers.update_standing(model, member)
  step.emit(model, "state", queries.view(member), before, member.launch ~= nil)
end

---@param model coord.Model
---@param member coord.Member
---@param settled boolean
local function set_settled(model, member, settled)
  local group, counts, change = member.group, model.unsettled, settled and -1 or 1
  member.settled, group.unsettled = settled, group.unsettled + change
  if not settled then
    member.vital = not group.spec.daemon
  end
  counts.all, counts.vital = counts.all + change, counts.vital + (member.vital and change or 0)
  workers.update_standing(model, member)
end

---Gives up the room that was kept for a worker's next attempt.
---@param model coord.Model
---@param member coord.Member
function workers.free_room(model, member)
  if member.kept then
    step.release(model, member.kept.host, member.kept.reservation)
    member.kept = nil
    agenda.changed(model)
  end
end

---@param model coord.Model
---@param member coord.Member
function workers.settle(model, member)
  if member.settled then
    return
  end
  local last = member.ending
  assert(last and not member.launch, "only a worker that has ended is settled")
  member.restart = nil
  set_settled(model, member, true)
  local completed = member.state == "completed"
  step.emit(model, "order", "retire", member.name, last.phrase, last.failed, completed)
  step.emit(model, "changed", member.name)
  workers.free_room(model, member)
  agenda.changed(model)
  if member.group.spec.elastic and model.thinned[#model.thinned] ~= member.group then
    table.insert(model.thinned, member.group)
  end
  if member.group.unsettled == 0 then
    spares.review(model, member.group)
    step.emit(model, "changed", "run")
  end
end

---@param model coord.Model
---@param member coord.Member
function workers.unsettle(model, member)
  if member.settled then
    set_settled(model, member, false)
  end
end

---Hands a pending worker to the scheduler, unless a restart holds it back.
---@param model coord.Model
---@param member coord.Member
function workers.offer(model, member)
  local group = member.group
  if member.state ~= "pending" or member.restart then
    return
  elseif group.spec.external then
    step.emit(model, "watch_start")
  elseif not group.spec.actor then
    if not member.queued then
      member.queued = true
      group.queue:push(member)
    end
    agenda.add(model, group, member.kept ~= nil)
    model.freed = model.freed + (group.spec.priority > model.least_priority and 1 or 0)
  end
  if not queries.is_gang(group) then
    workers.free_room(model, member)
  end
  agenda.changed(model)
end

---Gives up the room that is kept for a gang's workers, once no restart holds any of them back.
---@param model coord.Model
---@param group coord.Group
function workers.free_gangs_room(model, group)
  local members = {}
  for _, each in ipairs(queries.world(model, group)) do
    tables.append(members, each.members)
  end
  for _, member in ipairs(tables.pluck(members, "restart")[1] and {} or members) do
    workers.free_room(model, member)
  end
end

---Makes a worker pending: a new one, or the next attempt of one that has ended.
---@param model coord.Model
---@param member coord.Member
function workers.expect(model, member)
  assert(not member.launch, "a worker comes back only once it has ended")
  workers.unsettle(model, member)
  if member.state ~= "new" then
    member.attempt = member.attempt + 1
    member.last_failure = member.ending and member.ending.failed and member.ending
      or member.last_failure
    for field in OF_AN_ATTEMPT:gmatch("%S+") do
      member[field] = nil
    end
    member.ports, member.gpus, member.signals = {}, {}, {}
    step.emit(model, "order", "expect", member.name)
  end
  workers.enter(model, member, "pending")
  workers.offer(model, member)
end

---From now on, those who come `after` it may start.
---@param model coord.Model
---@param member coord.Member
function workers.become_ready(model, member)
  if member.state == "starting" and not member.group.spec.managed then
    workers.enter(model, member, "running")
  end
  member.was_ready = true
  workers.update_standing(model, member)
  step.emit(model, "changed", member.name)
  agenda.changed(model)
end

---Ends a pending worker.
---@param model coord.Model
---@param member coord.Member
---@param state "error" | "interrupted"
---@param ending table its `phrase`, and perhaps `reason` and `fault`
function workers.end_unstarted(model, member, state, ending)
  ending.worker, ending.failed, ending.order = member.name, state == "error", step.tick(model)
  member.ending = ending
  workers.enter(model, member, state)
  agenda.wake(model, member.group)
end

---Asks the restart policy about the first worker that a restart still holds, or else drops it.
---@param model coord.Model
---@param restart coord.Restart
function workers.ask_policy(model, restart)
  for _, member in ipairs(restart.members) do
    if member.restart == restart then
      restart.cause, restart.ending = member, member.ending
      return step.emit(model, "ask_restart", restart)
    end
  end
  model.restarts[restart.id] = nil
end

---Shows a failure that a stop has kept from its restart policy, unless the run's report will.
---@param model coord.Model
---@param ending coord.Ending
function workers.tell_of_failure(model, ending)
  local reported = model.outcome and model.outcome.status == "failed"
  if ending.failed and ending.reason ~= "lost" and not ending.culprit and not reported then
    step.emit(model, "say", queries.account(ending) .. "\n  it is not restarted, as it was stopped")
  end
end

---@param model coord.Model
---@param member coord.Member
local function end_evicted(model, member)
  if member.ending.failed and member.ending.reason ~= "lost" and not member.ending.culprit then
    step.emit(model, "say", queries.account(member.ending) .. "\n  it was being restarted already")
  end
  if member.restart.eviction.frees then
    workers.free_room(model, member)
  end
end

---Settles workers that have ended together, or has one decision made for all of them that failed.
---@param model coord.Model
---@param members coord.Member[]
function workers.follow_up(model, members)
  local failed = {}
  for _, member in ipairs(members) do
    if member.group.spec.actor then -- none comes back, so its room is the queue's at once
      workers.free_room(model, member)
    end
    local own = member.ending.failed and not model.outcome and not member.stop_order
    if own and not member.restart then
      table.insert(failed, member)
    elseif not member.restart then
      workers.tell_of_failure(model, member.ending)
      workers.settle(model, member)
    elseif member.restart.eviction then
      end_evicted(model, member)
    end
  end
  if failed[1] then
    local restart =
      { id = step.tick(model), scope = "worker", phase = "deciding", members = failed }
    model.restarts[restart.id] = restart
    for _, member in ipairs(failed) do
      member.restart = restart
    end
    workers.ask_policy(model, restart)
  end
end

return workers
