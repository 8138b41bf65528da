-- The scheduler's guarantees, judged by what `main`, its callbacks and the policies were shown.
-- Each check sees the ledger as it was before the check's line.
local Ledger = require "scheduling.ledger"
local room = require "scheduling.room"

-- A callback hears of a change this much later than a policy may.
local SAME_MOMENT = 1e-5

local history, ledger

-- The workers whose state must change at this very moment, or else a guarantee is broken.
local owed = {}

local function owe(w, note, what, ...)
  owed[w.name] = owed[w.name] or { note = note, why = what:format(...) }
end

local function lists(host, name)
  for _, each in ipairs(host.running) do
    if each == name then
      return true
    end
  end
  return false
end

local function is_spare_of(name, group)
  return name:find("^" .. group .. "/spare") ~= nil
end

-- What is wrong with a host's room, if anything. A removed group's spare may not have died yet.
local function miscount(host)
  local cpus, gpus = host.cpus, room.gpus_of(host)
  for _, name in ipairs(host.running) do
    local rules = ledger:rules_of(name)
    if not rules then
      return nil
    end
    cpus, gpus = cpus - rules.cpus, gpus - rules.gpus
  end
  if cpus < 0 or gpus < 0 then
    return host.name .. " is over-reserved"
  elseif cpus ~= host.free_cpus or gpus ~= host.free_gpus then
    return ("%s should have %d CPUs and %d GPUs free"):format(host.name, cpus, gpus)
  end
end

-- Whether nothing keeps a group's world from being placed as soon as it fits.
local function is_eager(group)
  local world = ledger:world_of(group)
  for other, rules in pairs(ledger.rules) do
    if rules.slow and ledger:world_of(other) == world then
      return false
    end
  end
  return not (ledger.phase.failed[world] or ledger.phase.changed[world])
end

