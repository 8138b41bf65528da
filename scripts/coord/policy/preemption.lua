-- What is done for groups that have found no host: the preemption policy is asked to make room, and
-- failing that, a gang that cannot replace a worker gives up the room of the rest.
local command = require "coord.policy.command"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local hosts = require "coord.policy.hosts"
local ops = require "coord.runtime.ops"
local policy = require "coord.policy"
local preempt = require "coord.preempt"
local queries = require "coord.supervisor.model"
local tables = require "coord.runtime.tables"
local trials = require "coord.policy.trial"

local preemption = {}

-- The policy is asked again after any change, and otherwise after ASK_AGAIN seconds; but between
-- two rounds that have stopped nobody, the coordinator rests for PAUSE_FACTOR times the last.
local ASK_AGAIN, PAUSE_FACTOR = 1, 4

---The search for room for one group.
---@class coord.Search
---@field run coord.Run
---@field trial coord.Trial without the victims so far, and with the workers that they make room for
---@field candidates coord.Member[] those that could be stopped
---@field gone table<coord.Member, true> the victims so far

---@param model coord.Model
---@param member coord.Member
---@return string? key the same for those that stop together
local function together(model, member)
  if not member.spare and queries.is_gang(member.group) then
    return queries.world(model, member.group)[1].name
  end
  return member.process and member.process.members[2] and member.process.members[1].name or nil
end

---@param run coord.Run
---@param group coord.Group
---@return coord.Search
local function begin_search(run, group)
  local model, own = run.model, tables.set(queries.world(run.model, group))
  local search = { run = run, trial = trials.new(model):fork(), candidates = {}, gone = {} }
  for _, launch in ipairs(tables.sorted_keys(model.processes)) do
    for _, member in ipairs(queries.living(model.processes[launch])) do
      if queries.is_going(member) or member.spare and member.group == group then
        search.trial:release(member)
      elseif not own[member.group] and (member.spare or queries.can_restart(model, member)) then
        table.insert(search.candidates, member)
      end
    end
  end
  return search
end

---@param search coord.Search
---@param victims coord.Member[]
---@return coord.Trial
local function without(search, victims)
  local trial = search.trial:fork()
  for _, member in ipairs(victims) do
    trial:release(member)
  end
  return trial
end

---@param search coord.Search
---@return coord.Member[] candidates those that are not victims yet, and still run
local function remaining(search)
  return tables.map(search.candidates, function(member)
    return not search.gone[member] and member.launch and member
  end)
end

---@param model coord.Model
---@param member coord.Member
---@return coord.Running
local function running_view(model, member)
  local view = tables.pick(member, "name rank attempt")
  tables.pick(member.group.spec, "priority cpus gpus", view)
  view.group, view.host, view.memory =
    member.group.name, member.host.name, member.group.spec.memory or 0
  view.seconds, view.spare = engine.now() - member.started, member.spare or false
  view.together = together(model, member)
  return view
end

---A function that finds the workers that a list of names would stop, or refuses the list.
---@param model coord.Model
---@param members coord.Member[] those that the policy is shown
---@return fun(names: any): coord.Member[]
local function resolver(model, members)
  local units, by_key = {}, {}
  for _, member in ipairs(members) do
    local key = together(model, member) or member
    by_key[key] = by_key[key] or {}
    table.insert(by_key[key], member)
    units[member.name] = by_key[key]
  end
  return function(names)
    local victims, seen = {}, {}
    if type(names) ~= "table" or tables.count(names) ~= #names then
      policy.refuse("it gave %s, and not a list of workers' names", errors.show(names))
    end
    for _, name in ipairs(names) do
      name = type(name) == "table" and name.name or name
      local unit = units[name]
      if not unit then
        local why = model.members[name] and "is not one of the running workers that it was shown"
          or "is no worker"
        policy.refuse("it named %s, which %s", errors.show(name), why)
      elseif not seen[unit] then
        seen[unit] = tables.append(victims, unit)
      end
    end
    return victims
  end
end

---@param search coord.Search
---@param blocks coord.Member[][]
---@return coord.Member[]? victims
local function ask(search, blocks)
  local run, group = search.run, blocks[1][1].group
  local resolve ---@type fun(names: any): coord.Member[]
  return policy.ask(run, run.own, "preempt", function(names)
    return names ~= nil and resolve(names) or nil
  end, function()
    local members, spec = remaining(search), group.spec
    local wanted = tables.pick(spec, "priority cpus gpus per_process", { group = group.name })
    for _, block in ipairs(blocks) do
      for _, member in ipairs(block) do
        table.insert(wanted, command.unplaced(run, member))
      end
    end
    resolve, wanted.memory = resolver(run.model, members), spec.memory or 0
    wanted.hosts = tables.map(run.model.hosts, function(host)
      local state = search.trial:state(host)
      return state:has_room({ cpus = 0, gpus = 0 })
        and (host.claim or false) == false
        and state:view(spec)
    end)
    function wanted.place(names)
      local chosen = hosts.try(run, blocks, without(search, resolve(names)))
      return chosen and tables.pluck(chosen, "name")
    end
    return wanted,
      tables.map(members, function(member)
        return running_view(run.model, member)
      end)
  end)
