-- One seed of a pool. Guests come and go, make actors, and use keys and objects of the same names,
-- while `main` replaces the queue policy, kills guests and actors, and crashes hosts.
local coord = require "coord"
local journal = require "journal"
local policies = require "pool.policies"
local sim = require "coord.sim"
local tenant = require "pool.tenant"

local stand_ins
if package.loaded["coord.supervisor"] then -- this is the coordinator
  require "replay"
  stand_ins = require "pool.stand_ins"
end

local function replace_policy(run)
  local name = journal.one_of { "first_come", "fair_share", "fair_share", "newest", "broken" }
  journal.note("policy", name)
  run:policy("pool", { queue = policies[name] or name })
end

local function strike(run, guests)
  local kind, actor = journal.one_of { "guest", "actor", "crash" }, nil
  for i, w in ipairs(run:workers()) do
    actor = w.state == "running" and (not actor or math.random(i) == 1) and w or actor
  end
  if kind == "guest" then
    journal.note("struck", kind)
    stand_ins.kill(journal.one_of(guests))
  elseif actor and (kind == "actor" or actor.host ~= "host0") then
    journal.note("struck", kind)
    sim.fault { kind = kind == "actor" and "kill" or kind, worker = actor.name }
  end
end

local function main(run)
  journal.open(coord.self())
  run:on("worker", function(w)
    journal.note("worker", w.name, w.attempt, w.state, w.host or false, w.pid or false)
  end)
  run:on("host", function(host)
    journal.note("host", host.name, host.state)
  end)
  for _, host in ipairs(run:hosts()) do
    journal.note("host", host.name, "joined")
  end
  local guests = {}
  for i = 1, math.random(2, 5) do
    local namespace = journal.one_of { false, false, "red", "red", "blue" } or nil
    guests[i] = stand_ins.guest(run, math.random(0, 2), { client = i, namespace = namespace })
  end
  for _ = 1, math.random(2, 8) do
    coord.sleep(math.random() * 0.6)
    journal.one_of { replace_policy, strike }(run, guests)
  end
  stand_ins.await(guests)
  coord.sleep(3) -- The pool gives up on the guests of a crashed host, and ends their actors.
  local history = require("history").read(journal.path, {})
  require "pool.queue"(history)
  require "pool.namespaces"(history, coord.store:list(""))
  return history:count_notes()
end

return coord.experiment {
  lost_after = 0.4,
  grace = 0.3,
  groups = { stand_in = { count = 0, run = tenant.serve } },
  main = main,
}
