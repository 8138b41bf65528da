-- A *standstill*: every worker waits, with no timeout, for something that none of them will give.
-- It is reported as a stall at once. Nothing is raised, since a guest could still come.
--
-- Nobody is asked anything until the stall detector has seen every worker in a wait.
local engine = require "coord.engine"
local future = require "coord.runtime.future"
local guests = require "coord.diagnose.guests"
local looks = require "coord.diagnose.looks"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local rest = require "coord.diagnose.rest"
local survey = require "coord.diagnose.survey"
local tables = require "coord.runtime.tables"

local standstill = {}

standstill.TEXT = "every worker waits, with no timeout, for something that none of them will give"

-- It is certain if a second survey, this much later, finds that nothing has moved.
local CONFIRM_AFTER = 0.25
-- While all wait but some could yet act, the pause between two looks grows by this factor.
local BACK_OFF = 1.5
-- What follows a change, or a timer, is given this long before a look.
local SETTLE = 0.05

---@type table<string, true> the workers that had a wait with no timeout, at the last survey
local waiters = {}
---@type table<string, true> the keys of those waits
local noted = {}
---@type table<string, coord.Rest> as they were when they last seemed to be at a standstill
local seen = {}
---@type table<string, true>? the keys of the waits, once that is certain
local certain
-- Whether the stall detector has been told of those.
local told = false

---Whether nothing in the run can happen by itself any more.
---@param run coord.Run
---@param resting table<string, coord.Rest>
---@return boolean
function standstill.is_still(run, resting)
  for _, member in ipairs(run:everyone()) do
    local waits_for_a_slot = member.state == "pending" and not member.group.spec.external
    local still = member.settled or waits_for_a_slot and not member.restart and not run.open
    if not still and not (resting[member.name] or {}).certain then
      return false
    end
  end
  return not run.embedded and (resting.main or {}).certain == true
end

---Whether the run is of a kind, and in a state, in which only its own workers act.
---@param run coord.Run
---@return boolean
local function is_closed(run)
  local model = run.model
  return not (model.is_pool or run.embedded or run.open or model.outcome or model.restart)
    and not run.draining
end

---@param run coord.Run
---@param waiting table<string, any> by worker
---@return coord.Member? member the first that has not ended, and is not held up in a wait
local function first_active(run, waiting)
  for _, member in ipairs(run:everyone()) do
    local held = member.attached and member.state == "running" and not member.stop
    if not member.settled and not (held and waiting[member.name]) then
      return member
    end
  end
end

---Whether one that is at rest may be meant to stay so, as a server is. A managed worker's `serve`
---is coord's own.
---@param answer table
---@param managed? boolean
---@return boolean
local function stands_ready(answer, managed)
  for _, wait in ipairs(answer.waits) do
    if wait.idle and wait.verb ~= "accept" and not (managed and wait.verb == "serve") then
      return true
    end
  end
  return false
end

---Whether coord itself may yet end the wait: the coordinator is at work on a call, or everyone has
---come to a collective.
---@param wait coord.Wait
---@return boolean
local function is_under_way(wait)
  return wait.needs == "all" and not wait.open_ended and (wait.missing[1] or "main") == "main"
end

---@param run coord.Run
---@param taken coord.Survey
---@return boolean
local function seems_stuck(run, taken)
  local waiting = {}
  for _, wait in ipairs(taken.waits) do
    if is_under_way(wait) then
      return false
    end
    waiting[wait.worker] = waiting[wait.worker] or run.model.members[wait.worker] and wait.verb
  end
  if not next(waiting) or not is_closed(run) or taken.outages[1] or first_active(run, waiting) then
    return false
  end
  for name, answer in pairs(taken.answers) do
    local member = run.model.members[name]
    if not answer.at_rest or stands_ready(answer, member and member.group.spec.managed) then
      return false
    end
  end
  return true
end

