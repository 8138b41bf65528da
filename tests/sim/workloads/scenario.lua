-- A random experiment for the supervisor: groups of every kind, workers that fail, policies that
-- take their time, and a `main` that stops, scales, starts and kills at random moments.
--
-- Seeds that differ by a multiple of 100,000 give the same scenario with other network timing.
local coord = require "coord"
local sim = require "coord.sim"

if package.loaded["coord.supervisor"] then -- this is the coordinator
  require("replay").verbose = true
end

local scenario = sim.seed % 100000
math.randomseed(scenario)

local function one_of(list)
  return list[math.random(#list)]
end

local function chance(share)
  return math.random() < share
end

local function work(w)
  math.randomseed(scenario, w.group:byte() * 10000 + w.rank * 100 + w.attempt)
  local fate, seconds = math.random(), 0.1 + math.random() * 3
  if w.config.calls_ready then
    coord.sleep(math.random() * 0.5)
    assert(not chance(0.1), "it fails before it is ready")
    coord.ready()
  end
  if w.config.steps then
    local ends = coord.now() + seconds
    while coord.now() < ends and not coord.stopping() do
      coord.sleep(0.05)
    end
  else
    coord.sleep(seconds)
  end
  assert(fate > 0.3 / (1 + w.attempt), "it fails")
end

local function restart_policy()
  local action = one_of { "worker", "worker", "worker", "group", "group", "run", "ignore", "never" }
  action = action == "worker" and scenario % 3 == 0 and "elastic" or action
  local thinks, delay = one_of { 0, math.random() * 0.4 }, one_of { 0, math.random() * 0.6 }
  return chance(0.4) and action
    or function()
      coord.sleep(thinks)
      return action, { delay = delay }
    end
end

local function placement_policy()
  local thinks, opens = math.random() * 0.2, one_of { 0, 0, math.random() }
  return chance(0.7) and one_of { "pack", "spread" }
    or function(w, hosts)
      coord.sleep(thinks)
      return coord.now() >= opens and hosts[w.rank % #hosts + 1] or nil
    end
end

local function group(earlier)
  local config = { calls_ready = chance(0.3), steps = chance(0.3) }
  local thinks, kind = math.random() * 0.2, one_of { "plain", "plain", "shared", "torch", "world" }
  return {
    run = work,
    count = math.random(1, 3),
    per_process = kind == "shared" and 2 or 1,
    torch = kind == "world" and "world" or kind == "torch",
    cpus = one_of { 0, 1, 1, 2 },
    ports = chance(0.2) and { "http" } or nil,
    ready = config.calls_ready and "call" or nil,
    after = kind ~= "world" and earlier and chance(0.4) and { earlier } or nil,
    daemon = chance(0.1),
    restart = restart_policy(),
    max_restarts = one_of { 1, 4, 8 },
    placement = placement_policy(),
    config = chance(0.8) and config or function()
      coord.sleep(thinks)
      return config
    end,
  }
end

local declared = { a = group(), b = chance(0.8) and group("a") or nil }
local later = { c = group("a"), d = group() }

local ACTIONS = {}

for _, kind in ipairs { "kill", "stall", "crash" } do
  ACTIONS[kind] = function(_, action)
    local seconds = kind == "stall" and action.seconds or nil
    sim.fault { kind = kind, worker = action.worker, seconds = seconds }
  end
end

function ACTIONS.crash_any(_, action)
  sim.fault { kind = "crash", host = action.host }
end

function ACTIONS.stop(run, action)
  run:stop(action.count > 1 and action.worker or action.group)
end

function ACTIONS.signal(run, action)
  run:signal(action.worker, "KILL")
end

function ACTIONS.scale(run, action)
  run:scale(action.group, action.count)
end

function ACTIONS.start(run, action)
  local name = action.count > 2 and "c" or "d"
  run:start(name, later[name])
end

function ACTIONS.policy(run, action)
  run:policy(action.group, action.policies)
end

function ACTIONS.finish(run, action)
  return action.count == 0 and run:finish() or action.count == 1 and run:interrupt()
end

local KINDS = "kill kill stall stall crash crash_any stop signal scale scale start start policy"
  .. " finish"
local kinds, actions, at = {}, {}, 0
for kind in KINDS:gmatch("%S+") do
  table.insert(kinds, kind)
end
for i = 1, math.random(3, 12) do
  local name = one_of { "a", "a", "b", "b", "c", "d" }
  at = at + 0.01 + math.random() * 0.5
  actions[i] = {
    at = at,
    kind = one_of(kinds),
    group = name,
    worker = name .. "/" .. math.random(0, 1),
    host = "host" .. math.random(2),
    count = math.random(0, 4),
    seconds = math.random() * 2,
    policies = { restart = restart_policy(), placement = placement_policy() },
  }
end

return coord.experiment {
  groups = declared,
  grace = 0.7,
  notice = one_of { false, false, 0, 0.3 } or nil,
  lost_after = 0.4,
  main = function(run)
    for _, action in ipairs(actions) do
      if action.at > coord.now() then
        coord.sleep(action.at - coord.now())
        coord.spawn(pcall, ACTIONS[action.kind], run, action) -- many are refused
      end
    end
    coord.sleep(0.001)
  end,
}
