-- The notice before a stop, in which workers that loop until `coord.stopping()` finish their steps.
--
-- Such a worker is a *party*. One that asks whether to stop is kept waiting while another is in the
-- middle of a step, since that step may need it; if the other is seen to wait, it is sent on for
-- one more. Not every wait can be seen: PyTorch's own collectives cannot. So a group that has been
-- kept waiting for HOLD is given the number of the step to stop at, which none of it has passed.
local console = require "coord.run.console"
local engine = require "coord.engine"
local future = require "coord.future"
local names = require "coord.names"
local ops = require "coord.ops"
local process = require "coord.process"

local notice = {}

local HOLD, TICK = 1, 0.02

-- A party that has made no progress in a wait for STUCK_AFTER is not waited for.
local LOOK_EVERY, STUCK_AFTER = 0.1, 3

local SAY_AFTER = 1

---The parties of one group.
---@class coord.Cohort
---@field since? number when it was first kept waiting, since it was last sent on
---@field last_step? integer once that is decided

---@class coord.Party
---@field member? coord.Member nil for `main`
---@field launch? integer
---@field cohort coord.Cohort
---@field began number
---@field seconds number the most that its notice lasts
---@field asking? coord.Future
---@field steps? integer that it had begun when it asked
---@field told? boolean to stop

---@class coord.Notice
---@field parties table<string, coord.Party>
---@field cohorts table<coord.Group | string, coord.Cohort>
---@field helped table<string, number> when workers were first sent on for each wait

---@param party coord.Party
---@param stop boolean
local function answer(party, stop)
  future.settle(party.asking, true, stop)
  party.asking, party.told = nil, stop
end

---Whether a party that is in the middle of a step waits for others, who may yet be of use to it.
---@param given coord.Notice
---@param now number
---@return boolean
local function is_help_wanted(given, now)
  local wanted = false
  for _, wait in ipairs(ops.control.waits()) do
    local party = not wait.idle and given.parties[wait.worker]
    if party and not party.asking and not party.told and now - party.began < party.seconds / 2 then
      local key = wait.worker .. " " .. wait.id
      given.helped[key] = given.helped[key] or now
      wanted = wanted or now - given.helped[key] < HOLD
    end
  end
  return wanted
end

---@param cohort coord.Cohort
---@param askers coord.Party[]
---@param whole boolean none of the group is in the middle of a step
local function decide(cohort, askers, whole)
  local least = math.maxinteger
  for _, party in ipairs(askers) do
    least = math.min(least, party.steps)
  end
  cohort.last_step = whole and 0 or least + 1
end

