-- What `main` does to the run: its calls, each in a task of its own, and the faults. A `cause` in
-- the history says that a group's workers may be stopped until the run is next at rest.
local coord = require "coord"
local groups = require "scheduling.groups"
local journal = require "journal"
local preemption = require "scheduling.preemption"
local sim = require "coord.sim"
local sys = require "coord.sys"

local actions = { unanswered = 0 }

local one_of = journal.one_of
local NAMES = { "a", "b", "c", "d", "e", "f" }

local function any_worker(group)
  return group.name .. "/" .. math.random(0, 1)
end

local function forget(group)
  groups.live[group.name], group.rules.removed = nil, true
  journal.note("removed", group.name)
end

local ACTIONS = {}

function ACTIONS.start(run)
  local free = {}
  for _, name in ipairs(NAMES) do
    free[#free + 1] = not groups.live[name] and name or nil
  end
  if free[1] then
    local group = groups.new(one_of(free))
    groups.started(group) -- Its policy may be asked before the call returns.
    local started, problem = pcall(run.start, run, group.name, group.fields)
    if not started then
      forget(group)
      error(problem, 0)
    end
  end
end

function ACTIONS.remove(run, group)
  if not group.leaving then
    group.leaving = true
    journal.note("cause", group.name)
    run:remove(group.name)
    forget(group)
  end
end

function ACTIONS.scale(run, group)
  journal.note("cause", group.name)
  journal.note("scale", group.name)
  run:scale(group.name, math.random(0, 6))
end

function ACTIONS.stop(run, group)
  local name = any_worker(group)
  journal.note("cause", group.name)
  journal.note("stop", name)
  run:stop(name)
end

function ACTIONS.restart(run, group)
  local selector, began = one_of { group.name, any_worker(group) }, coord.now()
  journal.note("cause", group.name)
  journal.note("restarted", selector, began, run:restart(selector, { reason = "a test" }))
end

function ACTIONS.drain(run, _, host)
  journal.note("draining", host)
  local draining = run:drain(host, { async = true })
  journal.note("drained", host, true)
  draining:wait()
end

function ACTIONS.undrain(run)
  for _, host in ipairs(run:hosts()) do
    if host.drained then
      run:undrain(host.name)
      return journal.note("drained", host.name, false)
    end
  end
end

function ACTIONS.policy(run, group)
  local rules, kind = group.rules, one_of { "placement", "gang", "priority" }
  if not rules.world and not group.leaving then
    rules.priority = kind == "priority" and math.random(0, 2) or rules.priority
    run:policy(
      group.name,
      { [kind] = kind == "priority" and rules.priority or groups[kind](rules) }
    )
    journal.note("cause", group.name)
    groups.started(group)
  end
end

function ACTIONS.preempt(run)
  local name = preemption.choose()
  run:policy("run", { preempt = preemption.policies[name] })
  journal.note("preempt", name)
end

function ACTIONS.kill(_, group)
  sim.fault { kind = "kill", worker = any_worker(group) }
end

function ACTIONS.kill_spare(run, group)
  local spare = run:spares(group.name)[1]
  return spare and spare.pid and sys.kill(spare.pid, 9)
end

function ACTIONS.crash(_, _, host)
  return host ~= "host0" and sim.fault { kind = "crash", host = host }
end

function ACTIONS.partition(_, _, host)
  local fault = { kind = "partition", host = host, seconds = math.random() * 2 }
  return host ~= "host0" and sim.fault(fault)
end

local KINDS = {}
for kind in
  ([[start start start start remove scale scale scale stop restart restart drain undrain undrain
    policy policy preempt kill kill kill kill_spare crash partition]]):gmatch("%S+")
do
  table.insert(KINDS, kind)
end

-- A name may have gone, a group may be too large, and a torch world that runs takes no new group.
local function is_refusal(problem)
  return type(problem) == "table"
    and (
      problem.code == "not_found"
      or problem.code == "limit"
      or problem.code == "invalid" and problem.message:find("torch world")
    )
end

local function attempt(kind, ...)
  local done, problem = pcall(ACTIONS[kind], ...)
  actions.unanswered = actions.unanswered - 1
  if done or is_refusal(problem) then
    journal.note(kind .. (done and " done" or " refused"))
  else
    journal.note("raised", kind .. ": " .. tostring(problem))
  end
end

local function begin(kind, ...)
  actions.unanswered, groups.acted = actions.unanswered + 1, coord.now()
  coord.spawn(attempt, kind, ...)
end

function actions.take(run)
  local host, live = one_of(run:hosts()).name, {}
  for _, group in pairs(groups.live) do
    table.insert(live, group)
  end
  begin(live[1] and one_of(KINDS) or "start", run, live[1] and one_of(live), host)
end

function actions.remove_all(run)
  for _, group in pairs(groups.live) do
    begin("remove", run, group)
  end
end

return actions
