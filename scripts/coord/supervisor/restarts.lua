-- What follows a failure. The group's restart policy decides, within the group's budget:
--
--   deciding -> stopping -> delay          a worker, its shared process, or its group
--   deciding -> stopping -> delay -> main  the whole run
--   deciding -> (surveying)                no restart
--               stopping                   an eviction
--
-- A stop, or a wider restart, takes workers away from a restart, which goes on with the rest.
local agenda = require "coord.supervisor.agenda"
local elastic = require "coord.supervisor.elastic"
local endings = require "coord.supervisor.ending"
local groups = require "coord.supervisor.groups"
local queries = require "coord.supervisor.model"
local spares = require "coord.supervisor.spares"
local step = require "coord.supervisor.step"
local stops = require "coord.supervisor.stops"
local workers = require "coord.supervisor.workers"

local restarts = {}

---@param restart coord.Restart
---@return coord.Member[] members those that it still holds
local function held_by(restart)
  local members = {}
  for _, member in ipairs(restart.members) do
    members[#members + 1] = member.restart == restart and member or nil
  end
  return members
end

---@param model coord.Model
---@param restart coord.Restart
---@param excused? boolean
local function settle_all(model, restart, excused)
  model.restarts[restart.id] = nil
  for _, member in ipairs(held_by(restart)) do
    member.excused = excused
    workers.settle(model, member)
  end
end

---Fails the run, now that it is known who was waiting for whom.
---@param model coord.Model
---@param restart coord.Restart
---@param waits? coord.Wait[]
function restarts.surveyed(model, restart, waits)
  local outcome = { status = "failed", first = restart.ending, waits = waits, note = restart.note }
  step.conclude(model, outcome)
  settle_all(model, restart)
end

---@param model coord.Model
---@param restart coord.Restart
---@param note? string
local function give_up(model, restart, note)
  local member, ending = assert(restart.cause), assert(restart.ending)
  restart.note = note
  if model.is_pool then
    settle_all(model, restart, true)
    local account = queries.account(ending) .. (note and "\n  " .. note or "")
    groups.fail_in_pool(model, member.group, account, member.name)
  elseif ending.fault and ending.fault.missing then
    restart.phase = "surveying" -- the missing can be asked what they wait for only before the stop
    step.emit(model, "survey", restart)
  else
    restarts.surveyed(model, restart)
  end
end

---The failure that is being decided on follows from another rank's. A torch world ends or starts
---again as a whole, so there the decision is about that other one.
---@param model coord.Model
---@param restart coord.Restart
---@param finding coord.Finding
function restarts.blamed(model, restart, finding)
  local member, culprit = assert(restart.cause), model.members[finding.worker]
  if member.restart == restart and culprit.pid and (finding.phrase or culprit.ending) then
    local is_world = member.group.spec.torch ~= false
    member.ending.source = endings.blame(model, finding, is_world)
    restart.ending = is_world and member.ending.source or restart.ending
  end
end

---Takes one restart from the group's budget, if there is one.
---@param model coord.Model
---@param group coord.Group
---@return integer? used with this one
local function spend(model, group)
  local budget, spent = group.spec.max_restarts, group.spent
  while spent:peek() and model.now - spent:peek() > budget.per do
    spent:drop()
  end
  if spent:size() + 1 > budget.count then
    return nil
  end
  spent:push(model.now)
  group.restarts = group.restarts + 1
  return spent:size()
end

---What differs between the scopes of a restart.
---@class coord.Scope
---@field words string
---@field begin fun(model: coord.Model, restart: coord.Restart): coord.Member[] those to restart
---@field is_stopped fun(model: coord.Model, restart: coord.Restart): boolean
---@field stopped? fun(model: coord.Model, restart: coord.Restart)

---@type table<string, coord.Scope>
local SCOPES = {}

SCOPES.worker = {
  words = "it",
  begin = function(_, restart)
    return { restart.cause }
  end,
  is_stopped = function()
    return true
  end,
}

SCOPES.process = {
  words = "its process",
  begin = function(model, restart)
    local process, members = assert(restart.cause.process), {}
    if process.restart then -- this one takes over all that an eviction holds
      model.restarts[process.restart.id] = nil
    end
    restart.process, process.restart = process, restart
    for _, each in ipairs(process.members) do
      local stays = each.process == process and not each.dismissed and each.rank < each.group.count
      members[#members + 1] = stays and each or nil
    end
    return members
  end,
  is_stopped = function(_, restart)
    return restart.process.living == 0
  end,
}

SCOPES.group = {
  words = "its group",
  begin = function(model, restart)
    local members = {}
    restart.groups, restart.attempt = queries.world(model, restart.cause.group), 0
    for _, group in ipairs(restart.groups) do
      if group.restart then -- this one takes over all that the earlier one holds
        model.restarts[group.restart.id] = nil
      end
      group.restart = restart
      for rank = 1, group.count do
        local each = group.members[rank]
        members[#members + 1] = not each.dismissed and each or nil
        restart.attempt = math.max(restart.attempt, each.attempt)
      end
    end
    return members
  end,
  is_stopped = function(_, restart)
    for _, group in ipairs(restart.groups) do
      if group.running > 0 then
        return false
      end
    end
    return true
  end,
  stopped = function(model, restart)
    for _, group in ipairs(restart.groups) do
      group.restart = group.restart ~= restart and group.restart or nil
      if model.groups[group.name] == group then -- one of a world may have been removed meanwhile
        step.emit(model, "order", "reset", group.name)
      end
    end
    agenda.changed(model)
    for _, member in ipairs(held_by(restart)) do
      member.attempt = restart.attempt -- they all start again with the same number
    end
  end,
}

SCOPES.run = {
  words = "the run",
  begin = function(model, restart)
    model.restart = restart
    step.emit(model, "stop_main")
    for _, group in ipairs(model.order) do
      spares.review(model, group)
    end
    return queries.everyone(model)
  end,
  is_stopped = function(model)
    return next(model.processes) == nil
  end,
  stopped = function(model, restart)
    for _, member in ipairs(restart.members) do
      stops.stop(model, member, 0)
    end
  end,
}

---@param model coord.Model
---@param restart coord.Restart
function restarts.delay_over(model, restart)
  if restart.scope == "run" then
    restart.phase = "main"
    return step.emit(model, "restart_main")
  end
  model.restarts[restart.id] = nil
  for _, member in ipairs(held_by(restart)) do
    member.restart = nil
    workers.offer(model, member)
  end
end

---The old `main` has gone, and the engine has been reset.
---@param model coord.Model
function restarts.main_restarted(model)
  model.restarts[model.restart.id], model.restart = nil, nil
  step.emit(model, "changed", "run")
end

---A worker that completed before its eviction reached it stays so, unless its gang needs it.
---@param model coord.Model
---@param restart coord.Restart
local function settle_completed(model, restart)
  local members, completed = held_by(restart), {}
  for _, member in ipairs(members) do
    completed[#completed + 1] = member.state == "completed" and member or nil
  end
  if #completed == #members or not queries.is_gang(restart.cause.group) then
    for _, member in ipairs(completed) do
      workers.settle(model, member)
    end
  end
  if #completed == #members and completed[1] and restart.cause.group.spec.torch then
    for _, group in ipairs(restart.groups) do -- ranks that it was to gain have no world to join
      for _, member in ipairs(group.members) do
        if member.state == "pending" then
          stops.stop(model, member)
        end
      end
    end
  end
end

---Moves a restart on, if what it waits for has come about.
---@param model coord.Model
---@param restart coord.Restart
function restarts.advance(model, restart)
  local scope = SCOPES[restart.scope]
  if restart.phase == "stopping" and scope.is_stopped(model, restart) then
    if restart.eviction then
      settle_completed(model, restart)
    end
    if scope.stopped then
      scope.stopped(model, restart)
    end
    for _, member in ipairs(held_by(restart)) do
      workers.expect(model, member)
      member.replacing = true
      step.emit(model, "changed", member.name)
      if restart.delay > 0 and not (queries.is_gang(member.group) and member.group.running > 0) then
        workers.free_room(model, member)
      end
    end
    restart.phase, restart.deadline = "delay", model.now + restart.delay
    if restart.delay == 0 or (restart == model.restart and model.outcome) then
      return restarts.delay_over(model, restart)
    end
    step.emit(model, "timer", restart, restart.delay, { type = "delay_over", restart = restart.id })
  elseif restart.phase == "delay" and restart == model.restart and model.outcome then
    restarts.delay_over(model, restart)
  end
end

---Takes hold of the workers of a scope, and stops those that run.
---@param model coord.Model
---@param restart coord.Restart with its cause and delay
---@param scope string
---@param notice? number
---@param takes? fun(member: coord.Member): boolean? by default it takes all
function restarts.begin(model, restart, scope, notice, takes)
  restart.scope, restart.phase, restart.members = scope, "stopping", {}
  for _, each in ipairs(SCOPES[scope].begin(model, restart)) do
    if not takes or takes(each) then
      table.insert(restart.members, each)
      each.restart = restart
      workers.unsettle(model, each)
      stops.stop_process(model, each, notice)
    end
  end
  step.advance(model, restart)
end

---@param model coord.Model
---@param restart coord.Restart
---@param note? string why it is not restarted
local function go_on_without(model, restart, note)
  local ending = assert(restart.ending)
  local text = ("%s\n  %sthe run goes on without %s"):format(
    queries.account(ending),
    note and note .. "; " or "",
    ending.with and "them" or "it"
  )
  step.emit(model, "say", text)
  settle_all(model, restart, true)
end

---Workers of an elastic group are lost for good, and perhaps the group with them.
---@param model coord.Model
---@param restart coord.Restart
---@param note? string
local function lose(model, restart, note)
  local cause = elastic.failure(restart)
  if not cause then
    return go_on_without(model, restart, note)
  end
  restart.ending = cause
  give_up(
    model,
    restart,
    ("too few of group '%s' were left to go on"):format(restart.cause.group.name)
  )
end

---@param model coord.Model
---@param restart coord.Restart
---@param answer { action: string?, delay: number, message: string }
function restarts.decided(model, restart, answer)
  local member, ending, action = assert(restart.cause), assert(restart.ending), answer.action
  local group, account = member.group, queries.account(ending)
  if member.restart ~= restart then -- a stop, or a wider restart, has overtaken this
    return workers.ask_policy(model, restart)
  elseif not action or action == "never" or model.outcome or #model.hosts == 0 then
    return give_up(model, restart)
  elseif action == "ignore" then
    return (group.spec.elastic and lose or go_on_without)(model, restart)
  end
  local is_elastic = action == "elastic" and not group.spec.torch
  group.spec.elastic = group.spec.elastic or is_elastic
  if is_elastic and not elastic.wants_replacement(member) then
    return lose(model, restart)
  end
  action = action == "elastic" and "worker" or action
  action = action == "worker" and group.spec.torch and "group" or action -- no rank joins late
  action = action == "run" and model.is_pool and "group" or action -- the rest is other clients'
  local used, allowed = spend(model, group), group.spec.max_restarts.count
  if not used then
    local note = "group '%s' has used up its max_restarts of %g"
    return (is_elastic and lose or give_up)(model, restart, note:format(group.name, allowed))
  end
  local shares = action == "worker" and member.process and member.process.members[2]
  local scope = shares and "process" or action
  local text = ("%s\n  restarting %s%s (%s)"):format(
    account,
    SCOPES[scope].words,
    answer.delay > 0 and (" in %g s"):format(answer.delay) or "",
    allowed < math.huge and ("%d of %g"):format(used, allowed) or "restart " .. group.restarts
  )
  step.emit(model, "say", text)
  local record = { worker = ending.worker, action = action, delay = answer.delay }
  record.message = answer.message
  step.emit(model, "record", "restart", record)
  restart.delay = answer.delay
  restarts.begin(model, restart, scope, 0)
end

return restarts
