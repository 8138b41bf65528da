-- Turning pending workers into processes: once the groups they come after are ready, each is
-- placed, given its ports and GPUs, and handed to its host's agent. A group with pending workers
-- has a task of its own, so that a function of the user's that waits holds up no other group.
local command = require "coord.supervisor.command"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local events = require "coord.supervisor.events"
local failure = require "coord.supervisor.failure"
local future = require "coord.runtime.future"
local lifecycle = require "coord.supervisor.lifecycle"
local ops = require "coord.runtime.ops"
local placement = require "coord.placement"
local policy = require "coord.supervisor.policy"
local process = require "coord.runtime.process"
local room = require "coord.supervisor.room"
local state = require "coord.supervisor.state"
local tasks = require "coord.runtime.tasks"
local torch = require "coord.supervisor.torch"
local tournament = require "coord.supervisor.tournament"

local launcher = { profile = command.full_profile }

-- A policy that has kept workers pending is asked again after any change, and otherwise after this
-- many seconds; but never sooner than THRIFT times what it last took to keep them pending.
local ASK_AGAIN, THRIFT = 1, 20
-- Two worlds that keep each other from fitting take turns this far apart.
local SETTLE = 0.01

---The groups that one comes after. A pool may have forgotten some, which ended long ago.
---@param run coord.State
---@param group coord.Group
---@return coord.Group[]
local function earlier_groups(run, group)
  local groups = {}
  for _, name in ipairs(group.spec.after) do
    groups[#groups + 1] = run.groups[name]
  end
  return groups
end

---The workers that a group's start is waiting for, and one of them that will never be ready.
---@param run coord.State
---@param group coord.Group
---@return coord.Member[] awaited
---@return coord.Member? hopeless
function launcher.dependencies(run, group)
  local awaited = {}
  for _, other in ipairs(earlier_groups(run, group)) do
    for rank = 1, other.count do
      local member = other.members[rank]
      if member.standing == "hopeless" then
        return awaited, member
      end
      awaited[#awaited + 1] = member.standing and member or nil
    end
  end
  return awaited
end

---@param group coord.Group
local function end_tournament(group)
  if group.tournament then
    group.tournament:close()
    group.tournament = nil
  end
end

---@param run coord.State
---@param member coord.Member the first of a process
---@param workers integer how many that has
---@return coord.Host? host
---@return boolean? full if there is no host, that is because none has room
local function choose_host(run, member, workers)
  local group, roomy, offered = member.group, {}, {}
  local choose = group.policies.placement[#group.policies.placement]
  if choose == placement.pack or choose == placement.spread then
    if
      not (group.tournament and group.tournament:is_for(run.hosts, group.spec, choose, workers))
    then
      end_tournament(group)
      group.tournament = tournament.new(run.hosts, group.spec, choose, workers)
    end
    return group.tournament:winner(), true
  end
  for _, host in ipairs(run.hosts) do
    roomy[#roomy + 1] = host:has_room(group.spec, workers) and host or nil
  end
  if #roomy == 0 then
    return nil, true
  end
  return policy.ask(run, member.group, "placement", function(choice)
    local host = offered[type(choice) == "table" and choice.name or false]
    if choice ~= nil and not host then
      errors.raise(
        "invalid",
        "it returned %s, and not one of the hosts it was given, or nil",
        errors.show(choice)
      )
    end
    return host
  end, function()
    local views = {}
    for i, host in ipairs(roomy) do
      views[i], offered[host.name] = host:view(), host
    end
    return process.worker(command.profile(run, member)), views
  end)
end

---@param member coord.Member
---@param host coord.Host
local function reserve(member, host)
  local taken = host.local_ranks[member.group.name] or {}
  local local_rank = member.local_rank or 0 -- a replacement keeps its number if it can
  if taken[local_rank] then
    local_rank = taken[0] and #taken + 1 or 0
  end
  host.local_ranks[member.group.name], taken[local_rank] = taken, true
  member.host, member.local_rank, member.reservation =
    host, local_rank, host:reserve(member.group.spec)
  for i, slot in ipairs(member.reservation.slots) do
    member.gpus[i] = host.gpus[slot]
  end
end

---Gives back what has been reserved for workers that are not going to start yet.
---@param members coord.Member[]
local function unreserve(members)
  for _, member in ipairs(members) do
    lifecycle.release(member)
    member.host, member.ports, member.gpus = nil, {}, {}
  end
end

---@param run coord.State
---@param members coord.Member[] they have been placed
---@param size integer how many of them share each process
---@return { [1]: table[], [2]: table }[] starts the profiles and the command of each process
local function prepare(run, members, size)
  local in_world, starts = members[1].group.spec.torch, {}
  for i, member in ipairs(members) do
    local names = member.group.spec.ports
    names = in_world and i == 1 and { torch.PORT, table.unpack(names) } or names
    if names[1] then
      member.ports = ops.rpc.call(member.host.agent, "coord.take_ports", names)
    end
  end
  local environments = in_world and torch.environments(run, members) or {}
  for i = 1, #members, size do
    local sharing = table.move(members, i, i + size - 1, 1, {})
    starts[#starts + 1] = { command.make(run, sharing, environments[members[i]]) }
  end
  return starts
end

---Has an agent start a process. If that order cannot be sent, the process could not be started.
---@param run coord.State
---@param members coord.Member[]
---@param profiles table[]
---@param words table the command
local function start(run, members, profiles, words)
  local home = run:add_process(members)
  local function refused(problem)
    process.background(true, function()
      events.catch_up(run) -- its host may be lost, which is an event of its own
      if run.by_launch[home.launch] then
        lifecycle.exited(
          run,
          home,
          { unstarted = errors.is(problem) and problem.message or problem }
        )
      end
    end)
  end
  home.host.launches[home.launch] = home
  for i, member in ipairs(members) do
    state.try_order(function(problem)
      process.background(true, failure.of_group, run, member.group, errors.fault(problem))
    end, "expect", member.name, home.launch, profiles[i])
  end
  state.try_order(refused, "launch", home.host.number, home.launch, words)
  for _, member in ipairs(members) do
    run:enter(member, "starting")
  end
end

---@alias coord.Obstacle "full" | "held" | "declined" | "again"

---Starts all of these workers, or none: a torch world, or those of one process. A member may be
---stopped, and be made pending again, while this waits, so what is placed is a stand-in for each.
---@param run coord.State
---@param members coord.Member[]
---@return coord.Obstacle?
local function try_launch(run, members)
  local placed, size = {}, members[1].group.spec.torch and 1 or #members
  for i, member in ipairs(members) do
    local own =
      { attempt = member.attempt, ports = {}, gpus = {}, host = false, reservation = false }
    placed[i] = setmetatable(own, { __index = member })
  end
  local function still_wanted(i)
    local member, host = members[i], placed[i].host
    return member.state == "pending"
      and member.attempt == placed[i].attempt
      and not (member.held or run.outcome or (host and host.lost))
  end
  for i = 1, #placed, size do
    local host, full = choose_host(run, placed[i], size)
    -- Things may have changed while the policy was waiting.
    local fits = host and not host.lost and host:has_room(placed[i].group.spec, size)
    if not (host and fits and still_wanted(i)) then
      unreserve(placed)
      return host and "again" or full and "full" or "declined"
    end
    for each = i, i + size - 1 do
      reserve(placed[each], host)
    end
  end
  local wanted, starts = pcall(prepare, run, placed, size)
  if not wanted and not errors.is(starts, "peer_lost") then
    local problem = errors.is(starts) and starts or { message = tostring(starts) } ---@type table
    local fault = { message = problem.message, traceback = problem.traceback }
    failure.of_group(run, members[1].group, fault)
  end
  for i in ipairs(members) do
    wanted = wanted and still_wanted(i)
  end
  if not wanted then
    unreserve(placed)
    return "again"
  end
  for i, member in ipairs(members) do
    for field, value in next, placed[i] do
      member[field] = value
    end
  end
  for i, each in ipairs(starts) do
    start(run, table.move(members, (i - 1) * size + 1, i * size, 1, {}), each[1], each[2])
  end
end

---The workers that are to share a process with this one: those of its run of `per_process` ranks
---that are waiting to start.
---@param member coord.Member
---@return coord.Member[]
local function with_its_neighbours(member)
  local group, size, members = member.group, member.group.spec.per_process, {}
  local first = member.rank - member.rank % size
  for rank = first, math.min(first + size, #group.members) - 1 do
    local each = group.members[rank + 1]
    members[#members + 1] = each.state == "pending" and not each.held and each or nil
  end
  return members
end

launcher.try_launch = try_launch

---A worker fails when one that it comes after has ended without being ready.
---@param run coord.State
---@param member coord.Member
---@param other coord.Member
local function give_up(run, member, other)
  local failed = other.state ~= "interrupted"
  lifecycle.end_unstarted(run, member, failed and "error" or "interrupted", {
    reason = "start",
    phrase = ("could not start, as %s ended before it was ready"):format(other.name),
    fault = {
      code = "peer_lost",
      worker = other.name,
      message = other.name .. " ended before it was ready",
    },
  })
  if failed and not run.outcome then
    member.held = {}
    process.background(true, lifecycle.on_failure, run, member)
  else
    lifecycle.settle(run, member)
  end
end

---@param run coord.State
---@param group coord.Group
---@return boolean held it cannot start yet
---@return coord.Member? hopeless
function launcher.gate(run, group)
  local held = group.reaping ~= nil
  for _, other in ipairs(earlier_groups(run, group)) do
    local standings = other.standings
    if standings.hopeless > 0 then
      return false, select(2, launcher.dependencies(run, group))
    end
    held = held or standings.awaited > 0
  end
  return held
end

---Starts the whole of a group's torch world, once nothing holds any part of it back.
---@param run coord.State
---@param group coord.Group
---@return coord.Obstacle?
local function try_launch_world(run, group)
  local groups, members = torch.groups(run, group), {}
  for _, each in ipairs(groups) do
    local held, hopeless = launcher.gate(run, each)
    for _, member in ipairs(each.members) do
      local pending = member.state == "pending"
      if each.launching or member.launch or member.held or (pending and (held or hopeless)) then
        return "held"
      end
      members[#members + 1] = pending and member or nil
    end
  end
  local changed = run:next_notice("placement")
  group.launching = true
  local obstacle = try_launch(run, members)
  group.launching = nil
  if obstacle ~= "again" and obstacle and future.settled(changed) then
    ops.worker.sleep(SETTLE)
  end
  if not obstacle or future.settled(changed) then -- this try may have left others no room
    run:notify("placement")
  end
  return obstacle
end

---Sets aside the first in the queue. A world is declined as a whole, and so is a process.
---@param group coord.Group
local function decline(group)
  local queue, size = group.queue, group.spec.per_process
  local first = queue:peek().rank // size
  repeat
    table.insert(group.declined, queue:peek())
    queue:drop()
  until not (queue:peek() and (group.spec.torch or queue:peek().rank // size == first))
end

---Starts the group's queued workers in turn, for as long as there is room.
---@param run coord.State
---@param group coord.Group
---@return number wasted seconds, on those that stay pending by the policy's choice
---@return boolean? full the next is waiting for room
local function launch_queued(run, group)
  local wasted = 0
  while group.queue:peek() and not run.outcome do
    local member, began, obstacle = group.queue:peek(), engine.now(), nil
    local held, hopeless = launcher.gate(run, group)
    if held then
      break
    elseif member.state == "pending" and not member.held and hopeless then
      give_up(run, member, hopeless)
    elseif member.state == "pending" and not member.held then
      if group.spec.torch then
        obstacle = try_launch_world(run, group)
      else
        obstacle = try_launch(run, with_its_neighbours(member))
      end
    end
    if obstacle == "full" or obstacle == "held" then
      return wasted, obstacle == "full"
    elseif obstacle == "declined" then
      decline(group)
      wasted = wasted + (engine.now() - began)
    elseif not obstacle then
      group.queue:drop()
      member.queued = nil
      if member.process and member.process.members[2] and member == member.process.members[1] then
        tasks.yield() -- the orders go out, and it starts while the next is being placed
      end
    end
  end
  return wasted
end

---Waits in line until there may be room for the group's next process, or for its whole world.
---@param run coord.State
---@param group coord.Group
local function await_room(run, group)
  local world = group.spec.torch
  local together = world == true and "a world of " .. group.pending
    or world and "the world of " .. group.name
    or tostring(#with_its_neighbours(group.queue:peek()))
  if not room.join(run, group, together) then
    end_tournament(group) -- each change of a host is noted in every one
  end
  room.await_turn(run, group)
end

---Waits until what holds the group back may have passed.
---@param run coord.State
---@param group coord.Group
---@param changed coord.Future ready at any change
local function await_gate(run, group, changed)
  local changes = { changed }
  if launcher.gate(run, group) and not group.reaping then
    changes = { run:next_notice(group) }
    for _, other in ipairs(earlier_groups(run, group)) do
      table.insert(changes, run:next_notice(other.standings))
    end
  end
  future.gather(changes, 1, math.huge)
end

---Looks after a group until none of its workers is queued or declined.
---@param run coord.State
---@param group coord.Group
local function tend(run, group)
  local rested = 0
  repeat
    local changed, due = run:next_notice("placement"), rested - engine.now()
    if due <= 0 then
      for _, member in ipairs(group.declined) do
        group.queue:push(member)
      end
      group.declined = {}
    end
    run:look_into("main") -- a start that takes long is a wait like any other
    local wasted, full = launch_queued(run, group)
    rested = math.max(rested, engine.now() + math.min(THRIFT * wasted, ASK_AGAIN + wasted))
    if group.declined[1] then
      room.leave(run, group)
      future.gather({ changed }, 1, due > 0 and due or math.max(ASK_AGAIN, THRIFT * wasted))
    elseif full and not future.settled(changed) then
      await_room(run, group)
    elseif group.queue:peek() and not full then
      room.leave(run, group)
      await_gate(run, group, changed)
    end
  until run.outcome or not (group.queue:peek() or group.declined[1])
  end_tournament(group)
  room.leave(run, group)
  run:notify(group) -- so that the run keeps no condition for it
  group.tended = nil
end

---Runs for as long as the run does.
---@param run coord.State
function launcher.serve(run)
  while true do
    local changed = run:next_notice("placement")
    room.give_turns(run)
    local groups = run.untended
    run.untended = {}
    table.sort(groups, function(a, b) -- large shares of a GPU first, as fit.check tries them
      return a.spec.gpus > b.spec.gpus or (a.spec.gpus == b.spec.gpus and a.number < b.number)
    end)
    for _, group in ipairs(groups) do
      process.background(true, tend, run, group)
    end
    changed:wait()
  end
end

return launcher
