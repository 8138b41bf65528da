-- One seed of the scheduler: groups of every kind compete for four hosts. `main` makes a burst of
-- calls and faults, waits until the run is at rest, writes down what it sees, and does so again.
local actions = require "scheduling.actions"
local coord = require "coord"
local groups = require "scheduling.groups"
local journal = require "journal"
local preemption = require "scheduling.preemption"
local room = require "scheduling.room"
local sim = require "coord.sim"

if package.loaded["coord.supervisor"] then -- this is the coordinator
  require "replay"
end

-- Longer than any delay, stop or policy takes, so that nothing is under way after it.
local QUIET = 5
local MOST_CHANGES = 2000 -- of the workers' states; a seed has a few hundred

math.randomseed((assert(sim.seed, "this experiment is for `coord sim`")))
local preempt = preemption.choose()
local declared = groups.declared
for _, name in ipairs { "a", "b", "c" } do
  declared[name] = groups.new(name, true)
end

local function follow(run)
  local changes = 0
  run:on("worker", function(w)
    changes = changes + 1
    assert(changes < MOST_CHANGES, "workers are stopped and started without end")
    groups.changed = coord.now()
    journal.note("state", w.name, w.state, w.host or false)
  end)
  run:on("host", function(host)
    groups.changed = coord.now()
    journal.note("host", host.name, host.state)
  end)
end

local function rest(run)
  local deadline = coord.now() + 300
  groups.changed = coord.now()
  while coord.now() < groups.changed + QUIET + 5 * groups.thought do
    assert(coord.now() < deadline, "the run does not come to rest")
    coord.sleep(QUIET / 4)
  end
  groups.thought = 0
  local states, spares = {}, {}
  for _, w in ipairs(run:workers()) do
    states[w.name] = w.state
  end
  for name in pairs(groups.live) do
    for _, spare in ipairs(run:spares(name)) do
      spares[spare.name] = spare.host
    end
  end
  journal.note("rest", room.digest(run:hosts()), states, spares, actions.unanswered)
end

local function main(run)
  groups.begin()
  journal.note("preempt", preempt)
  follow(run)
  for _ = 1, math.random(2, 5) do
    for _ = 1, math.random(6) do
      coord.sleep(journal.one_of { 0, 0.001, 0.1, 0.6 } * math.random())
      actions.take(run)
    end
    rest(run)
  end
  actions.remove_all(run)
  rest(run)
  local history = require("history").read(journal.path, {})
  require "scheduling.check"(history)
  return history:count_notes()
end

return coord.experiment {
  lost_after = 1,
  grace = 0.5,
  notice = journal.one_of { false, false, 0, 0.3 } or nil,
  preempt = preemption.policies[preempt],
  groups = { a = declared.a.fields, b = declared.b.fields, c = declared.c.fields },
  main = main,
}
