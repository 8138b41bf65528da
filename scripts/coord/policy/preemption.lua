-- What is done for groups that have found no host: the preemption policy is asked to make room, and
-- failing that, a gang that cannot replace a worker gives up the room of the rest.
local engine = require "coord.engine"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local preempt = require "coord.preempt"
local queries = require "coord.supervisor.model"
local tables = require "coord.runtime.tables"
local trials = require "coord.policy.trial"
local victims = require "coord.policy.victims"

local preemption = {}

-- There is a round after any change, and otherwise after ASK_AGAIN seconds; but after one that has
-- stopped nobody, the coordinator rests for PAUSE_FACTOR times as long as it computed. A simulated
-- round takes no time, so it also rests by the run's size, unless another group finds no host.
local ASK_AGAIN, PAUSE_FACTOR, REST_PER_WORKER = 1, 4, 1e-4
-- Of the groups that wait behind others with the same needs and priority, a round takes this many.
local BEHIND_OTHERS = 4

---The groups that have found no host since the last round.
---@type table<coord.Group, true>
local newly_blocked = {}
---@type string? the last that was taken of those behind others
local cursor

---@param run coord.Run
---@param group coord.Group
function preemption.note_blocked(run, group)
  newly_blocked[group] = true
  run:notify("blocked")
end

---@param run coord.Run
---@return boolean
local function preempts(run)
  local stack = run.own.policies.preempt
  return stack[#stack] ~= preempt.never
end

---The groups that the next round is for, highest priority first.
---@param run coord.Run
---@return coord.Group[]
local function in_need(run)
  local model, agenda = run.model, run.model.agenda
  local chosen = tables.set(queries.groups_in(model, agenda.broken))
  if preempts(run) then
    tables.copy(newly_blocked, chosen)
    tables.copy(tables.set(queries.groups_in(model, agenda.watchers)), chosen)
    for _, line in pairs(agenda.lines) do
      chosen[model.groups[line:next()]] = true
    end
    for _ = 1, math.min(BEHIND_OTHERS, agenda.blocked.size) do
      cursor = agenda.blocked:next(cursor) or agenda.blocked:next()
      chosen[model.groups[cursor]] = true
    end
  end
  newly_blocked = {}
  return tables.map(
    tables.sorted_keys(chosen, function(a, b)
      local first, second = a.spec.priority, b.spec.priority
      return first > second or (first == second and a.number < b.number)
    end),
    function(group)
      return group.blocked and group
    end
  )
end

---@param model coord.Model
---@param group coord.Group
---@return coord.Member[][] blocks the processes that it could launch if it had hosts
local function pending_blocks(model, group)
  local blocks, next_rank = {}, 0
  for _, member in ipairs(queries.gate(model, group) and {} or group.members) do
    if queries.is_free(member) and queries.is_gang(group) then
      return queries.launched_with(model, member) or {}
    elseif queries.is_free(member) and member.rank >= next_rank then
      local block = queries.block_of(member)
      blocks[#blocks + 1], next_rank = block, block[#block].rank + 1
    end
  end
  return blocks
end

---Other workers have been placed while the policy was asked. Finds hosts again, with these victims.
---@param search coord.Search
---@return boolean whether they still make room for all that they did
local function still_holds(search)
  local blocks, run = search.blocks, search.run
  search.trial = victims.begin(run, search.group, victims.outlook(trials.new(run.model))).trial
  search.blocks, search.chosen = {}, {}
  for _, member in ipairs(search.victims) do
    search.trial:release(member)
  end
  return not victims.fill(search, blocks)[1]
end

---@param search coord.Search
---@param launches table<coord.Member, integer> those that the round began with
---@return coord.Event
local function event_of(search, launches)
  local event = { type = "preempt", group = search.group.name, plan = {} }
  event.victims = tables.map(search.victims, function(member)
    return { name = member.name, launch = launches[member] }
  end)
  for i, block in ipairs(search.blocks) do
    for _, member in ipairs(block) do
      table.insert(event.plan, { worker = member.name, host = search.chosen[i].number })
    end
  end
  return event
end

---What the groups of a round are judged by, until one of them has had workers stopped.
---@class coord.Round
---@field outlook coord.Trial
---@field staying coord.Member[]
---@field launches table<coord.Member, integer>
---@field answers integer the model's count

---@param model coord.Model
---@return coord.Round
local function begin_round(model)
  local round = { launches = {}, answers = model.answers }
  round.outlook, round.staying = victims.outlook(trials.new(model))
  for _, member in ipairs(round.staying) do
    round.launches[member] = member.launch
  end
  return round
end

---@param run coord.Run
---@param group coord.Group
---@param round coord.Round
---@return coord.Event?
local function help(run, group, round)
  local model, search = run.model, victims.begin(run, group, round.outlook, round.staying)
  local rest, freed = victims.fill(search, pending_blocks(model, group)), model.freed
  if rest[1] and preempts(run) then
    victims.find(search, rest)
  end
  local first, current = rest[1] and rest[1][1], model.answers == round.answers
  if search.victims[1] and (current or still_holds(search)) then
    return model.groups[group.name] == group and event_of(search, round.launches) or nil
  end
  local broken = first and queries.is_gang(group) and group.running > 0 and first.replacing
  if broken and current and model.freed == freed and group.blocked and queries.is_free(first) then
    local reason = ("their gang has no host for %s"):format(first.name)
    return {
      type = "evict",
      workers = tables.pluck(group.members, "name"),
      reason = reason,
      frees = true,
    }
  end
end

---Runs for as long as the run does.
---@param run coord.Run
function preemption.serve(run)
  local model = run.model
  while true do
    local changes = { run:next_change("placement"), run:next_change("blocked") }
    local groups, acted, round = not model.outcome and in_need(run) or {}, false, nil
    local began, computed = engine.now(), os.clock()
    for _, group in ipairs(groups) do
      if group.blocked and not group.spec.claim then
        round = round and round.answers == model.answers and round or begin_round(model)
        local event = help(run, group, round)
        if event then
          run:dispatch(event)
          acted, round = true, nil
        end
      end
    end
    if groups[1] and not acted then
      ops.worker.sleep(PAUSE_FACTOR * math.min(engine.now() - began, os.clock() - computed))
      future.gather({ changes[2] }, 1, REST_PER_WORKER * model.size)
    end
    future.gather(changes, 1, groups[1] and ASK_AGAIN or math.huge)
  end
end

return preemption
