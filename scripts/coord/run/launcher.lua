-- Turning pending workers into processes: once the groups they come after are ready, each is placed,
-- given its ports and GPUs, and handed to its host's agent.
local engine = require "coord.engine"
local errors = require "coord.errors"
local fields = require "coord.fields"
local files = require "coord.files"
local lifecycle = require "coord.run.lifecycle"
local ops = require "coord.ops"
local policy = require "coord.run.policy"
local process = require "coord.process"

local launcher = {}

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
      if not member.was_ready and member.state ~= "completed" then
        if member.settled then
          return awaited, member
        end
        awaited[#awaited + 1] = member
      end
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

---@param run coord.State
---@param member coord.Member
---@return coord.Host? host
---@return boolean? full no host has room for one of its kind
local function choose_host(run, member)
  local roomy, offered = {}, {}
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
  local local_rank = taken[0] and #taken + 1 or 0
  if member.local_rank and not taken[member.local_rank] then
    local_rank = member.local_rank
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
---@return boolean full
local function try_launch(run, member)
  local attempt = member.attempt
  local function still_wanted()
    return member.state == "pending"
      and member.attempt == attempt
      and not member.held
      and not run.outcome
  end
  local host, full = choose_host(run, member)
  if not host or not still_wanted() or host.lost then
    return full or false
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
    return false
  end
  member.launch, member.group.alive = run:tick(), member.group.alive + 1
  run.by_launch[member.launch] = member
  run:order_engine("expect", member.name, member.launch, profile)
  run:order_engine("launch", host.number, member.launch, command)
  run:enter(member, "starting")
  return false
end

---A worker fails when one that it comes after has ended without being ready.
---@param run coord.State
---@param member coord.Member
---@param other coord.Member
local function give_up(run, member, other)
  local failed = other.ending and other.ending.failed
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
local function launch_group(run, group)
  local awaited, hopeless = launcher.dependencies(run, group)
  if awaited[1] and not hopeless then
    return
  end
  for _, member in ipairs(group.members) do
    if member.state == "pending" and not member.held and not run.outcome then
      if hopeless then
        give_up(run, member, hopeless)
      elseif try_launch(run, member) then
        return
      end
    end
  end
end

---Runs for as long as the run does.
---@param run coord.State
function launcher.serve(run)
  while true do
    local changed = run:next_notice("placement")
    for _, group in ipairs(run.order) do
      if group.pending > 0 then
        launch_group(run, group)
        run:look_into("main") -- a start that takes long is a wait like any other
      end
    end
    changed:wait()
  end
end

return launcher