---@param given coord.Notice
local function answer_askers(given)
  local askers, stepping, cohorts = {}, {}, {}
  for _, party in pairs(given.parties) do
    local cohort = party.cohort
    if party.asking and not askers[cohort] then
      askers[cohort], cohorts[#cohorts + 1] = {}, cohort
    end
    if party.asking then
      table.insert(askers[cohort], party)
    elseif not party.told then
      stepping[cohort] = true
    end
  end
  local now = engine.now()
  local helping = cohorts[1] and next(stepping) and is_help_wanted(given, now)
  for _, cohort in ipairs(cohorts) do
    local hold = math.min(HOLD, askers[cohort][1].seconds / 4)
    cohort.since = not helping and (cohort.since or now) or nil
    if not (cohort.last_step or helping) and (not next(stepping) or now - cohort.since >= hold) then
      decide(cohort, askers[cohort], not stepping[cohort])
    end
    for _, party in ipairs((cohort.last_step or helping) and askers[cohort] or {}) do
      answer(party, cohort.last_step ~= nil and party.steps + 1 ~= cohort.last_step)
    end
  end
end

---@param run coord.State
---@param party coord.Party
---@return boolean
local function is_over(run, party)
  local member = party.member
  local ended = member and member.launch ~= party.launch or not member and not run.main
  return ended or run.killed or engine.now() - party.began >= party.seconds
end

---@param run coord.State
---@param given coord.Notice
---@param all? boolean
local function dismiss(run, given, all)
  for name, party in pairs(given.parties) do
    if all or is_over(run, party) then
      given.parties[name] = nil
      if party.asking then
        answer(party, true)
      end
    end
  end
end

---@param run coord.State
---@param own coord.Rest a party's
---@param resting table<string, coord.Rest>
---@return boolean
local function is_stuck(run, own, resting)
  local hopeful = engine.now() - own.since < STUCK_AFTER
  for _, wait in ipairs(own.waits) do
    for _, name in ipairs(wait.missing or {}) do
      if not resting[name] and (run.members[name] or {}).attached then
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

---Ends the notice once no party can finish its step in it.
---@param run coord.State
---@param given coord.Notice
local function watch_for_stuck(run, given)
  local seen, pause = {}, LOOK_EVERY
  while run.notice == given do
    ops.worker.sleep(pause)
    local now, left, stuck = engine.now(), 0, true
    for _, party in pairs(given.parties) do
      left = math.max(left, party.began + party.seconds - now)
    end
    local resting
    seen, resting = require("coord.run.rest").take(run, seen, left, now)
    for name, party in pairs(given.parties) do
      stuck = stuck and not party.asking and resting[name] and is_stuck(run, resting[name], resting)
    end
    dismiss(run, given, stuck)
    pause = math.min(1.5 * pause, HOLD)
  end
end

---@param run coord.State
---@param given coord.Notice
local function watch(run, given)
  local looking = not run.plan.notice and process.background(true, watch_for_stuck, run, given)
  while next(given.parties) do
    ops.worker.sleep(TICK)
    dismiss(run, given)
    answer_askers(given)
  end
  run.notice = nil
  run:notify("notice")
  return looking and looking:cancel()
end

---@param run coord.State
---@param member? coord.Member nil for `main`
---@return coord.Party
local function add_party(run, member)
  if not run.notice then
    run.notice = { parties = {}, cohorts = {}, helped = {} }
    process.background(true, watch, run, run.notice)
  end
  local given, group = run.notice, member and member.group or "main" ---@cast given coord.Notice
  local cohort = given.cohorts[group] or {}
  local party = {
    member = member,
    launch = member and member.launch,
    cohort = cohort,
    began = engine.now(),
    seconds = run.plan.notice or run.plan.grace,
  }
  given.cohorts[group], given.parties[member and member.name or "main"] = cohort, party
  return party
end

---Counts a worker that has been given its notice among the parties, if it is one.
---@param run coord.State
---@param member? coord.Member nil for `main`
function notice.give(run, member)
  if member and member.heeding == member.launch or not member and run.main and run.main_heeds then
    add_party(run, member)
  end
end

---Waits for the end of a notice that the experiment has given no length: until the parties have
---ended or are stuck, and for at most the grace.
---@param run coord.State
function notice.await(run)
  run:await("notice", function()
    return not run.notice
  end, run.plan.grace)
end

---Answers a worker that asks, during its notice, whether to stop.
---@param run coord.State
---@param steps integer that it has begun
---@param caller string
---@return boolean
function notice.ask(run, steps, caller)
  local member, party = run.members[caller], run.notice and run.notice.parties[caller]
  if not party and not (member and member.launch and run.notice) then
    return true
  end
  party = party or add_party(run, member)
  party.steps, party.asking = steps, party.asking or future.new()
  return party.asking:wait()
end

---Says whom a stop is waiting for, if that takes a while.
---@param run coord.State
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
      if left[1] and not run.killed and run.plan.grace > SAY_AFTER then
        local text = "waiting for %s to end, with a grace of %g s; a second Ctrl-C kills at once"
        console.say(text, names.brief(left), run.plan.grace)
      end
    end)
  end
  table.insert(batch, { name = name, lasts = lasts })
end

return notice
