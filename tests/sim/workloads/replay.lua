-- Watches the supervisor from inside the coordinator. After each step it checks the model's counts
-- and indexes. At the end it replays a copy of the events, which must give an equal model and as
-- many effects. So only `step` has written the model, and `step` depends on nothing else.
local queries = require "coord.supervisor.model"
local supervisor = require "coord.supervisor"
local tasks = require "coord.runtime.tasks"

local replay = {}

local new, step = supervisor.new, supervisor.step
local settings, events, effects = nil, {}, 0

local function plain_copy(value, depth)
  assert(depth < 12, "an event refers to the model")
  assert(type(value) ~= "function" and type(value) ~= "thread", "an event is not plain data")
  if type(value) ~= "table" then
    return value
  end
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = plain_copy(item, depth + 1)
  end
  return copy
end

local function compare(live, rebuilt, path, seen)
  if type(live) ~= "table" or type(rebuilt) ~= "table" then
    return assert(live == rebuilt, path .. " differs after the replay")
  elseif seen[live] ~= rebuilt then
    seen[live] = rebuilt
    for key, item in pairs(live) do
      compare(item, rebuilt[key], ("%s.%s"):format(path:sub(-200), key), seen)
    end
    for key in pairs(rebuilt) do
      assert(live[key] ~= nil, ("%s.%s is only in the replay"):format(path, key))
    end
  end
end

local function check_group(model, group, reserved)
  local unsettled, pending, running = 0, 0, 0
  local placed_by_others = group.spec.external or group.spec.actor
  for _, member in ipairs(group.members) do
    local is_pending, restart = member.state == "pending", member.restart
    unsettled = unsettled + (member.settled and 0 or 1)
    pending, running = pending + (is_pending and 1 or 0), running + (member.launch and 1 or 0)
    assert(not restart or model.restarts[restart.id] == restart, "a dropped restart holds a worker")
    assert(member.settled == not (is_pending or member.launch or restart), "a worker is forgotten")
    if is_pending and not restart and not model.outcome and not placed_by_others then
      assert(member.queued and group.scheduling, "a pending worker is not being scheduled")
    end
    local holder = member.reservation and member or member.kept
    if holder then
      reserved[holder.host] = (reserved[holder.host] or 0) + 1
    end
  end
  local right = group.unsettled == unsettled
    and group.pending == pending
    and group.running == running
  assert(right, "a group's counts are wrong")
  return unsettled
end

local function check(model)
  local unsettled, reserved = 0, {}
  for _, group in ipairs(model.order) do
    unsettled = unsettled + check_group(model, group, reserved)
  end
  assert(model.unsettled.all == unsettled)
  for _, launch in pairs(model.launches) do
    for _, placed in ipairs(launch.placed) do
      reserved[placed.host] = (reserved[placed.host] or 0) + (placed.standby and 0 or 1)
    end
  end
  for _, process in pairs(model.processes) do
    assert(process.living == #queries.living(process) and process.living > 0)
    reserved[process.host] = (reserved[process.host] or 0) + (process.spare and 1 or 0)
  end
  for _, host in ipairs(model.hosts) do
    assert(
      #host.running == (reserved[host] or 0) and host.free_cpus > -1e-6,
      "a host's room is wrong"
    )
  end
end

function supervisor.new(given)
  settings = plain_copy(given, 0)
  return new(given)
end

local function watched_step(model, event)
  table.insert(events, plain_copy(event, 0))
  local made = step(model, event)
  effects = effects + #made
  check(model)
  if event.type == "keep_hosts" and not event.hosts[1] then -- the last event of a run
    local rebuilt = new(settings)
    for _, each in ipairs(events) do
      effects = effects - #step(rebuilt, each)
    end
    compare(model, rebuilt, "model", {})
    assert(effects == 0, "the replay has other effects")
    if replay.verbose then
      print(("replayed %d events"):format(#events))
    end
  end
  return made
end

-- coord lets its own tasks run in the middle of a script's code, which this is. They must not take
-- a step in the middle of this one.
function supervisor.step(model, event)
  local task = tasks.current()
  local system = task.system
  task.system = true
  local made = watched_step(model, event)
  task.system = system
  return made
end

return replay