end

---Asks the policy until these processes fit, or it names nobody.
---@param search coord.Search
---@param blocks coord.Member[][]
---@return coord.Host[]? chosen
---@return coord.Member[] victims
local function make_room(search, blocks)
  local run, victims = search.run, {}
  local chosen = hosts.try(run, blocks, search.trial)
  local asks = not chosen
    and run.own.policies.preempt[#run.own.policies.preempt] ~= preempt.never
    and hosts.try(run, blocks, without(search, remaining(search)))
  local before = search.trial
  while asks and not chosen do
    local named = ask(search, blocks) or {}
    asks, search.trial = named[1], without(search, named)
    tables.copy(tables.set(named), search.gone)
    tables.append(victims, named)
    chosen = asks and hosts.try(run, blocks, search.trial)
  end
  if not chosen then
    search.trial = before
    for _, member in ipairs(victims) do
      search.gone[member] = nil
    end
    return nil, {}
  end
  for i, block in ipairs(blocks) do
    hosts.reserve(search.trial, chosen[i], block)
  end
  return chosen, victims
end

---@param group coord.Group
---@return coord.Member? replacement one that is pending while others of its gang run
local function missing_part(group)
  for _, member in ipairs(queries.is_gang(group) and group.running > 0 and group.members or {}) do
    if member.replacing and queries.is_free(member) then
      return member
    end
  end
end

---@param run coord.Run
---@param group coord.Group
---@return boolean acted
local function help(run, group)
  local model, search, seen = run.model, begin_search(run, group), {}
  local victims, claimed, fits, answers = {}, {}, false, run.model.answers
  for _, member in ipairs(group.members) do
    local blocks = not seen[member]
      and queries.is_free(member)
      and queries.launched_with(model, member)
    for _, block in ipairs(blocks or {}) do
      tables.copy(tables.set(block), seen)
    end
    if blocks then
      local chosen, stopped = make_room(search, blocks)
      fits = fits or chosen ~= nil
      tables.copy(tables.set(tables.pluck(chosen or {}, "name")), claimed)
      for _, victim in ipairs(stopped) do
        table.insert(victims, { name = victim.name, launch = victim.launch })
      end
      if not chosen and group.blocked == "full" then
        break -- nor will the next fit
      end
    end
  end
  local part = not fits and not next(model.claims) and group.blocked and missing_part(group)
  if model.answers ~= answers or model.groups[group.name] ~= group then
    return false -- that is a change, so there will be another round
  elseif victims[1] then
    run:dispatch {
      type = "preempt",
      group = group.name,
      victims = victims,
      hosts = errors.names(claimed),
    }
  elseif part then
    local reason = ("their gang has no host for %s"):format(part.name)
    local all = tables.pluck(group.members, "name")
    run:dispatch { type = "evict", workers = all, reason = reason, frees = true }
  end
  return (victims[1] or part) and true or false
end

---The groups that have found no host and might be helped, highest priority first.
---@param run coord.Run
---@return coord.Group[]
local function in_need(run)
  local model, stack = run.model, run.own.policies.preempt
  local preempts, groups = stack[#stack] ~= preempt.never, {}
  for _, group in
    ipairs(queries.groups_in(model, preempts and model.agenda.blocked or model.agenda.broken))
  do
    groups[#groups + 1] = not group.spec.claim and group or nil
  end
  table.sort(groups, function(a, b)
    local first, second = a.spec.priority, b.spec.priority
    return first > second or (first == second and a.number < b.number)
  end)
  return groups
end

---Runs for as long as the run does.
---@param run coord.Run
function preemption.serve(run)
  local model = run.model
  while true do
    local changes = { run:next_change("placement"), run:next_change("blocked") }
    local groups, began, acted = not model.outcome and in_need(run) or {}, engine.now(), false
    for _, group in ipairs(groups) do
      acted = group.blocked and not group.spec.claim and help(run, group) or acted
    end
    if groups[1] and not acted then
      ops.worker.sleep(PAUSE_FACTOR * (engine.now() - began))
    end
    future.gather(changes, 1, groups[1] and ASK_AGAIN or math.huge)
  end
end

return preemption
