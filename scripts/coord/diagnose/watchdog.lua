-- `hung_after`: ending a worker that keeps others waiting, or a group that shows no progress.
--
-- Nobody is asked anything while every worker shows progress. A worker is hung only if its attempt
-- has shown some, and then none for `hung_after`.
local breakpoints = require "coord.diagnose.breakpoints"
local chains = require "coord.diagnose.chains"
local engine = require "coord.engine"
local future = require "coord.runtime.future"
local names = require "coord.runtime.names"
local progress = require "coord.diagnose.progress"
local stacks = require "coord.diagnose.stacks"
local survey = require "coord.diagnose.survey"
local tables = require "coord.runtime.tables"

local watchdog = {}

-- While a worker has shown no progress for this share of `hung_after`, there is a survey each time
-- that share has passed.
local LOOK_SHARE, LEAST_PAUSE = 0.5, 0.1
-- A sign of progress is not reported if it comes this soon after another.
local UNREPORTED = 0.2
-- A timer that is this late shows that the coordinator was not running.
local SUSPENDED_AFTER = 1

---The times until which workers may have been held up through no fault of their own.
---@type table<coord.Member, number>
local excused_until = setmetatable({}, { __mode = "k" })

---@param run coord.Run
---@param group coord.Group
---@return number
local function limit_of(run, group)
  return run.definitions[group].spec.hung_after or math.huge
end

---@param run coord.Run
---@param member coord.Member
---@return number? at its last sign of progress; nil if it cannot be hung
local function last_sign(run, member)
  local watched = member.launch and limit_of(run, member.group) < math.huge
  return watched and not member.stop_order and not member.verdict and progress.last(member) or nil
end

---@param run coord.Run
---@param member coord.Member
---@return number seconds until it has gone `hung_after` with neither progress nor an excuse
local function time_left(run, member)
  local last = last_sign(run, member)
  local since = last and math.max(last + UNREPORTED, excused_until[member] or last)
  return since and since + limit_of(run, member.group) - engine.now() or math.huge
end

---@param run coord.Run
---@param group coord.Group
---@return boolean whether a worker of another group has lately shown progress
local function others_go_on(run, group)
  local since = engine.now() - limit_of(run, group)
  for _, member in ipairs(run:everyone()) do
    if member.group ~= group and (progress.last(member) or since) > since then
      return true
    end
  end
  return false
end

---@param answer? table a worker's, to a survey
---@return boolean
local function serves(answer)
  return tables.find(tables.pluck(answer and answer.waits or {}, "verb"), "serve") ~= nil
end

---Excuses the groups that are paused, at a breakpoint or out of sight; the workers that wait for
---another that runs; and those that wait for input or calls while another group shows progress.
---@param run coord.Run
---@param taken coord.Survey
---@param ends_of fun(wait: coord.Wait): string[]
local function note_excuses(run, taken, ends_of)
  local members, held, excused, fed = run.model.members, {}, {}, {}
  local function await_input(member)
    fed[member.group] = fed[member.group] or { others_go_on(run, member.group) }
    excused[member] = excused[member] or fed[member.group][1]
  end
  for _, member in ipairs(run:everyone()) do
    local at_rest = member.state == "paused" or member.state == "ready"
    local out_of_sight = taken.outages[1] or taken.unseen[member.name]
    held[member.group] = held[member.group] or at_rest or out_of_sight or breakpoints.at(member)
    if
      last_sign(run, member)
      and not member.group.spec.managed
      and serves(taken.answers[member.name])
    then
      await_input(member)
    end
  end
  for _, wait in ipairs(taken.waits) do
    local waiter, ends = members[wait.worker], ends_of(wait)
    if waiter and last_sign(run, waiter) and not ends[1] and wait.needs ~= "all" then
      await_input(waiter)
    end
    for _, name in ipairs(waiter and ends or {}) do
      excused[waiter] = excused[waiter] or name ~= wait.worker and not (members[name] or {}).settled
    end
  end
  for _, member in ipairs(run:everyone()) do
    if (held[member.group] or excused[member]) and last_sign(run, member) then
      excused_until[member] = engine.now() + LOOK_SHARE * limit_of(run, member.group)
    end
  end
end

---@class coord.Hang
---@field member coord.Member
---@field phrase string

