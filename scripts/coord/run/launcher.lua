-- Turning pending workers into processes: once the groups they come after are ready, each is
-- placed, given its ports and GPUs, and handed to its host's agent. A group with pending workers
-- has a task of its own, so that a function of the user's that waits holds up no other group.
local engine = require "coord.engine"
local errors = require "coord.errors"
local fields = require "coord.fields"
local files = require "coord.files"
local future = require "coord.future"
local lifecycle = require "coord.run.lifecycle"
local ops = require "coord.ops"
local placement = require "coord.placement"
local policy = require "coord.run.policy"
local process = require "coord.process"
local tournament = require "coord.run.tournament"

local launcher = {}

-- A policy that has kept workers pending is asked again after any change, and otherwise after this
-- many seconds; but never sooner than THRIFT times what it last took to keep them pending.
local ASK_AGAIN, THRIFT = 1, 20

---The workers that a group's start is waiting for, and one of them that will never be ready.
---@param run coord.State
---@param group coord.Group
---@return coord.Member[] awaited
---@return coord.Member? hopeless
function launcher.dependencies(run, group)
  local awaited = {}
  for _, name in ipairs(group.spec.after) do
    local other = run.groups[name]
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

---@param run coord.State
---@param member coord.Member
---@return table
local function profile_of(run, member)
  local group, host = member.group, member.host
  return {
    name = member.name,
    group = group.name,
    rank = member.rank,
    size = group.count,
    host = host and host.name,
    address = host and host.address,
    ports = member.ports,
    local_rank = member.local_rank,
    attempt = member.attempt,
    config = type(group.spec.config) ~= "function" and group.spec.config or nil,
    gpus = setmetatable(member.gpus, engine.list_meta),
    run_dir = run.directory.path,
    rounds = group.schedules[member.rank],
    route = group.route,
    managed = group.spec.worker ~= nil,
    manual = group.spec.manual,
  }
end

---@param group coord.Group
local function end_tournament(group)
  if group.tournament then
    group.tournament:close()
    group.tournament = nil
  end
end

