-- Watching over waits. Nothing is looked at until a worker says that it has waited a while; then
-- certain deadlocks are raised, and waits that pass `stall_after` are reported, once.
local console = require "coord.run.console"
local deadlock = require "coord.run.deadlock"
local engine = require "coord.engine"
local errors = require "coord.errors"
local future = require "coord.future"
local ops = require "coord.ops"
local survey = require "coord.run.survey"

local stalls = {}

-- A deadlock is raised if a second survey, this much later, finds that nothing has moved.
local CONFIRM_AFTER = 0.25
local LEAST_PAUSE, LONGEST_RECHECK = 0.1, 30
-- The pause after a survey is this many times the CPU time it took.
local THRIFT = 20

---Who waits for whom, as `coord why` shows it.
---@param run coord.State
---@param taken coord.Survey
---@return { waits: table[], cycles: coord.Cycle[], text: string }
function stalls.report(run, taken)
  local report = {
    waits = survey.grouped(run, taken),
    cycles = setmetatable(deadlock.cycles(taken), engine.list_meta),
  }
  report.text = survey.text(report)
  return report
end

---@param stuck coord.Stuck
---@param cycle string[]
---@return string
local function explain(stuck, cycle)
  local parts = {}
  for i, name in ipairs(cycle) do
    local wait = stuck[name][1]
    local part = ("%s waits for %s in %s%s"):format(
      name,
      cycle[i % #cycle + 1],
      wait.what,
      wait.place and (" (%s)"):format(wait.place) or ""
    )
    parts[#parts + 1] = i <= 8 and part or i == 9 and ("and %d more"):format(#cycle - 8) or nil
  end
  return table.concat(parts, "; ")
end

---@param run coord.State
---@param first coord.Survey
local function raise_deadlocks(run, first)
  local suspects = errors.names(deadlock.certain(first))
  if not suspects[1] then
    return
  end
  ops.worker.sleep(CONFIRM_AFTER)
  local second = survey.take(run, suspects)
  for name, answer in pairs(second.answers) do
    answer.certain = answer.certain
      and not answer.heard
      and answer.completed == first.answers[name].completed
  end
  local stuck, orders = deadlock.certain(second), {}
  local cycle_of, messages = deadlock.assign(stuck), {}
  for name, waits in pairs(stuck) do
    local cycle = cycle_of[name]
    messages[cycle] = messages[cycle] or explain(stuck, cycle)
    orders[name] = { tags = {}, cycle = cycle, message = messages[cycle] }
    for i, wait in ipairs(waits) do
      orders[name].tags[i] = wait.tag
    end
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

---Reports if a wait has passed `stall_after` for the first time.
---@param run coord.State
---@param taken coord.Survey
---@param reported table<string, true> by the waits' keys
---@return table<string, true> reported
---@return number due seconds until the next will have
local function report_stalls(run, taken, reported)
  local still, due = {}, math.huge
  for _, wait in ipairs(taken.waits) do
    still[wait.key] = reported[wait.key]
    due = reported[wait.key] and due or math.min(due, run.plan.stall_after - wait.seconds)
  end
  if due > 0 then
    return still, due
  end
  local whole = survey.take(run)
  for _, wait in ipairs(whole.waits) do
    still[wait.key] = true
  end
  if whole.waits[1] and not run.outcome then
    local report = stalls.report(run, whole)
    console.say("stalled: %s", report.text)
    run:record("stall", { waits = report.waits, cycles = report.cycles })
    run:announce("stall", report)
  end
  return still, math.huge
end

---On a terminal, says how far the start of workers, or a `call_all` of main's, has come.
---@param run coord.State
---@param taken coord.Survey
---@return boolean shown
local function show_progress(run, taken)
  local text, total, unready = nil, 0, 0
  for _, member in ipairs(console.is_terminal() and run:everyone() or {}) do
    total, unready =
      total + 1, unready + ((member.state == "pending" or member.state == "starting") and 1 or 0)
  end
  for _, wait in ipairs(taken.waits) do
    if wait.worker == "main" and wait.what:find("^the answer") then
      text = ("waiting for %s: %d to go"):format(wait.what, #wait.missing)
    end
  end
  text = unready > 0 and ("starting: %d of %d workers are ready"):format(total - unready, total)
    or text
  console.progress(text)
  return text ~= nil and console.is_terminal()
end

---Runs for as long as the run does.
---@param run coord.State
function stalls.watch(run)
  local reported, waiting, due, recheck = {}, {}, math.huge, 1
  while true do
    if not next(run.held_up) then
      future.gather({ run:next_notice("held_up") }, 1, due)
    end
    ops.worker.sleep(LEAST_PAUSE)
    for name in pairs(run.held_up) do
      waiting[name], recheck = true, 1
    end
    run.held_up = {}
    local began = os.clock()
    local taken = survey.take(run, errors.names(waiting))
    waiting = {}
    for _, wait in ipairs(taken.waits) do
      waiting[wait.worker] = true
    end
    raise_deadlocks(run, taken)
    reported, due = report_stalls(run, taken, reported)
    if deadlock.cycles(taken)[1] then -- a task that ends can make it certain, and nobody says so
      due, recheck = math.min(due, recheck), math.min(2 * recheck, LONGEST_RECHECK)
    end
    due = show_progress(run, taken) and math.min(due, 0.4) or due
    ops.worker.sleep(math.min(THRIFT * (os.clock() - began), due, 2))
  end
end

return stalls