---@param run coord.Run
---@param taken coord.Survey
---@return number? seconds for which all have been as they are; nil if anyone could act
local function age_of(run, taken)
  local now, since = engine.now(), 0
  seen = seems_stuck(run, taken) and rest.among(taken.answers, seen, math.huge, now) or {}
  for _, own in pairs(seen) do
    since = math.max(since, own.since)
  end
  local still = standstill.is_still(run, seen)
  if not still or since == now then
    certain, told = nil, false
  end
  return still and (certain or not guests.could_act(run)) and now - since or nil
end

---Whether any command has started a process, which could attach and give what is waited for.
---@param run coord.Run
---@return boolean
local function has_children(run)
  local commands = tables.map(run:everyone(), function(member)
    return member.launch and member.group.spec.command and member
  end)
  for _, look in pairs((looks.take(commands, {}))) do
    if look[#look] ~= (looks.principal(look) or look[1]) then
      return true
    end
  end
  return false
end

---Whether a survey of all workers shows a standstill. If it seems to, this looks again.
---@param run coord.Run
---@param taken coord.Survey
---@return boolean
function standstill.holds(run, taken)
  local age = age_of(run, taken)
  if age and age < CONFIRM_AFTER then
    ops.worker.sleep(CONFIRM_AFTER - age + 0.001)
    age = age_of(run, survey.take(run))
  end
  if not age or age < CONFIRM_AFTER or not certain and has_children(run) then
    return false
  end
  certain = tables.set(tables.pluck(taken.waits, "key"))
  return true
end

---@param wait coord.Wait
---@return boolean
function standstill.includes(wait)
  return certain ~= nil and certain[wait.key] == true
end

---Takes in a survey, which has every wait that has lasted a while.
---@param run coord.Run
---@param taken coord.Survey
function standstill.note(run, taken)
  local before = noted
  waiters, noted = {}, {}
  for _, wait in ipairs(taken.waits) do
    if run.model.members[wait.worker] and not wait.timed and not wait.in_torch then
      waiters[wait.worker], noted[wait.key] = true, true
      if not before[wait.key] then
        run:notify("standstill")
      end
    end
  end
end

---@param answer table
---@return number seconds until its first timer fires; 0 if it has none
local function time_to_timer(answer)
  local least
  for _, wait in ipairs(answer.waits) do
    least = wait.timed and math.min(least or wait.timed, wait.timed) or least
  end
  return least or 0
end

---Looks for a standstill, once every worker has been seen in a wait.
---@param run coord.Run
---@return number? seconds before which it is no use to look again; nil if there is no need to
local function look(run)
  local main = process.waits()
  if time_to_timer(main) > 0 or not main.at_rest or stands_ready(main) then
    return time_to_timer(main)
  end
  local taken, longest = survey.take(run), 0
  if standstill.holds(run, taken) then
    if not told then
      told = true
      run:look_into("main")
    end
    return nil
  end
  standstill.note(run, taken)
  for _, answer in pairs(taken.answers) do
    longest = math.max(longest, time_to_timer(answer))
  end
  return longest
end

---Runs for as long as the run does. After `stall_after` the waits have been reported in any case,
---so it then looks no more until something changes.
---@param run coord.Run
function standstill.watch(run)
  local pause, since = CONFIRM_AFTER, engine.now()
  while run.plan.stall_after < math.huge do
    local changes = { run:next_change("standstill") }
    local possible = next(waiters) and is_closed(run) and not guests.could_act(run)
    local active = possible and first_active(run, waiters)
    local recent = engine.now() - since < run.plan.stall_after
    changes[2] = active and run:next_change(active.name) or nil
    local due = possible and not active and recent and look(run)
    if future.gather(changes, 1, due and math.max(due, pause) + SETTLE or math.huge) then
      pause, since = CONFIRM_AFTER, engine.now()
      ops.worker.sleep(SETTLE)
    else
      pause = BACK_OFF * pause
    end
  end
end

return standstill
