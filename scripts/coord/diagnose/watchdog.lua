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

-- A worker that shows no progress, and is not hung yet, is looked at again after this share of
-- `hung_after`; a wait that begins meanwhile is seen before it has lasted that long.
local RECHECK_SHARE, LEAST_PAUSE = 0.5, 0.1

---When each worker was last seen to be excused: paused, or at a breakpoint.
---@type table<coord.Member, number>
local excused_at = setmetatable({}, { __mode = "k" })

---@param run coord.Run
---@param member coord.Member
---@return number seconds until it has gone `hung_after` without progress
local function time_left(run, member)
  local limit = member.launch and run.definitions[member.group].spec.hung_after
  local last = limit and not member.stop_order and not member.verdict and progress.last(member)
  if not last then
    return math.huge
  end
  return math.max(last, excused_at[member] or last) + limit - engine.now()
end

---A worker that is held up on purpose holds up its whole group.
---@param run coord.Run
local function note_excuses(run)
  local held = {}
  for _, member in ipairs(run:everyone()) do
    local at_rest = member.state == "paused" or member.state == "ready"
    held[member.group] = held[member.group] or at_rest or breakpoints.at(member)
  end
  for _, member in ipairs(run:everyone()) do
    excused_at[member] = held[member.group] and engine.now() or excused_at[member]
  end
end

---@class coord.Hang
---@field member coord.Member
---@field phrase string

---@param run coord.Run
---@param taken coord.Survey
---@return coord.Hang[] hangs of workers that keep others waiting
---@return table<coord.Group, true> waiting the groups with a worker that waits for one that runs
---@return number due seconds until the next may have
local function find_culprits(run, taken)
  local ends_of, hangs, found, waiting, due = chains.ends_of(taken.waits), {}, {}, {}, math.huge
  for _, wait in ipairs(taken.waits) do
    local waiter = run.model.members[wait.worker]
    for _, name in ipairs(not wait.open_ended and ends_of(wait) or {}) do
      local member = run.model.members[name]
      if waiter and not (member and member.settled) then
        waiting[waiter.group] = true
      end
      if member and not found[member] and time_left(run, member) <= 0 then
        local left = run.definitions[member.group].spec.hung_after - wait.seconds
        local phrase = ("hung: %s waited %s for %s"):format(
          wait.worker,
          names.duration(wait.seconds),
          wait.what
        )
        found[member], due = left <= 0, left > 0 and math.min(due, left) or due
        hangs[#hangs + 1] = left <= 0 and { member = member, phrase = phrase } or nil
      end
    end
  end
  return hangs, waiting, due
end

---A group that only waits for input is not hung while another shows progress.
---@param run coord.Run
---@param group coord.Group
---@param taken coord.Survey
---@return boolean
local function is_starved(run, group, taken)
  local since = engine.now() - run.definitions[group].spec.hung_after
  local waits, others_go_on = tables.set(tables.pluck(taken.waits, "worker")), false
  for _, member in ipairs(run:everyone()) do
    if member.group ~= group then
      others_go_on = others_go_on or (progress.last(member) or since) > since
    elseif member.launch and not waits[member.name] then
      return false
    end
  end
  return others_go_on
end

---Where none is more to blame than the rest, the first that is not waiting stands for them all.
---@param run coord.Run
---@param group coord.Group
---@param taken coord.Survey
---@return coord.Hang?
local function find_idle(run, group, taken)
  local waits, first, count = tables.set(tables.pluck(taken.waits, "worker")), nil, 0
  for _, member in ipairs(group.members) do
    if not member.settled and time_left(run, member) > 0 then
      return nil
    elseif not member.settled then
      first, count =
        (not first or waits[first.name] and not waits[member.name]) and member or first, count + 1
    end
  end
  if first and not is_starved(run, group, taken) then
    local seconds = names.duration(run.definitions[group].spec.hung_after)
    local phrase = count == 1 and "hung: it has shown no progress for " .. seconds
      or ("hung with its whole group: none of %d workers has shown progress for %s"):format(
        count,
        seconds
      )
    return { member = first, phrase = phrase }
  end
end

---@param run coord.Run
---@param taken coord.Survey
---@return coord.Hang[]
---@return number due
local function find_hangs(run, taken)
  note_excuses(run)
  local hangs, waiting, due = find_culprits(run, taken)
  for _, hang in ipairs(hangs) do
    waiting[hang.member.group] = true
  end
  for _, group in ipairs(run.model.order) do
    hangs[#hangs + 1] = not waiting[group] and find_idle(run, group, taken) or nil
  end
  return hangs, due
end

---@param run coord.Run
---@param hangs coord.Hang[]
---@param taken coord.Survey
local function end_hangs(run, hangs, taken)
  local events = {}
  for i, hang in ipairs(hangs) do
    local member = hang.member
    events[i] = { type = "hung", worker = member.name, launch = member.launch }
    events[i].phrase = ("%s; it was %s"):format(hang.phrase, taken.doing[member.name])
  end
  local all = stacks.take(run, run:everyone())
  stacks.keep(run, all, names.brief(tables.pluck(events, "worker")) .. " hung")
  for i, event in ipairs(events) do
    event.stack = stacks.of_one(all, event.worker)
    if time_left(run, hangs[i].member) <= 0 and not run.model.outcome then
      run:dispatch(event)
    end
  end
end

---@param run coord.Run
---@return number seconds until a worker has gone `hung_after` without progress
---@return number recheck for those that have
local function next_due(run)
  local soonest, recheck = math.huge, math.huge
  for _, group in ipairs(run.model.order) do
    local limit = group.running > 0 and run.definitions[group].spec.hung_after
    for _, member in ipairs(limit and group.members or {}) do
      local left = time_left(run, member)
      soonest = left > 0 and math.min(soonest, left) or soonest
      recheck = left <= 0 and math.min(recheck, RECHECK_SHARE * limit) or recheck
    end
  end
  return soonest, recheck
end

---Runs for as long as the run does.
---@param run coord.Run
function watchdog.watch(run)
  while not run.model.outcome do
    local started, due = run:next_change("progress"), math.huge
    if select(2, next_due(run)) < math.huge then
      local taken = survey.take(run)
      local hangs, soonest = find_hangs(run, taken)
      due = soonest
      if hangs[1] then
        end_hangs(run, hangs, taken)
      end
    end
    due = math.min(due, next_due(run))
    future.gather({ started }, 1, math.max(due, LEAST_PAUSE))
  end
end

return watchdog
