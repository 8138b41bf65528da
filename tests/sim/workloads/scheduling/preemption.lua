-- The preemption policies of the workload. One of them compares the built-in `priority` with a
-- search of every set of victims.
local coord = require "coord"
local groups = require "scheduling.groups"
local journal = require "journal"
local preempt = require "coord.preempt"
local room = require "scheduling.room"

local preemption = { policies = { never = "never", priority = "priority" } }

local MOST_SEARCHED = 10

-- The workers of lower priority, as the sets that stop together.
local function units_below(wanted, running)
  local units, by_key = {}, {}
  for _, w in ipairs(running) do
    local key = w.together or w.name
    if w.priority < wanted.priority and not by_key[key] then
      by_key[key] = {}
      table.insert(units, by_key[key])
    end
    table.insert(by_key[key] or {}, w)
  end
  return units
end

-- The names of the chosen units' workers, how many they are, and whether stopping them makes room.
-- Spares do no work, so they are not counted.
local function try(wanted, units, is_chosen)
  local gone, choice = {}, { names = {}, count = 0 }
  for i, unit in ipairs(units) do
    for _, w in ipairs(is_chosen(i) and unit or {}) do
      gone[w.name], choice.count = w, choice.count + (w.spare and 0 or 1)
      table.insert(choice.names, w.name)
    end
  end
  local needs = { cpus = wanted.cpus, gpus = wanted.gpus }
  needs.per_process = math.min(wanted.per_process, #wanted)
  choice.fits = room.fits(wanted.hosts, needs, #wanted, function(name)
    return gone[name]
  end)
  return choice
end

local function fewest(wanted, units)
  local best
  for set = 0, (1 << #units) - 1 do
    local choice = try(wanted, units, function(i)
      return set >> i - 1 & 1 == 1
    end)
    best = choice.fits and not (best and best.count <= choice.count) and choice or best
  end
  return best
end

function preemption.policies.searched(wanted, running, run)
  local units, group = units_below(wanted, running), groups.live[wanted.group]
  -- Where the group's own policy declines hosts, "priority" promises only to stop nobody in vain.
  local takes_any = group and not group.rules.slow and not group.rules.picky
  local best = takes_any and #units <= MOST_SEARCHED and fewest(wanted, units)
  local began, named, victims = coord.now(), {}, preempt.priority(wanted, running, run)
  for _, name in ipairs(victims or {}) do
    named[name] = true
  end
  for _, w in ipairs(running) do
    assert(not named[w.name] or w.priority < wanted.priority, "it stops no lower a priority")
  end
  -- Others may have been placed meanwhile, and have taken the room that the search counted on.
  if best and victims and coord.now() == began and wanted.place(best.names) then
    local choice = try(wanted, units, function(i)
      local chosen = false
      for _, w in ipairs(units[i]) do
        chosen = chosen or named[w.name]
      end
      return chosen
    end)
    journal.note("searched", wanted.group, victims, choice.count, best.count)
  end
  return victims
end

local whims = 6

-- A few times it stops anybody, whether that makes room or not. It may wait, and it scribbles.
function preemption.policies.whimsical(wanted, running)
  local victim = whims > 0 and running[1] and journal.one_of(running).name or nil
  whims = whims - 1
  groups.think(journal.one_of { 0, math.random() * 0.3 })
  wanted.priority, wanted.hosts[1].free_cpus = 99, 99
  for _, w in ipairs(running) do
    w.priority, w.cpus = -99, 99
  end
  if victim then
    groups.changed = coord.now()
    journal.note("cause", room.group_of(victim))
    return { victim }
  end
end

function preemption.choose()
  return journal.one_of { "never", "priority", "searched", "searched", "whimsical" }
end

return preemption