---@param run coord.State
---@param member coord.Member
---@return coord.Host? host
---@return boolean? full if there is no host, that is because none has room
local function choose_host(run, member)
  local group, roomy, offered = member.group, {}, {}
  local choose = group.policies.placement[#group.policies.placement]
  if choose == placement.pack or choose == placement.spread then
    if not (group.tournament and group.tournament:is_for(run.hosts, group.spec, choose)) then
      end_tournament(group)
      group.tournament = tournament.new(run.hosts, group.spec, choose)
    end
    return group.tournament:winner(), true
  end
  for _, host in ipairs(run.hosts) do
    roomy[#roomy + 1] = host:has_room(member.group.spec) and host or nil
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
    return process.worker(profile_of(run, member)), views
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

---A field that may be a function of the worker. Raises a fault of the user's function.
---@param member coord.Member
---@param field "cmd" | "env" | "config"
---@param profile table
---@return any
local function evaluate(member, field, profile)
  local value = member.group.spec[field]
  if type(value) ~= "function" then
    return value
  end
  local ok, result = policy.call(value, function(answer)
    if answer == nil and field ~= "cmd" then
      return nil
    end
    return fields[field](answer, { "its result" })
  end, process.worker(profile))
  if not ok then
    error(
      errors.new(
        "invalid",
        ("`%s` failed for %s: %s"):format(field, member.name, result.message),
        { traceback = result.traceback }
      ),
      0
    )
  end
  return result
end

---@param run coord.State
---@param member coord.Member
---@return table profile
---@return table command
local function prepare(run, member)
  local spec, host = member.group.spec, member.host --[[@as coord.Host]]
  if spec.ports[1] then
    member.ports = ops.rpc.call(host.agent, "coord.take_ports", spec.ports)
  end
  local profile = profile_of(run, member)
  profile.config = evaluate(member, "config", profile)
  local env = {
    PYTHONUNBUFFERED = os.getenv("PYTHONUNBUFFERED") or "1",
    CUDA_VISIBLE_DEVICES = table.concat(member.gpus, ","),
    PWD = spec.cwd,
  }
  for name, setting in pairs(evaluate(member, "env", profile) or {}) do
    env[name] = setting
  end
  for _, field in ipairs { "name", "group", "rank", "size", "attempt", "run_dir" } do
    env["COORD_" .. field:upper()] = tostring(profile[field])
  end
  local argv = evaluate(member, "cmd", profile) or { host.executable, "--as-worker", member.name }
  return profile, { argv = argv, env = env, cwd = files.within(run.plan.folder, spec.cwd) }
end

---@param run coord.State
---@param member coord.Member
---@return "full" | "declined" | "again" | nil obstacle
local function try_launch(run, member)
  local attempt = member.attempt
  local function still_wanted()
    return member.state == "pending"
      and member.attempt == attempt
      and not member.held
      and not run.outcome
  end
  local host, full = choose_host(run, member)
  if not host then
    return full and "full" or "declined"
  elseif not still_wanted() or host.lost or not host:has_room(member.group.spec) then
    return "again" -- things have changed while the policy was waiting
  end
  reserve(member, host)
  local placed = {
    group = member.group,
    host = host,
    reservation = member.reservation,
    local_rank = member.local_rank,
    ports = {},
  }
  local prepared, profile, command = pcall(prepare, run, member)
  if not prepared or not still_wanted() or host.lost then
    placed.ports, member.reservation, member.host, member.ports, member.gpus =
      member.ports, nil, nil, {}, {}
    lifecycle.release(placed)
    if not prepared and not errors.is(profile, "peer_lost") then
      run:fail {
        message = errors.is(profile) and profile.message or tostring(profile),
        traceback = errors.is(profile) and profile.traceback or nil,
      }
    end
    return "again"
  end
  member.launch = run:tick()
  run.by_launch[member.launch], host.launches[member.launch] = member, member
  run:order_engine("expect", member.name, member.launch, profile)
  run:order_engine("launch", host.number, member.launch, command)
  run:enter(member, "starting")
end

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
local function gate(run, group)
  local held = group.reaping ~= nil
  for _, name in ipairs(group.spec.after) do
    local standings = run.groups[name].standings
    if standings.hopeless > 0 then
      return false, select(2, launcher.dependencies(run, group))
    end
    held = held or standings.awaited > 0
  end
  return held
end

---Starts the group's queued workers in turn, for as long as there is room.
---@param run coord.State
---@param group coord.Group
---@return number wasted seconds, on those that stay pending by the policy's choice
local function launch_queued(run, group)
  local wasted = 0
  while group.queue:peek() and not run.outcome do
    local member, began, obstacle = group.queue:peek(), engine.now(), nil
    local held, hopeless = gate(run, group)
    if held then
      break
    elseif member.state == "pending" and not member.held and hopeless then
      give_up(run, member, hopeless)
    elseif member.state == "pending" and not member.held then
      obstacle = try_launch(run, member)
    end
    if obstacle == "full" then
      break
    elseif obstacle == "declined" then
      group.queue:drop()
      table.insert(group.declined, member)
      wasted = wasted + (engine.now() - began)
    elseif not obstacle then
      group.queue:drop()
      member.queued = nil
    end
  end
  return wasted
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
    local wasted = launch_queued(run, group)
    rested = math.max(rested, engine.now() + math.min(THRIFT * wasted, ASK_AGAIN + wasted))
    if group.declined[1] then
      future.gather({ changed }, 1, due > 0 and due or math.max(ASK_AGAIN, THRIFT * wasted))
    elseif group.queue:peek() then
      changed:wait()
    end
  until run.outcome or not (group.queue:peek() or group.declined[1])
  end_tournament(group)
  group.tended = nil
end

---Runs for as long as the run does.
---@param run coord.State
function launcher.serve(run)
  while true do
    local groups = run.untended
    run.untended = {}
    table.sort(groups, function(a, b) -- large shares of a GPU first, as plan.check_fit tries them
      return a.spec.gpus > b.spec.gpus or (a.spec.gpus == b.spec.gpus and a.number < b.number)
    end)
    for _, group in ipairs(groups) do
      process.background(true, tend, run, group)
    end
    run:next_notice("placement"):wait()
  end
end

return launcher
