-- Spares: processes that have started, hold a worker's room, and wait for a name. The engine knows
-- one only as a guest. A spare has nothing to lose, so one that is not wanted is killed at once.
local agenda = require "coord.supervisor.agenda"
local queries = require "coord.supervisor.model"
local step = require "coord.supervisor.step"
local tables = require "coord.runtime.tables"

local spares = {}

-- A spare that dies is made again after this many seconds, unless so many have died in a row before
-- they were ready.
local PAUSE, MOST_FAILURES = 1, 3

---A spare stands in for a worker while it is placed and launched.
---@class coord.Spare: coord.Member
---@field ready? boolean it has asked for its name
---@field ended? boolean it has died, has been killed, or has become a worker

---@class coord.Spares
---@field list coord.Spare[] those that have a process, and have not ended
---@field failures integer
---@field paused? boolean after the death of one

---@param model coord.Model
---@param group coord.Group
---@return integer
local function wanted(model, group)
  local at_work = group.count > 0 and group.unsettled > 0 and not (model.outcome or model.restart)
  return at_work and group.spec.spares or 0
end

---@param model coord.Model
---@param group coord.Group
---@return boolean whether another spare is to be started now
function spares.is_short(model, group)
  local own = group.spares
  return #own.list < wanted(model, group) and not own.paused and own.failures < MOST_FAILURES
end

---The spare that is to be placed next. It has the lowest number that is free.
---@param model coord.Model
---@param group coord.Group
---@return coord.Spare?
function spares.next(model, group)
  if not spares.is_short(model, group) then
    return nil
  end
  local used, number = tables.set(tables.pluck(group.spares.list, "name")), -1
  local spare = { spare = true, group = group, state = "pending", attempt = 0 }
  repeat
    number = number + 1
    spare.name, spare.rank = ("%s/spare%d"):format(group.name, number), group.count + number
  until not used[spare.name]
  return spare
end

---@param model coord.Model
---@param spare coord.Spare
---@param state string
---@param worker? string
local function record(model, spare, state, worker)
  local about = { spare = spare.name, state = state, host = spare.host.name, pid = spare.pid }
  about.worker = worker
  step.emit(model, "record", "spare", about)
  step.emit(model, "changed", "spares")
end

---Gives a spare that has its host a process, which has yet to be started.
---@param model coord.Model
---@param spare coord.Spare
---@return coord.Process
function spares.add(model, spare)
  local process = { launch = step.tick(model), host = spare.host, spare = spare }
  process.members, process.by_rank, process.living = { spare }, {}, 1
  model.processes[process.launch], spare.launch, spare.started = process, process.launch, model.now
  spare.process = process
  table.insert(spare.group.spares.list, spare)
  record(model, spare, "starting")
  return process
end

---@param model coord.Model
---@param spare coord.Spare
function spares.ready(model, spare)
  spare.ready, spare.group.spares.failures = true, 0
  record(model, spare, "ready")
end

---A spare of the group on that host: one that is ready, if there is one.
---@param group coord.Group
---@param host coord.Host
---@param taken table<coord.Spare, true>
---@return coord.Spare?
function spares.on(group, host, taken)
  local found
  for _, spare in ipairs(group.spares.list) do
    if spare.host == host and not taken[spare] and not (found and found.ready) then
      found = spare
    end
  end
  return found
end

---@param spare coord.Spare
local function take_off_list(spare)
  local list = spare.group.spares.list
  spare.ended = true
  table.remove(list, tables.find(list, spare))
end

---Hands a spare's room and process over to a pending worker.
---@param model coord.Model
---@param spare coord.Spare
---@param member coord.Member
---@return coord.Process
function spares.promote(model, spare, member)
  take_off_list(spare)
  member.reservation, member.standby, spare.process.spare = spare.reservation, nil, nil
  spare.host:rename(spare.reservation, member.name)
  step.note_room(model, spare.host)
  record(model, spare, "used", member.name)
  return spare.process
end

---@param model coord.Model
---@param spare coord.Spare
function spares.kill(model, spare)
  if not spare.ended then
    take_off_list(spare)
    spare.stop_order = step.tick(model)
    step.emit(model, "order", "signal", spare.host.number, spare.launch, queries.SIGKILL, true)
  end
end

---Kills the spares that are no longer wanted, or has those started that are missing.
---@param model coord.Model
---@param group coord.Group
function spares.review(model, group)
  local list = group.spares.list
  while #list > wanted(model, group) do
    spares.kill(model, list[#list])
  end
  if spares.is_short(model, group) then
    agenda.add(model, group)
    agenda.changed(model)
  end
end

---@param model coord.Model
---@param spare coord.Spare
---@param phrase string how it ended
local function note_death(model, spare, phrase)
  local own, text =
    spare.group.spares, ("%s (host %s) %s"):format(spare.name, spare.host.name, phrase)
  own.failures, own.paused = own.failures + (spare.ready and 0 or 1), true
  if own.failures == MOST_FAILURES then
    local more = "%s\n  '%s' gets no more spares, as %d in a row have ended before they were ready"
    text = more:format(text, spare.group.name, MOST_FAILURES)
  end
  step.emit(model, "say", text)
  step.emit(model, "timer", own, PAUSE, { type = "spare_timer", group = spare.group.name })
end

---A spare's process is gone.
---@param model coord.Model
---@param spare coord.Spare
---@param phrase? string how it ended, unless that was with its host
function spares.exited(model, spare, phrase)
  if not spare.ended then
    take_off_list(spare)
    if phrase and not model.outcome then
      note_death(model, spare, phrase)
    end
  end
  spare.launch = nil
  step.release(model, spare.host, spare.reservation)
  record(model, spare, "ended")
  step.emit(model, "changed", "run")
  agenda.changed(model)
  spares.review(model, spare.group)
end

return spares
