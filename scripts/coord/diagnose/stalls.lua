-- The stall detector. Nothing is looked at until a worker says that it has waited a while; then
-- certain deadlocks are raised, and waits that pass `stall_after` are reported, once.
local breakpoints = require "coord.diagnose.breakpoints"
local chains = require "coord.diagnose.chains"
local console = require "coord.rundir.console"
local deadlock = require "coord.diagnose.deadlock"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local explanation = require "coord.diagnose.explanation"
local future = require "coord.runtime.future"
local names = require "coord.runtime.names"
local ops = require "coord.runtime.ops"
local progress = require "coord.diagnose.progress"
local standstill = require "coord.diagnose.standstill"
local survey = require "coord.diagnose.survey"
local tables = require "coord.runtime.tables"

local stalls = {}

local LEAST_PAUSE, LONGEST_RECHECK = 0.1, 30
-- The pause after a survey is this many times the CPU time it took.
local PAUSE_FACTOR = 20
-- When thousands of workers wait, the run is usually still starting, and a survey would slow it. So
-- a survey is put off by DELAY_EACH for each of them, and further until no worker has attached or
-- gone for CALM_SHARE of that time.
local DELAY_EACH, CALM_SHARE = 0.0005, 0.1
-- A start is shown once a worker has taken this long.
local SLOW = 0.5
-- The error for a long cycle spells out this many of its waits.
local WAITS_NAMED = 4

---@param waits coord.Wait[] one worker's
---@param awaited string
---@return coord.Wait
local function wait_for(waits, awaited)
  for _, wait in ipairs(waits) do
    if tables.find(wait.missing, awaited) then
      return wait
    end
  end
  return waits[1]
end

