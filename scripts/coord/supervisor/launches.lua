-- Launching the workers of one process, or of a whole gang: all of them or none.
--
-- A launch is `placing` while the policy is asked, and reserves nothing until it has a host for
-- every process. It is then `preparing` while ports are taken and commands are made. Both may take
-- time, in which a worker may be stopped or a host lost. So the launch itself holds what it
-- reserves, until its workers start.
local agenda = require "coord.supervisor.agenda"
local processes = require "coord.supervisor.processes"
local spares = require "coord.supervisor.spares"
local step = require "coord.supervisor.step"
local tables = require "coord.runtime.tables"

local launches = {}

---What is reserved for one worker of a launch.
---@class coord.Placed
---@field host coord.Host
---@field local_rank? integer a spare has none
---@field reservation? coord.Reservation
---@field gpus string[]
---@field ports table<string, integer>
---@field standby? coord.Spare the one whose process and reservation it is to have

---@class coord.PendingLaunch
---@field id integer
---@field phase "placing" | "preparing"
---@field group coord.Group the one from whose queue it came
---@field blocks coord.Member[][] the workers of each process
---@field members coord.Member[] all of those
---@field attempts integer[] theirs when it began
---@field placed coord.Placed[] for each of them, once it is preparing
---@field outgrown? boolean its torch world has gained ranks, which it lacks
---@field began number
---@field freed integer the model's count when it began

---@alias coord.LaunchResult
---| "started"
---| "full" # no host has room
---| "declined" # the policy keeps the workers pending
---| "overtaken" # something changed while it waited

---The ranks of a torch world all have one attempt number, also those that it has just gained.
---@param members coord.Member[]
local function align_attempts(members)
  local highest = 0
  for _, member in ipairs(members) do
    highest = math.max(highest, member.attempt)
  end
  for _, member in ipairs(members) do
    member.attempt = highest
  end
end

---@param model coord.Model
---@param group coord.Group
---@param blocks coord.Member[][]
function launches.begin(model, group, blocks)
  assert(not group.launch, "a group has one launch at a time")
  local members = {}
  for _, block in ipairs(blocks) do
    tables.append(members, block)
  end
  if group.spec.torch then
    align_attempts(members)
  end
  local launch = {
    id = step.tick(model),
    phase = "placing",
    group = group,
    blocks = blocks,
    members = members,
    attempts = tables.pluck(members, "attempt"),
    placed = {},
    began = model.now,
    freed = model.freed,
  }
  model.launches[launch.id], group.launch = launch, launch
  step.emit(model, "ask_placement", launch)
end

---@param model coord.Model
---@param launch coord.PendingLaunch
---@param i integer
---@return boolean
local function is_wanted(model, launch, i)
  local member = launch.members[i]
  if member.spare then
    return spares.is_short(model, member.group)
  end
  return member.state == "pending"
    and member.attempt == launch.attempts[i]
    and not (member.restart or model.outcome or launch.outgrown)
end

---@param model coord.Model
---@param launch coord.PendingLaunch
---@param result coord.LaunchResult
---@return coord.LaunchResult
local function finish(model, launch, result)
  model.launches[launch.id], launch.group.launch = nil, nil
  for i, placed in ipairs(result ~= "started" and launch.placed or {}) do
    step.release(model, placed.host, processes.vacate(model, launch.members[i].group, placed))
  end
  if result == "overtaken" then -- others may have found no room because of its reservations
    agenda.changed(model)
  end
  return result
end

---@param member coord.Member
---@param host coord.Host
---@return integer
local function take_local_rank(member, host)
  local taken = host.local_ranks[member.group.name] or {}
  local local_rank = member.local_rank or 0 -- a replacement keeps its number if it can
  if taken[local_rank] then
    local_rank = taken[0] and #taken + 1 or 0
  end
  host.local_ranks[member.group.name], taken[local_rank] = taken, true
  return local_rank
end

---@param model coord.Model
---@param member coord.Member
---@param host coord.Host
---@param standby? coord.Spare
---@return coord.Placed
local function reserve(model, member, host, standby)
  local placed = { host = host, gpus = standby and standby.gpus or {}, ports = {} }
  placed.local_rank = not member.spare and take_local_rank(member, host) or nil
  placed.standby = standby
  if not standby then
    placed.reservation = host:reserve(member.group.spec, member.name)
    step.note_room(model, host)
    for i, slot in ipairs(placed.reservation.slots) do
      placed.gpus[i] = host.gpus[slot]
    end
  end
  return placed
end

---Takes the policy's answer. It counts only if no other answer was taken since it was asked.
---@param model coord.Model
---@param launch coord.PendingLaunch
---@param answer { hosts: integer[]?, result: coord.LaunchResult?, seen: integer }
---@return coord.LaunchResult? result nil if the launch goes on
function launches.placed(model, launch, answer)
  local group, taken = launch.group, {}
  if not answer.hosts then
    return finish(model, launch, answer.result)
  elseif
    answer.seen ~= model.answers
    or (launch.freed ~= model.freed and agenda.top_priority(model) > group.spec.priority)
  then
    return finish(model, launch, "overtaken")
  end
  for i, block in ipairs(launch.blocks) do
    local host, first = model.numbered[answer.hosts[i]], block[1]
    local standby = host and not first.spare and spares.on(first.group, host, taken) or nil
    local fits = standby or host and host:has_room(first.group.spec, #block)
    if not (fits and is_wanted(model, launch, #launch.placed + 1)) then
      return finish(model, launch, "overtaken")
    end
    taken[standby or false] = true
    for _, member in ipairs(block) do
      table.insert(launch.placed, reserve(model, member, host, standby))
    end
  end
  model.answers, launch.phase = model.answers + 1, "preparing"
  step.emit(model, "prepare", launch)
end

---@param model coord.Model
---@param launch coord.PendingLaunch
---@param index integer of the process
---@param warm? { launch: integer, pid: integer } the waiting interpreter that it is to be
local function start(model, launch, index, warm)
  local block = launch.blocks[index]
  local first, standby = block[1], block[1].standby
  local running = standby and spares.promote(model, standby, first)
    or warm and { launch = warm.launch, host = first.host, by_rank = {} }
  local process = first.spare and spares.add(model, first --[[@as coord.Spare]])
    or processes.add(model, block, running)
  process.host.launches[process.launch] = process
  step.emit(model, "start", process, launch, index, running ~= nil)
  local pid = (standby or warm or {}).pid
  if pid then
    processes.started(model, process, pid)
  end
end

---Starts the launch's processes, if all its workers are still wanted.
---@param model coord.Model
---@param launch coord.PendingLaunch
---@param answer { ports: table<integer, table<string, integer>>, failed: boolean?, warm: table? }
---@return coord.LaunchResult
function launches.prepared(model, launch, answer)
  local wanted = not answer.failed
  for i, placed in ipairs(launch.placed) do
    local gone = placed.host.lost or placed.host.drained or (placed.standby or {}).ended
    placed.ports = answer.ports[i] or placed.ports
    wanted = wanted and not gone and is_wanted(model, launch, i)
  end
  if not wanted then
    return finish(model, launch, "overtaken")
  end
  for i, member in ipairs(launch.members) do
    tables.copy(launch.placed[i], member)
  end
  for i in ipairs(launch.blocks) do
    start(model, launch, i, (answer.warm or {})[i])
  end
  return finish(model, launch, "started")
end

return launches
