-- Random groups and their policies. A group is its `fields` for coord, and its `rules`, which say
-- the same to the checks. The policies write down what they are shown and what they answer.
local coord = require "coord"
local journal = require "journal"
local placement = require "coord.placement"
local room = require "scheduling.room"
local sim = require "coord.sim"

-- `changed` is when something last happened to a worker or a host, or was about to.
local groups = { declared = {}, live = {}, changed = 0, acted = 0, thought = 0 }

local one_of, questions = journal.one_of, 0

local function chance(share)
  return math.random() < share
end

local function work(w)
  math.randomseed(sim.seed, w.pid + (w.rank << 32))
  if chance(0.15) then
    coord.sleep(math.random())
    return assert(chance(0.3), "it fails")
  elseif chance(0.5) then
    coord.sleep(math.huge)
  end
  while not coord.stopping() do
    coord.sleep(0.4)
  end
  coord.sleep(math.random() * 0.2)
end

-- A policy waits only soon after an action of `main`. coord pauses between two searches for room
-- in proportion to the time that they take, so that has to be bounded for the run to come to rest.
function groups.think(seconds)
  if seconds > 0 and coord.now() < groups.acted + 1.5 then
    groups.thought = groups.thought + seconds
    coord.sleep(seconds)
  end
end

-- Nobody else may see what a policy does to its arguments.
local function scribble(workers, hosts)
  for _, w in ipairs(workers) do
    w.needs.cpus, w.priority, w.rank = 0, 99, -1
  end
  for _, host in ipairs(hosts) do
    host.free_cpus, host.room, host.labels.zone, host.running[1] = 99, 99, "none", "nobody/0"
  end
end

-- What a placement policy and a gang function share: they may wait, decline for a while, and
-- scribble. `choose` returns a host for each worker, or nil.
local function policy_of(rules, choose)
  local thinks, shy = one_of { 0, 0, math.random() * 0.3 }, chance(0.2)
  local scribbles, opens = chance(0.5), nil
  rules.slow = rules.slow or shy
  return function(workers, hosts)
    if rules.removed then -- A search for room can outlast the group that it is for.
      return nil
    end
    local names, picky = {}, { picky = rules.picky }
    for i, w in ipairs(workers) do
      names[i] = w.name
      assert(w.needs.cpus == rules.cpus and w.needs.gpus == rules.gpus, "`w.needs` is wrong")
    end
    groups.begin()
    questions = questions + 1
    local question = questions
    journal.note("asked", question, names[1], room.digest(hosts))
    opens = opens or coord.now() + (shy and math.random() or 0)
    groups.think(thinks)
    local accepted = {}
    for _, host in ipairs(coord.now() >= opens and not rules.removed and hosts or {}) do
      accepted[#accepted + 1] = room.accepts(picky, host) and host or nil
    end
    local chosen = choose(workers, accepted)
    for i, host in ipairs(chosen or {}) do
      journal.note("answer", names[i], host.name, question)
    end
    if scribbles then
      scribble(workers, hosts)
    end
    return chosen
  end
end

function groups.placement(rules)
  if not rules.picky and chance(0.4) then
    return one_of { "pack", "spread" }
  end
  local pick = one_of {
    placement.pack,
    placement.spread,
    function(_, hosts)
      return hosts[#hosts]
    end,
  }
  local policy = policy_of(rules, function(workers, hosts)
    return hosts[1] and { pick(workers[1], hosts) }
  end)
  return function(w, hosts)
    return (policy({ w }, hosts) or {})[1]
  end
end

-- Deals the workers out to the hosts in turn.
local function deal(workers, hosts)
  local chosen = {}
  for round = 1, #workers do
    for _, host in ipairs(hosts) do
      chosen[#chosen + 1] = host.room >= round and #chosen < #workers and host or nil
    end
  end
  return #chosen == #workers and chosen or nil
end

function groups.gang(rules)
  rules.gang = rules.world ~= nil or chance(0.45)
  return rules.gang and rules.per_process == 1 and chance(0.4) and policy_of(rules, deal)
    or rules.gang and not rules.world
end

-- It grants as many restarts as `max_restarts` allows. So if a planned restart spent one too, the
-- run would fail.
local function restart_policy(budget)
  local action = one_of { "worker", "worker", "worker", "group" }
  local thinks, delay = one_of { 0, math.random() * 0.4 }, one_of { 0, math.random() * 0.6 }
  return function(failure)
    journal.note("failure", failure.worker, failure.host or false)
    coord.sleep(thinks)
    budget.left = budget.left - 1
    return budget.left >= 0 and action or "ignore", { delay = delay }
  end
end

local MAX_RESTARTS = 3
local of_the_world = { left = MAX_RESTARTS }

-- The declared groups are small, since they must fit. The groups of the torch world are alike.
function groups.new(name, small)
  local kind = one_of { "plain", "plain", "spares", "spares", "shared", "torch", "world" }
  local rules = {
    cpus = math.random((small or kind == "shared") and 2 or 3),
    gpus = one_of { 0, 0, 1 },
    priority = math.random(0, 2),
    per_process = kind == "shared" and 2 or 1,
    spares = kind == "spares" and math.random(small and 1 or 2) or 0,
    world = kind == "world" and "world" or kind == "torch" and name or nil,
    picky = chance(0.15),
  }
  if kind == "world" then
    rules.cpus, rules.gpus, rules.priority, rules.picky = 2, 0, 1, false
  end
  local fields = {
    run = work,
    count = math.random(small and 2 - rules.spares or 6),
    torch = kind == "world" and "world" or kind == "torch",
    ports = kind ~= "spares" and chance(0.2) and { "http" } or nil,
    placement = groups.placement(rules),
    gang = groups.gang(rules) or nil,
    restart = restart_policy(kind == "world" and of_the_world or { left = MAX_RESTARTS }),
    max_restarts = MAX_RESTARTS,
  }
  for _, field in ipairs { "cpus", "gpus", "priority", "per_process", "spares" } do
    fields[field] = rules[field]
  end
  return { name = name, fields = fields, rules = rules }
end

-- Says that the group has been started, or that its rules have changed.
function groups.started(group)
  groups.live[group.name] = group
  journal.note("rules", group.name, group.rules)
end

-- Opens the history with the declared groups. A policy may be asked before `main` has begun.
function groups.begin()
  if not journal.path then
    journal.open(coord.self())
    for name, group in pairs(groups.declared) do
      groups.started(group)
      for rank = 0, group.fields.count - 1 do
        journal.note("state", name .. "/" .. rank, "pending", false)
      end
    end
  end
end

return groups