-- The groups of higher priority that could start now, on the hosts that `asker` is offered.
local function passed_over(asker, hosts)
  local found, own = {}, ledger:rules_of(asker)
  for group, rules in pairs(own.spares == 0 and ledger.rules or {}) do
    local pending, live = ledger:peers(group)
    local ready = pending[1] and is_eager(group) and not (rules.gang and live[1])
    if ready and rules.priority > own.priority then
      local fits = room.fits(hosts, rules, rules.gang and #pending or 1)
      found[group] = fits and pending or nil
    end
  end
  return found
end

local CHECK = {}

-- A policy is also asked where a worker would go if others were preempted, and is asked again if
-- its answer is overtaken. So most is checked only of the answers that start a worker.
local questions = {}

function CHECK.asked(note, id, asker, hosts)
  local rules = ledger:rules_of(asker)
  questions[id], note.hosts = note, hosts
  note.passed_over = passed_over(asker, hosts)
  for _, host in ipairs(hosts) do
    history:expect(host.free_cpus <= host.cpus, note.at, "it is shown what another has changed")
    note.problem = note.problem
      or miscount(host)
      or (host.drained or ledger.drained[host.name]) and host.name .. " is drained, and is offered"
      or host.room ~= room.on(host, rules) and host.name .. " has the wrong `room`"
  end
end

-- The position by which each worker that runs had been placed, and the question that placed it.
local placed = {}

-- A worker that runs and was placed before this answer, but was not shown to the policy.
local function unseen_by(answer)
  local question = questions[answer[3]]
  for _, host in ipairs(question.hosts) do
    for name, w in pairs(ledger.workers) do
      local earlier = Ledger.is_live(w) and placed[name].at < answer.at
      local there = earlier and w.host == host.name and placed[name].question ~= question
      if there and not lists(host, name) then
        return name
      end
    end
  end
end

-- A worker starts where its policy said, by an answer that had seen every earlier one.
local function check_answer(note, w, host)
  local taken, unseen
  for _, answer in ipairs(w.answers) do
    if answer[2] == host then
      unseen = unseen_by(answer)
      taken = not unseen and questions[answer[3]] or taken
      placed[w.name] = { at = answer.at, question = questions[answer[3]] }
    end
  end
  history:expect(taken or unseen, note.at, "%s does not start where its policy said", w.name)
  history:expect(taken, note.at, "the policy of %s was not shown %s", w.name, unseen)
  history:expect(not taken.problem, taken.at, "%s", taken.problem)
  return taken
end

-- The room that a preemption makes is for nobody else, even if a higher priority comes meanwhile or
-- the whimsical policy has passed one over.
local function check_priority(note, w, others, asked)
  for group, pending in pairs(ledger.phase.whimsical and {} or others) do
    local waits = not ledger.phase.changed[group]
    for _, other in ipairs(pending) do
      local since = ledger.phase.preempts and math.min(asked, w.since) or asked
      waits = waits and other.state == "pending" and other.since < since
    end
    if waits then
      owe(pending[1], note, "%s starts, though %s is of higher priority and fits", w.name, group)
    end
  end
end

-- The workers of a gang that have waited together start together.
local function check_gang(note, w)
  local began = ledger.phase.began
  for _, other in ipairs((ledger:peers(w.name))) do
    local together = math.max(other.since, began) == math.max(w.since, began)
    if other ~= w and together and (other.late == w.late or w.since < began) then
      owe(other, note, "%s starts without %s, of its gang", w.name, other.name)
    end
  end
end

local function check_start(note, w, host)
  local rules = ledger:rules_of(w.name)
  history:expect(not ledger.drained[host], note.at, "%s starts on a drained host", w.name)
  placed[w.name] = { at = note.at }
  if not ledger.phase.changed[w.group] then
    local follows = false -- It starts with a lower rank, whose question came first.
    for _, other in ipairs(select(2, ledger:peers(w.name))) do
      follows = follows or other.since == note.time and (rules.gang or rules.per_process > 1)
    end
    if w.answers[1] and not (follows and rules.per_process > 1) then
      local question = check_answer(note, w, host)
      check_priority(note, w, follows and {} or question.passed_over, question.time)
    end
    if rules.gang then
      check_gang(note, w)
    end
  end
end

-- The workers that were stopped in this phase, and cannot have been preempted.
local interruptions = {}

function CHECK.state(note, name, state, host)
  local w = ledger.workers[name]
  owed[name] = nil
  if state == "starting" then
    history:expect(w and w.state == "pending", note.at, "%s starts, and was not pending", name)
    check_start(note, w, host)
  elseif state == "interrupted" and w then
    local preempted = ledger.phase.preempts
      and ledger.phase.highest > ledger:rules_of(name).priority
    interruptions[#interruptions + 1] = not preempted and note or nil
  end
end

function CHECK.removed(_, group)
  for _, note in ipairs(interruptions) do
    note.excused = note.excused or room.group_of(note[1]) == group
  end
end

function CHECK.failure(note, name, host)
  local w = ledger.workers[name]
  local right = not w or w.host == host or w.since == note.time
  history:expect(right, note.at, "the failure of %s names the host %s", name, host)
end

-- `run:restart` returns once the old attempts have ended, with those of its gang or process.
function CHECK.restarted(note, _, began, names)
  for _, name in ipairs(names) do
    local rules = not ledger.phase.changed[ledger:world_of(name)] and ledger:rules_of(name) or {}
    for _, w in ipairs(select(2, ledger:peers(name))) do
      if (w.name == name or rules.gang) and w.since < began - SAME_MOMENT then
        owe(w, note, "run:restart has returned %s, and %s runs on", name, w.name)
      end
    end
  end
end

function CHECK.searched(note, group, _, count, least)
  local text = "%d workers are stopped for %s, and %d would do"
  history:expect(count <= least, note.at, text, count, group, least)
end

-- At rest, only workers and spares that have a process hold room, and none on a drained host.
local function check_holders(note, hosts, spares)
  local holders = {}
  for name, host in pairs(spares) do
    holders[name] = host
  end
  for name, w in pairs(ledger.workers) do
    holders[name] = Ledger.is_live(w) and w.host or nil
  end
  for _, host in ipairs(hosts) do
    local drained = ledger.drained[host.name] or nil
    history:expect(not miscount(host), note.at, "%s", miscount(host))
    history:expect(host.drained == drained, note.at, "%s is wrong about a drain", host.name)
    for _, name in ipairs(host.running) do
      history:expect(holders[name] == host.name, note.at, "%s keeps room for %s", host.name, name)
      history:expect(not drained, note.at, "%s is drained, and runs %s", host.name, name)
      holders[name] = nil
    end
  end
  history:expect(not next(holders), note.at, "%s runs, and holds no room", next(holders))
end

-- At rest, whoever fits has been placed, and a gang runs whole or not at all.
local function check_group(note, hosts, spares, group, rules)
  local pending, live = ledger:peers(group)
  local preempts = ledger.preempt == "priority" or ledger.preempt == "searched"
  local function gives_way(name)
    local other = ledger:rules_of(name)
    return (is_spare_of(name, group) or preempts and other.priority < rules.priority) and other
  end
  local fits = pending[1] and room.fits(hosts, rules, rules.gang and #pending or 1, gives_way)
  history:expect(not fits, note.at, "%s fits, and is pending", group)
  for _, w in ipairs(rules.gang and live[1] and pending or {}) do
    history:expect(w.late, note.at, "the gang of %s runs without it", w.name)
  end
  for _, w in ipairs(not live[1] and pending or {}) do
    w.late = nil
  end
  local waiting = 0
  for name in pairs(spares) do
    waiting = waiting + (is_spare_of(name, group) and 1 or 0)
  end
  local could = live[1] and not pending[1] and room.fits(hosts, rules, 1)
  local right = waiting == rules.spares or waiting < rules.spares and not could
  history:expect(right, note.at, "%s has %d spares, and not %d", group, waiting, rules.spares)
end

function CHECK.rest(note, hosts, states, spares, unanswered)
  history:expect(unanswered == 0, note.at, "%d calls of `main` have not returned", unanswered)
  check_holders(note, hosts, spares)
  for name, state in pairs(states) do
    local known = (ledger.workers[name] or {}).state
    history:expect(state == known, note.at, "%s is %s, and no callback was told", name, state)
    local back = state ~= "interrupted" or ledger.stopped[name]
    history:expect(back, note.at, "%s was interrupted, and has not come back", name)
  end
  for group, rules in pairs(ledger.rules) do
    check_group(note, hosts, spares, group, rules)
  end
  local phase = ledger.phase
  for _, each in ipairs(interruptions) do
    local world = ledger:world_of(each[1])
    local caused = phase.caused[world] or phase.failed[world] or each.excused
    history:expect(caused or next(phase.draining), each.at, "%s is stopped for no cause", each[1])
  end
  interruptions = {}
end

return function(given)
  history, ledger = given, Ledger.new()
  for _, line in ipairs(history.lines) do
    local note = line[4]
    note.time = line[1]
    for _, debt in pairs(owed) do
      history:expect(note.time - debt.note.time < SAME_MOMENT, debt.note.at, "%s", debt.why)
    end
    if CHECK[note.kind] then
      CHECK[note.kind](note, table.unpack(note))
    end
    ledger:take(note)
  end
  history:expect(not next(ledger.rules), #history.lines, "%s is still there", next(ledger.rules))
end
