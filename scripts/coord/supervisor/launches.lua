-- Launching the workers of one process, or of a whole torch world: all of them or none.
--
-- A launch is `placing` while the placement policy is asked for each process, and `preparing` while
-- ports are taken and commands are made. Both may take time, in which a worker may be stopped or a
-- host lost. So the launch itself holds what it reserves, until its workers start.
local agenda = require "coord.supervisor.agenda"
local processes = require "coord.supervisor.processes"
local step = require "coord.supervisor.step"
local tables = require "coord.runtime.tables"

local launches = {}

---What is reserved for one worker of a launch.
---@class coord.Placed
---@field host coord.Host
---@field local_rank integer
---@field reservation? coord.Reservation
---@field gpus string[]
---@field ports table<string, integer>

---@class coord.PendingLaunch
---@field id integer
---@field phase "placing" | "preparing"
---@field group coord.Group the one from whose queue it came
---@field members coord.Member[]
---@field attempts integer[] theirs when it began
---@field size integer how many of them share each process
---@field placed coord.Placed[] for as many of them as have a host
---@field began number
---@field changes integer the agenda's count when it began

---@alias coord.LaunchResult
---| "started"
---| "full" # no host has room
---| "declined" # the placement policy keeps the workers pending
---| "overtaken" # something changed while it waited

---@param model coord.Model
---@param group coord.Group
---@param members coord.Member[]
function launches.begin(model, group, members)
  assert(not group.launch, "a group has one launch at a time")
  local launch = {
    id = step.tick(model),
    phase = "placing",
    group = group,
    members = members,
    attempts = tables.pluck(members, "attempt"),
    size = group.spec.torch and 1 or #members,
    placed = {},
    began = model.now,
    changes = model.agenda.changes,
  }
  model.launches[launch.id], group.launch = launch, launch
  step.emit(model, "ask_placement", launch)
end

---@param model coord.Model
---@param launch coord.PendingLaunch
---@param i integer
---@param host coord.Host
---@return boolean
local function is_wanted(model, launch, i, host)
  local member = launch.members[i]
  return member.state == "pending"
    and member.attempt == launch.attempts[i]
    and not (member.restart or model.outcome or host.lost)
end

---@param model coord.Model
---@param launch coord.PendingLaunch
---@param result coord.LaunchResult
---@return coord.LaunchResult
local function finish(model, launch, result)
  model.launches[launch.id], launch.group.launch = nil, nil
  for i, placed in ipairs(result ~= "started" and launch.placed or {}) do
    processes.release(model, launch.members[i].group, placed)
  end
  if result == "overtaken" then -- others may have found no room because of its reservations
    agenda.changed(model)
  end
  return result
end

---@param model coord.Model
---@param member coord.Member
---@param host coord.Host
---@return coord.Placed
local function reserve(model, member, host)
  local taken = host.local_ranks[member.group.name] or {}
  local local_rank = member.local_rank or 0 -- a replacement keeps its number if it can
  if taken[local_rank] then
    local_rank = taken[0] and #taken + 1 or 0
  end
  host.local_ranks[member.group.name], taken[local_rank] = taken, true
  local reservation, gpus = host:reserve(member.group.spec), {}
  step.note_room(model, host)
  for i, slot in ipairs(reservation.slots) do
    gpus[i] = host.gpus[slot]
  end
  return {
    host = host,
    local_rank = local_rank,
    reservation = reservation,
    gpus = gpus,
    ports = {},
  }
end

---Takes the placement policy's answer for the next process.
---@param model coord.Model
---@param launch coord.PendingLaunch
---@param answer { host: integer?, full: boolean? }
---@return coord.LaunchResult? result nil if the launch goes on
function launches.placed(model, launch, answer)
  local first, host = #launch.placed + 1, model.numbered[answer.host]
  local needs = launch.members[first].group.spec
  if not answer.host then
    return finish(model, launch, answer.full and "full" or "declined")
  elseif
    not (host and host:has_room(needs, launch.size) and is_wanted(model, launch, first, host))
  then
    return finish(model, launch, "overtaken")
  end
  for i = first, first + launch.size - 1 do
    launch.placed[i] = reserve(model, launch.members[i], host)
  end
  launch.phase = #launch.placed < #launch.members and "placing" or "preparing"
  step.emit(model, launch.phase == "placing" and "ask_placement" or "prepare", launch)
end

---Starts the launch's processes, if all its workers are still wanted.
---@param model coord.Model
---@param launch coord.PendingLaunch
---@param answer { ports: table<integer, table<string, integer>>, failed: boolean? }
---@return coord.LaunchResult
function launches.prepared(model, launch, answer)
  local wanted, size = not answer.failed, launch.size
  for i, placed in ipairs(launch.placed) do
    placed.ports = answer.ports[i] or placed.ports
    wanted = wanted and is_wanted(model, launch, i, placed.host)
  end
  if not wanted then
    return finish(model, launch, "overtaken")
  end
  for i, member in ipairs(launch.members) do
    tables.copy(launch.placed[i], member)
  end
  for i = 1, #launch.members // size do
    local members = table.move(launch.members, (i - 1) * size + 1, i * size, 1, {})
    local process = processes.add(model, members)
    process.host.launches[process.launch] = process
    step.emit(model, "start", process, launch, i)
  end
  return finish(model, launch, "started")
end

return launches
