-- The notice before a stop, in which workers that loop until `coord.stopping()` finish their steps.
-- Such a worker is a *party*. This begins and ends the notice; steps.lua answers the parties.
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local future = require "coord.runtime.future"
local names = require "coord.runtime.names"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local queries = require "coord.supervisor.model"
local rest = require "coord.diagnose.rest"
local steps = require "coord.control.steps"
local survey = require "coord.diagnose.survey"

local notice = {}

local TICK = 0.02

-- A party that has made no progress in a wait for STUCK_AFTER is not waited for.
local LOOK_EVERY, LONGEST_PAUSE, STUCK_AFTER = 0.1, 1, 3

local SAY_AFTER = 1

---@class coord.Notice
---@field parties table<string, coord.Party>
---@field cohorts table<coord.Group | string, coord.Cohort>
---@field waits table<string, table> those of the parties, when they were last looked at
---@field moved table<integer, number> when a wait of each kind last ended

---@param run coord.Run
---@param party coord.Party
---@return boolean
local function is_over(run, party)
  local member = party.member
  local ended = member and member.launch ~= party.launch or not member and not run.main
  return ended or run.model.killed or engine.now() - party.began >= party.seconds
end

---@param run coord.Run
---@param given coord.Notice
---@param all? boolean
local function dismiss(run, given, all)
  for name, party in pairs(given.parties) do
    if all or is_over(run, party) then
      given.parties[name] = nil
      if party.asking then
        steps.answer(party, true)
      end
    end
  end
end

---@param run coord.Run
---@param own coord.Rest a party's
---@param resting table<string, coord.Rest>
---@return boolean
local function is_stuck(run, own, resting)
  local hopeful = engine.now() - own.since < STUCK_AFTER
  for _, wait in ipairs(own.waits) do
    for _, name in ipairs(wait.missing or {}) do
      if not resting[name] and (run.model.members[name] or {}).attached then
        return false
      end
    end
  end
  for _, member in ipairs(hopeful and own.waits[1] and run:everyone() or {}) do
    if member.attached and not resting[member.name] then
      return false
    end
  end
  return not (hopeful and own.waits[1]) or resting.main ~= nil
end

---Finds the parties that blocked workers are waiting for. Ends a notice that has no set length once
---no party can finish its step.
---@param run coord.Run
---@param given coord.Notice
local function watch_for_stuck(run, given)
  local seen, asked, pause = {}, {}, LOOK_EVERY
  while run.notice == given do
    ops.worker.sleep(pause)
    local now, left, stuck = engine.now(), 0, true
    for _, party in pairs(given.parties) do
      left = math.max(left, party.began + party.seconds - now)
    end
    local resting
    seen, resting = rest.among(survey.take(run).answers, seen, left, now)
    local missed = steps.note_missed(given, resting)
    for name, party in pairs(given.parties) do
      local held = party.asking and party.asking == asked[name]
      resting[name], asked[name] =
        resting[name] or held and { since = now, waits = {} } or nil, party.asking
    end
    for name, party in pairs(given.parties) do
      local own = resting[name]
      stuck = stuck and own ~= nil and (party.asking ~= nil or is_stuck(run, own, resting))
    end
    dismiss(run, given, stuck and not missed and not run.plan.notice)
    pause = missed and LOOK_EVERY or math.min(1.5 * pause, LONGEST_PAUSE)
  end
end

---@param run coord.Run
---@param given coord.Notice
local function watch(run, given)
  local looking = process.background(true, watch_for_stuck, run, given)
  while next(given.parties) do
    ops.worker.sleep(TICK)
    dismiss(run, given)
    steps.decide(given)
    run:notify("told")
  end
  run.notice = nil
  run:notify("told")
  run:notify("notice")
  looking:cancel()
end

---@param run coord.Run
---@param member? coord.Member nil for `main`
---@return coord.Party
local function add_party(run, member)
  if not run.notice then
    run.notice = { parties = {}, cohorts = {}, waits = {}, moved = {} }
    process.background(true, watch, run, run.notice)
  end
  local given, group = run.notice, member and member.group or "main" ---@cast given coord.Notice
  local cohort = given.cohorts[group] or { finished = 0 }
  local party = {
    member = member,
    launch = member and member.launch,
    cohort = cohort,
    kinds = {},
    began = engine.now(),
    seconds = run.plan.notice or run.plan.grace,
  }
  given.cohorts[group], given.parties[member and member.name or "main"] = cohort, party
  return party
end

---Counts a worker that has been given its notice among the parties, if it is one. The news that it
---is one may come after the stop has begun.
---@param run coord.Run
---@param member? coord.Member nil for `main`
function notice.give(run, member)
  local heeds = member and queries.heeds(member) or not member and run.main and run.main_heeds
  if heeds and not (run.notice and run.notice.parties[member and member.name or "main"]) then
    add_party(run, member)
  end
end

---Waits for the end of a notice that the experiment has given no length: until the parties have
---ended or are stuck, and for at most the grace.
---@param run coord.Run
function notice.await(run)
  run:catch_up()
  run:await("notice", function()
    return not run.notice
  end, run.plan.grace)
end

---Waits until one of these workers, which have their notice, is at the end of its last step.
---@param run coord.Run
---@param members coord.Member[]
function notice.await_told(run, members)
  run:await("told", function()
    for _, member in ipairs(members) do
      local party = run.notice and run.notice.parties[member.name]
      if not party or party.told then
        return true
      end
    end
    return not members[1]
  end)
end

---Answers a worker that asks, during its notice, whether to stop.
---@param run coord.Run
---@param taken integer steps
---@param caller string
---@return boolean
function notice.ask(run, taken, caller)
  local member = run.model.members[caller]
  if member and not queries.heeds(member) then
    run:catch_up()
  end
  local party = run.notice and run.notice.parties[caller]
  if not party and not (member and member.launch and run.notice) then
    return true
  end
  party = party or add_party(run, member)
  local cohort = party.cohort
  party.steps, party.asking = taken, party.asking or future.new()
  party.pace = (engine.now() - (member and member.heeded_at or party.began)) / math.max(taken, 1)
  cohort.finished = math.max(cohort.finished, taken)
  cohort.meets = cohort.meets or member and member.meets
  return party.asking:wait()
end

---Says whom a stop is waiting for, if that takes a while.
---@param run coord.Run
---@param name string of one of them
---@param lasts fun(): boolean whether that one is still there
function notice.tell_if_slow(run, name, lasts)
  local batch = run.being_stopped
  if not batch then
    batch = {}
    run.being_stopped = batch
    process.background(true, function()
      ops.worker.sleep(0)
      run.being_stopped = nil
      ops.worker.sleep(SAY_AFTER)
      local left = {}
      for _, each in ipairs(batch) do
        left[#left + 1] = each.lasts() and each.name or nil
      end
      if left[1] and not run.model.killed and run.plan.grace > SAY_AFTER then
        local text = "waiting for %s to end, with a grace of %g s%s"
        local was_signalled = run.model.outcome and run.model.outcome.signal
        local hint = was_signalled and "; a second Ctrl-C kills at once" or ""
        console.say(text, names.brief(left), run.plan.grace, hint)
      end
    end)
  end
  table.insert(batch, { name = name, lasts = lasts })
end

return notice
