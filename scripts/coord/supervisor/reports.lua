-- What a running worker tells the supervisor, and what the engine sees of its attachment.
local processes = require "coord.supervisor.processes"
local step = require "coord.supervisor.step"
local stops = require "coord.supervisor.stops"
local workers = require "coord.supervisor.workers"

---@type table<string, fun(model: coord.Model, member: coord.Member, value: any, flag: boolean?)>
local reports = {}

function reports.attached(_, member)
  member.attached, member.went, member.process.attached = true, nil, true
end

function reports.detached(model, member)
  member.attached, member.went = false, member.went or step.tick(model)
  if member.left then
    processes.left(model, member)
  end
end

function reports.ready(model, member)
  if member.group.spec.ready == "call" then
    workers.become_ready(model, member)
  end
end

---A managed worker has entered a state.
function reports.state(model, member, state)
  local spec = member.group.spec
  if member.state ~= state then
    workers.enter(model, member, state)
  end
  if spec.ready == "started" and (state == "running" or spec.manual) then
    workers.become_ready(model, member)
  end
end

function reports.stats(_, member, stats)
  member.stats = stats
end

function reports.heeds(model, member)
  member.heeded_at = model.now
end

function reports.stranded(_, member, _, is_stranded)
  member.stranded = is_stranded
end

function reports.meets(_, member)
  member.meets = true
end

function reports.unwritten(_, member, message)
  member.unsaved = { phrase = "has lost a write", fault = { message = message } }
end

function reports.withdrawn(_, member, object)
  member.withdrawn = object
end

function reports.abandoned(_, member, what)
  member.abandoned = what
end

function reports.result(_, member, result, is_bytes)
  member.result, member.gave_bytes = result, is_bytes
end

function reports.finished(model, member, state)
  member.finished, member.went = state or "completed", member.went or step.tick(model)
end

function reports.fault(model, member, fault)
  if not member.fault then
    stops.failing(model, member)
  end
  member.fault, member.went = fault, member.went or step.tick(model)
end

function reports.left(_, member)
  member.left = not member.exiting
end

function reports.exiting(_, member)
  member.exiting = true
end

return reports