---The workers that keep others waiting.
---@param run coord.Run
---@param waits coord.Wait[]
---@param ends_of fun(wait: coord.Wait): string[]
---@return coord.Hang[]
---@return number due seconds until the next may have done so for long enough
local function find_culprits(run, waits, ends_of)
  local hangs, found, due = {}, {}, math.huge
  for _, wait in ipairs(waits) do
    for _, name in ipairs(not wait.open_ended and ends_of(wait) or {}) do
      local member = run.model.members[name]
      if member and not found[member] and time_left(run, member) <= 0 then
        local left, waited =
          limit_of(run, member.group) - wait.seconds, names.duration(wait.seconds)
        local phrase = ("hung: %s waited %s for %s"):format(wait.worker, waited, wait.what)
        found[member], due = left <= 0, left > 0 and math.min(due, left) or due
        hangs[#hangs + 1] = left <= 0 and { member = member, phrase = phrase } or nil
      end
    end
  end
  return hangs, due
end

---Of workers that all show no progress, the one that stands for the rest: it is not waiting, and is
---at the line where the fewest are.
---@param members coord.Member[]
---@param taken coord.Survey
---@return coord.Member
local function odd_one(members, taken)
  local waiting, fewest = tables.set(tables.pluck(taken.waits, "worker")), members
  local outside = tables.map(members, function(member)
    return not waiting[member.name] and member
  end)
  local function doing(member)
    return taken.doing[member.name] or ""
  end
  for _, alike in ipairs(tables.group(outside, doing)) do
    fewest = #alike < #fewest and alike or fewest
  end
  return fewest[1]
end

---A group of which no worker shows progress. A rank that has left its world has no more collectives
---to show progress by, and does not count.
---@param run coord.Run
---@param group coord.Group
---@param taken coord.Survey
---@return coord.Hang?
local function find_idle(run, group, taken)
  local idle = {}
  for _, member in ipairs(group.members) do
    if not member.settled and time_left(run, member) > 0 then
      return nil
    end
    local finishing = (taken.positions[member.name] or {}).finishing
    idle[#idle + 1] = not member.settled and not finishing and member or nil
  end
  local who = idle[2] and (" with its whole group: none of %d workers has shown"):format(#idle)
    or ": it has shown no"
  local phrase = "hung%s progress (a collective, a metric or `coord.progress()`) for %s"
  return idle[1]
    and {
      member = odd_one(idle, taken),
      phrase = phrase:format(who, names.duration(limit_of(run, group))),
    }
end

---The workers of an elastic group that the rest have gone on without. Nobody waits for one that its
---team has dropped, so it would otherwise never be replaced.
---@param run coord.Run
---@param group coord.Group
---@param taken coord.Survey
---@return coord.Hang[]
local function find_left_behind(run, group, taken)
  local latest, limit = -math.huge, limit_of(run, group)
  local waiting = tables.set(tables.pluck(taken.waits, "worker"))
  for _, member in ipairs(group.members) do
    latest = math.max(latest, last_sign(run, member) or latest)
  end
  return tables.map(group.members, function(member)
    local is_behind = time_left(run, member) <= 0 and latest - last_sign(run, member) > limit
    local phrase = is_behind
      and "hung: its group has gone on without it for " .. names.duration(limit)
    return phrase and not waiting[member.name] and { member = member, phrase = phrase }
  end)
end

---@param run coord.Run
---@param taken coord.Survey
---@return coord.Hang[]
---@return number due
local function find_hangs(run, taken)
  local waits = taken.waits
  local ends_of = chains.ends_of(waits)
  note_excuses(run, taken, ends_of)
  local hangs, due = find_culprits(run, waits, ends_of)
  local found = tables.set(tables.pluck(tables.pluck(hangs, "member"), "group"))
  for _, group in ipairs(run.model.order) do
    local idle = not found[group] and find_idle(run, group, taken) or nil
    hangs[#hangs + 1] = idle
    if group.spec.elastic and not (found[group] or idle) then
      tables.append(hangs, find_left_behind(run, group, taken))
    end
  end
  return hangs, due
end

---@param run coord.Run
---@param hangs coord.Hang[]
---@param taken coord.Survey
local function end_hangs(run, hangs, taken)
  local events, first_wait = {}, {}
  for _, wait in ipairs(taken.waits) do
    first_wait[wait.worker] = first_wait[wait.worker] or wait
  end
  for i, hang in ipairs(hangs) do
    local member = (taken.positions[hang.member.name] or {}).held_by or hang.member
    local wait = first_wait[member.name]
    local doing = wait
      and ("waiting for %s%s"):format(wait.what, wait.place and ", at " .. wait.place or "")
    events[i] = { type = "hung", worker = member.name, launch = member.launch }
    events[i].phrase = ("%s; it was %s"):format(hang.phrase, doing or taken.doing[member.name])
  end
  local all = stacks.take(run:everyone())
  stacks.keep(run, all, names.brief(tables.pluck(events, "worker")) .. " hung")
  for i, event in ipairs(events) do
    event.stack = stacks.of_one(all, event.worker)
    if time_left(run, hangs[i].member) <= 0 and not run.model.outcome then
      run:dispatch(event)
    end
  end
end

---@param run coord.Run
---@return number seconds until the next survey may be due
---@return boolean quiet whether one is due now
local function next_look(run)
  local soonest, quiet = math.huge, false
  for _, group in ipairs(run.model.order) do
    local limit = group.running > 0 and limit_of(run, group) or math.huge
    for _, member in ipairs(limit < math.huge and group.members or {}) do
      local last, left = last_sign(run, member), time_left(run, member)
      local until_quiet = last and last + LOOK_SHARE * limit - engine.now() or math.huge
      quiet = quiet or until_quiet <= 0
      soonest = math.min(soonest, until_quiet > 0 and until_quiet or LOOK_SHARE * limit)
      soonest = left > 0 and math.min(soonest, left) or soonest
    end
  end
  return soonest, quiet
end

---Waits until one of the futures is ready, or for so many seconds. If that takes much longer, the
---coordinator has been suspended, and most likely the workers with it, so that time is not theirs.
---@param run coord.Run
---@param futures coord.Future[]
---@param seconds number
---@return boolean ready
local function pause(run, futures, seconds)
  local began = engine.now()
  local ready, took = future.gather(futures, 1, seconds), engine.now() - began
  for _, member in ipairs(took > seconds + SUSPENDED_AFTER and run:everyone() or {}) do
    local last = last_sign(run, member)
    excused_until[member] = last and math.max(last, excused_until[member] or last) + took
  end
  return ready
end

---Runs for as long as the run does.
---@param run coord.Run
function watchdog.watch(run)
  local due = math.huge
  while not run.model.outcome do
    local seconds = math.max(math.min(due, (next_look(run))), LEAST_PAUSE)
    if pause(run, { run:next_change("progress") }, seconds) then
      pause(run, {}, LEAST_PAUSE) -- many workers begin together
    end
    due = math.huge
    if select(2, next_look(run)) then
      local taken = survey.take(run)
      local hangs, next_due = find_hangs(run, taken)
      due = next_due
      if hangs[1] then
        end_hangs(run, hangs, taken)
      end
    end
  end
end

return watchdog