---@param stuck coord.Stuck
---@param cycle string[]
---@return string
local function explain(stuck, cycle)
  local parts = {}
  for i, name in ipairs(cycle) do
    local awaited = cycle[i % #cycle + 1]
    local wait = wait_for(stuck[name], awaited)
    local part = ("%s waits on %s for %s%s"):format(
      name,
      awaited,
      wait.what,
      wait.place and (" (%s)"):format(wait.place) or ""
    )
    parts[#parts + 1] = i <= WAITS_NAMED and part or nil
  end
  parts[#parts + 1] = #cycle > #parts and ("and %d more"):format(#cycle - #parts) or nil
  return table.concat(parts, "; ")
end

---@param run coord.Run
---@param first coord.Survey
local function raise_deadlocks(run, first)
  local stuck, orders = deadlock.certain(run, first), {}
  local cycle_of, messages = deadlock.assign(stuck), {}
  for name, waits in pairs(stuck) do
    local cycle = cycle_of[name]
    messages[cycle] = messages[cycle] or explain(stuck, cycle)
    orders[name] = { tags = tables.pluck(waits, "tag"), cycle = cycle, message = messages[cycle] }
  end
  if not next(orders) then
    return
  end
  run:record("deadlock", { workers = errors.names(orders) })
  for _, withdraw in ipairs { false, true } do
    for _, order in pairs(orders) do
      order.withdraw = withdraw
    end
    ops.rpc.call_all(errors.names(orders), "coord.deadlock", nil, { each = orders, timeout = 5 })
  end
end

---A wait counts only for as long as those that hold it up have shown no progress.
---@param run coord.Run
---@param taken coord.Survey
---@return fun(wait: coord.Wait): number seconds until it is a stall
local function stall_clock(run, taken)
  local ends_of, quiet_of = chains.ends_of(taken.waits), {}
  local function quiet_for(wait)
    local ends, combine = ends_of(wait), wait.needs == "all" and math.max or math.min
    for _, name in ipairs(quiet_of[ends] and {} or ends) do
      local member = run.model.members[name]
      local last = member and progress.last(member) or -math.huge
      local quiet = engine.now() - math.max(last, member and breakpoints.last(member) or last)
      quiet_of[ends] = combine(quiet_of[ends] or quiet, quiet)
    end
    local waiter = run.model.members[wait.worker]
    local debugged = waiter and engine.now() - (breakpoints.last(waiter) or -math.huge)
    return math.min(quiet_of[ends] or wait.complete_for or math.huge, debugged or math.huge)
  end
  return function(wait)
    return wait.open_ended and math.huge
      or standstill.includes(wait) and run.plan.stall_after < math.huge and 0
      or math.max(run.plan.stall_after, wait.usual or 0) - math.min(wait.seconds, quiet_for(wait))
  end
end

---Reports if a wait has passed `stall_after`. A worker that joins a wait which has been
---reported, such as a late arrival at a barrier, is not reported again.
---@param run coord.Run
---@param taken coord.Survey
---@param reported table<string, "coord" | "torch"> by the waits' keys
---@return table<string, "coord" | "torch"> reported
---@return number due seconds until the next will have
local function report_stalls(run, taken, reported)
  local still, known, due, time_left = {}, {}, math.huge, stall_clock(run, taken)
  for _, wait in ipairs(taken.waits) do
    known[wait.what] = known[wait.what] or reported[wait.key]
  end
  for _, wait in ipairs(taken.waits) do
    still[wait.key] = known[wait.what]
    due = known[wait.what] and due or math.min(due, time_left(wait))
  end
  for key, kind in pairs(reported) do -- it may last, where this survey could not see it
    local name = key:match("^%S+")
    local silent = kind == "coord" and taken.doing[name] and not taken.answers[name]
    still[key] = still[key] or (silent or kind == "torch" and not taken.whole) and kind or nil
  end
  if due > 0 then
    return still, due
  end
  local whole = survey.take(run)
  time_left, due = stall_clock(run, whole), math.huge
  for _, wait in ipairs(whole.waits) do
    due = still[wait.key] and due or math.min(due, time_left(wait))
  end
  if due > 0 or run.model.outcome then
    return still, run.model.outcome and math.huge or math.max(due, LEAST_PAUSE)
  end
  for _, wait in ipairs(whole.waits) do -- one that is excused for now may yet become a stall
    local covered = wait.seconds < run.plan.stall_after or time_left(wait) <= 0
    still[wait.key] = covered and (wait.in_torch and "torch" or "coord") or still[wait.key]
  end
  local report = explanation.make(run, whole)
  console.say("the run may be stuck:\n  %s", report.text:gsub("\n", "\n  "))
  run:record("stall", {
    waits = report.waits,
    others = report.others,
    cycles = report.cycles,
    outages = report.outages,
    standstill = report.standstill,
  })
  run:announce("stall", report)
  return still, math.huge
end

---On a terminal, says how far the start of workers, or a call of main's, has come.
---@param run coord.Run
---@param taken coord.Survey
---@return boolean going_on
local function show_progress(run, taken)
  if not console.is_terminal() then
    return false
  end
  local text, total, unready, slow = nil, 0, 0, false
  for _, member in ipairs(run:everyone()) do
    total = total + 1
    if member.state == "pending" or member.state == "starting" then
      unready, slow = unready + 1, slow or engine.now() - member.since >= SLOW
    end
  end
  for _, wait in ipairs(taken.waits) do
    if wait.worker == "main" and (wait.verb == "call" or wait.verb == "call_all") then
      text = ("waiting for %s from %s"):format(wait.what, names.brief(wait.missing))
    end
  end
  text = slow and ("starting: %d of %d workers are ready"):format(total - unready, total) or text
  console.progress(not run.model.outcome and text or nil)
  return text ~= nil or unready > 0
end

---The workers to ask again: those that wait, and those that did not answer. A worker that was not
---asked reports by itself any long wait that the hub does not hold.
---@param run coord.Run
---@param taken coord.Survey
---@param asked table<string, true>
---@return table<string, coord.Urge>
local function still_waiting(run, taken, asked)
  local waiting = {}
  for name in pairs(asked) do
    waiting[name] = not taken.answers[name] and (run.model.members[name] or {}).attached or nil
  end
  for _, wait in ipairs(taken.waits) do
    waiting[wait.worker] = asked[wait.worker] or "if_held"
  end
  return waiting
end

---Waits before a survey, for longer the more workers have newly said that they wait.
---@param run coord.Run
local function let_settle(run)
  local waited, wanted = 0, LEAST_PAUSE
  while waited < wanted do
    ops.worker.sleep(wanted - waited)
    local delay = tables.count(run.held_up) * DELAY_EACH
    local unrest = run.stirred + CALM_SHARE * delay - engine.now()
    if delay > LEAST_PAUSE and unrest > 0 then
      delay = math.max(delay, wanted + math.max(unrest, LEAST_PAUSE))
    end
    waited, wanted = wanted, math.min(delay, run.plan.stall_after / 2)
  end
end

---Leaves out those that are to be asked only if the hub still holds a wait of theirs.
---@param waiting table<string, coord.Urge>
---@return table<string, true>
local function worth_asking(waiting)
  local asked, doubtful = {}, false
  for name, urge in pairs(waiting) do
    asked[name], doubtful = urge == true or nil, doubtful or urge ~= true
  end
  for _, held in ipairs(doubtful and ops.control.waits() or {}) do
    asked[held.worker] = waiting[held.worker] and true
  end
  return asked
end

---Runs for as long as the run does.
---@param run coord.Run
function stalls.watch(run)
  local reported, waiting, due, recheck = {}, {}, math.huge, 1
  while true do
    if not next(run.held_up) then
      future.gather({ run:next_change("held_up") }, 1, due)
    end
    let_settle(run)
    for name, urge in pairs(run.held_up) do
      waiting[name], recheck = waiting[name] == true or urge, 1
    end
    run.held_up = {}
    local began, asked = os.clock(), worth_asking(waiting)
    local rank_due = run.plan.stall_after - (progress.longest_quiet() or -math.huge)
    local taken = survey.take(run, rank_due > 0 and errors.names(asked) or nil)
    waiting = still_waiting(run, taken, asked)
    raise_deadlocks(run, taken)
    standstill.note(run, taken)
    reported, due = report_stalls(run, taken, reported)
    due = math.min(due, rank_due > 0 and rank_due or run.plan.stall_after)
    if deadlock.cycles(taken, {})[1] then -- a task that ends can make it certain, unannounced
      due, recheck = math.min(due, recheck), math.min(2 * recheck, LONGEST_RECHECK)
    end
    due = show_progress(run, taken) and math.min(due, 0.4) or due
    ops.worker.sleep(math.min(PAUSE_FACTOR * (os.clock() - began), due, 2))
  end
end

return stalls
