-- Asking the preemption policy whom to stop, so that one group's pending workers find hosts. All of
-- it is tried on copies of the hosts.
local budgets = require "coord.runtime.budget"
local command = require "coord.policy.command"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local hosts = require "coord.policy.hosts"
local policy = require "coord.policy"
local queries = require "coord.supervisor.model"
local tables = require "coord.runtime.tables"

local victims = {}

---The search for room for one group.
---@class coord.Search
---@field run coord.Run
---@field group coord.Group
---@field trial coord.Trial without the victims, and with the workers that have found hosts
---@field candidates coord.Member[] those that could be stopped, and are not victims
---@field victims coord.Member[]
---@field blocks coord.Member[][] the processes that have found hosts
---@field chosen coord.Host[] for each of those

---@param model coord.Model
---@param member coord.Member
---@return string? key the same for those that stop together
local function together(model, member)
  if not member.spare and queries.is_gang(member.group) then
    return queries.world(model, member.group)[1].name
  end
  return member.process and member.process.members[2] and member.process.members[1].name or nil
end

---The hosts as they will be once the stops and preemptions that are under way have ended.
---@param actual coord.Trial
---@return coord.Trial
---@return coord.Member[] staying the workers and spares that could still be stopped
function victims.outlook(actual)
  local model, trial, staying = actual.model, actual:fork(), {}
  for _, launch in ipairs(tables.sorted_keys(model.processes)) do
    for _, member in ipairs(queries.living(model.processes[launch])) do
      if queries.is_going(member) then
        trial:release(member)
      elseif member.spare or queries.can_restart(model, member) then
        table.insert(staying, member)
      end
    end
  end
  for _, claim in pairs(model.claims) do
    for _, host in ipairs(claim.hosts) do
      trial:change(host).claims = nil
    end
  end
  for _, id in ipairs(tables.sorted_keys(model.claims)) do
    for _, planned in ipairs(model.claims[id].plan) do
      hosts.reserve(
        trial,
        planned.host,
        { queries.is_free(planned.member) and planned.member or nil }
      )
    end
  end
  return trial, staying
end

---A group never stops its own world, or those that it comes `after`, since it would wait for them.
---@param run coord.Run
---@param group coord.Group
---@param outlook coord.Trial
---@param staying coord.Member[]
---@return coord.Search
function victims.begin(run, group, outlook, staying)
  local model, safe = run.model, {}
  for _, own in ipairs(queries.world(model, group)) do
    safe[own] = true
    for _, earlier in ipairs(queries.earlier(model, own)) do
      tables.copy(tables.set(queries.world(model, earlier)), safe)
    end
  end
  local search = { run = run, group = group, trial = outlook:fork() }
  search.victims, search.blocks, search.chosen = {}, {}, {}
  search.candidates = tables.map(staying, function(member)
    return (not safe[member.group] or member.spare and member.group ~= group) and member
  end)
  for _, spare in ipairs(group.spares.list) do
    search.trial:release(spare)
  end
  return search
end

---@param trial coord.Trial
---@param members coord.Member[]
---@return coord.Trial
local function without(trial, members)
  trial = trial:fork()
  for _, member in ipairs(members) do
    trial:release(member)
  end
  return trial
end

---Places as many of the processes as fit, or all of a gang's or none.
---@param search coord.Search
---@param blocks coord.Member[][]
---@return coord.Member[][] rest
function victims.fill(search, blocks)
  local rest, size, full = {}, queries.is_gang(search.group) and #blocks or 1, false
  for first = 1, #blocks, math.max(size, 1) do
    local some, chosen, why_not = table.move(blocks, first, first + size - 1, 1, {}), nil, nil
    if not full then
      chosen, why_not = hosts.try(search.run, some, search.trial)
    end
    full = full or why_not == "full"
    for i, host in ipairs(chosen or {}) do
      hosts.reserve(search.trial, host, some[i])
    end
    tables.append(search.chosen, chosen or {})
    tables.append(chosen and search.blocks or rest, some)
  end
  return rest
