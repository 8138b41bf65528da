-- Stopping a worker: a notice, then `stopped` and SIGTERM, and after the grace SIGKILL.
local processes = require "coord.supervisor.processes"
local queries = require "coord.supervisor.model"
local step = require "coord.supervisor.step"
local workers = require "coord.supervisor.workers"

local stops = {}

local NOTICE, NOW, SIGKILL, SIGTERM = queries.NOTICE, queries.NOW, queries.SIGKILL, queries.SIGTERM

-- A worker that has reported an error has this many seconds to end by itself.
local END_WITHIN = 1

---@param model coord.Model
---@param member coord.Member
---@param phase "failing" | "notice" | "terminate" | "grace"
---@param seconds? number nil for as long as workers need to finish their steps
local function enter_phase(model, member, phase, seconds)
  member.stop = { phase = phase, deadline = seconds and model.now + seconds }
  local event = { type = "stop_timer", worker = member.name, launch = member.launch, phase = phase }
  step.emit(model, "timer", member, seconds, event)
end

---Stops a worker's process, if it has one. A later stop can only cut the notice short.
---@param model coord.Model
---@param member coord.Member
---@param notice? number seconds; nil for as long as workers need to finish their steps
function stops.stop_process(model, member, notice)
  local first = not member.stop_order
  if not member.launch then
    return
  end
  member.stop_order = member.stop_order or step.tick(model)
  if member.signals[SIGTERM] or (not first and notice ~= 0) then
    return
  end
  step.emit(model, "order", "stop", member.name, notice == 0 and NOW or NOTICE)
  if first then
    step.emit(model, "stopping", member, notice ~= 0)
  end
  -- With no notice, SIGTERM waits for a timer all the same. So all who are stopped together have
  -- been told before any of them can see another die.
  enter_phase(model, member, notice == 0 and "terminate" or "notice", notice)
end

---Stops a worker for good, whatever its state.
---@param model coord.Model
---@param member coord.Member
---@param notice? number
function stops.stop(model, member, notice)
  if member.restart and member.restart.phase == "deciding" then
    workers.tell_of_failure(model, member.ending)
  end
  member.restart, member.dismissed = nil, member.dismissed or not member.settled
  if member.launch then
    return stops.stop_process(model, member, notice)
  elseif member.state == "pending" then
    workers.end_unstarted(
      model,
      member,
      "interrupted",
      { phrase = "was stopped before it started" }
    )
  end
  workers.settle(model, member)
end

---A worker has reported an error. Its other threads must not keep its process alive.
---@param model coord.Model
---@param member coord.Member
function stops.failing(model, member)
  return not member.stop and enter_phase(model, member, "failing", END_WITHIN)
end

---@param model coord.Model
---@param member coord.Member
local function terminate(model, member)
  processes.kill(model, member, SIGTERM)
  enter_phase(model, member, "grace", model.grace)
end

---What follows the end of each phase.
---@type table<string, fun(model: coord.Model, member: coord.Member)>
local AFTER = { terminate = terminate }

function AFTER.failing(model, member)
  if not member.stop_order then
    local text = "%s has failed, and is stopped since it has not ended: %s"
    step.emit(model, "say", text:format(member.name, member.fault.message))
    step.emit(model, "order", "stop", member.name, NOW)
    terminate(model, member)
  end
end

function AFTER.notice(model, member)
  local process = assert(member.process)
  if not member.stop.deadline and queries.heeds(member) and not process.members[2] then
    process.terminated = true -- it learns of the stop from coord, and SIGTERM could cut its saving
  end
  step.emit(model, "order", "stop", member.name, NOW)
  terminate(model, member)
end

function AFTER.grace(model, member)
  local fate = member.group.spec.external and "cut off"
    or member.process.untold > 0 and "killed, with the others in its process"
    or "killed"
  local text = "%s did not end within its grace of %g s, and is %s"
  step.emit(model, "say", text:format(member.name, model.grace, fate))
  processes.kill(model, member, SIGKILL)
end

---@param model coord.Model
---@param member coord.Member
---@param phase string the one that the timer was set for
function stops.timer(model, member, phase)
  return member.stop.phase == phase and AFTER[phase](model, member)
end

---Kills every worker at once.
---@param model coord.Model
function stops.kill_all(model)
  model.killed = true
  step.emit(model, "changed", "run")
  for _, member in ipairs(queries.everyone(model)) do
    member.stop_order = member.stop_order or step.tick(model)
    processes.kill(model, member, SIGKILL)
  end
end

return stops