end

---@param model coord.Model
---@param member coord.Member
---@param now number
---@return coord.Running
local function running_view(model, member, now)
  local spec = member.group.spec
  return {
    name = member.name,
    group = member.group.name,
    rank = member.rank,
    attempt = member.attempt,
    host = member.host and member.host.name,
    priority = spec.priority,
    cpus = spec.cpus,
    gpus = spec.gpus,
    memory = spec.memory or 0,
    seconds = now - member.started,
    spare = member.spare or false,
    together = together(model, member),
  }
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
    local named, seen = {}, {}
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
        seen[unit] = tables.append(named, unit)
      end
    end
    return named
  end
end

---@param search coord.Search
---@param blocks coord.Member[][]
---@return coord.Member[]? named
local function ask(search, blocks)
  local run, group, spec = search.run, search.group, search.group.spec
  local resolve ---@type fun(names: any): coord.Member[]
  return policy.ask(run, run.own, "preempt", function(names)
    return names ~= nil and resolve(names) or nil
  end, function()
    local wanted = tables.pick(spec, "priority cpus gpus per_process", { group = group.name })
    local now, running =
      engine.now(), tables.map(search.candidates, function(member)
        return member.launch and not member.stop_order and member
      end)
    for _, block in ipairs(blocks) do
      for _, member in ipairs(block) do
        table.insert(wanted, command.unplaced(run, member))
      end
    end
    resolve, wanted.memory = resolver(run.model, running), spec.memory or 0
    wanted.hosts = tables.map(run.model.hosts, function(host)
      local state = search.trial:state(host)
      return state:has_room { cpus = 0, gpus = 0 } and state:view(spec)
    end)
    function wanted.place(names)
      local _ <close> = budgets.excuse() -- the placement policy has a budget of its own
      local chosen = hosts.try(run, blocks, without(search.trial, resolve(names)))
      return chosen and tables.pluck(chosen, "name")
    end
    return wanted,
      tables.map(running, function(member)
        return running_view(run.model, member, now)
      end)
  end)
end

---Asks the policy until at least one of these processes fits. If it names nobody before that, the
---search is left as it was.
---@param search coord.Search
---@param blocks coord.Member[][]
---@return coord.Member[][]? rest those that still do not fit
local function make_room(search, blocks)
  local trial, candidates, named, rest = search.trial, search.candidates, {}, blocks
  while #rest == #blocks do
    local more = ask(search, blocks) or {}
    if not more[1] then
      search.trial, search.candidates = trial, candidates
      return nil
    end
    local gone = tables.set(more)
    search.trial = without(trial, tables.append(named, more))
    search.candidates = tables.map(search.candidates, function(member)
      return not gone[member] and member
    end)
    rest = victims.fill(search, blocks)
  end
  tables.append(search.victims, named)
  return rest
end

---Makes room for as many of the processes as the policy will: for all at once, or else for half of
---them at a time, and so on. A gang is never split.
---@param search coord.Search
---@param blocks coord.Member[][] none of which fits as things are
function victims.find(search, blocks)
  if search.group.blocked == "declined" then -- its own policy may have other reasons than room
    local empty = tables.copy(search)
    empty.trial, empty.blocks, empty.chosen = without(search.trial, search.candidates), {}, {}
    victims.fill(empty, blocks)
    blocks = empty.blocks
  end
  local count = #blocks
  while count > 0 and search.candidates[1] do
    local rest = make_room(search, table.move(blocks, 1, count, 1, {}))
    if rest then
      blocks = victims.fill(search, table.move(blocks, count + 1, #blocks, #rest + 1, rest))
    end
    count = rest and math.min(count, #blocks) or queries.is_gang(search.group) and 0 or count // 2
  end
end

return victims
