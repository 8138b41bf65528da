-- Driving the supervisor's scheduler, and answering what its launches ask: a host for each process,
-- and then ports and commands.
--
-- Groups are placed one after another, in the order in which `fit.check` has tried them. Only a
-- function of the user's that waits, or an agent that is slow, lets the next group go ahead.
local command = require "coord.policy.command"
local errors = require "coord.runtime.errors"
local fifo = require "coord.runtime.fifo"
local future = require "coord.runtime.future"
local hosts = require "coord.policy.hosts"
local ops = require "coord.runtime.ops"
local policy = require "coord.policy"
local process = require "coord.runtime.process"
local queries = require "coord.supervisor.model"
local tasks = require "coord.runtime.tasks"
local torch = require "coord.policy.torch"

local launcher = {}

-- How many seconds the other groups wait for an agent to give a launch its ports.
local PORTS_WITHIN = 0.05

-- The launches that wait for an answer.
local questions = fifo.new()

---The profiles and the command of each process of a launch.
---@type table<coord.PendingLaunch, { [1]: table[], [2]: table }[]>
local prepared = setmetatable({}, { __mode = "k" })

---@param run coord.Run
---@param launch coord.PendingLaunch
function launcher.ask(run, launch)
  questions:push(launch)
  run:notify("schedule")
end

---@param run coord.Run
---@param launch coord.PendingLaunch
local function place(run, launch)
  local host, full = hosts.choose(run, launch.members[#launch.placed + 1], launch.size)
  run:dispatch { type = "placed", launch = launch.id, host = host and host.number, full = full }
end

---@param run coord.Run
---@param launch coord.PendingLaunch
---@param ports table<integer, table<string, integer>> is filled with those that are taken
---@param has_ports coord.Future is settled once all are
local function make_commands(run, launch, ports, has_ports)
  local in_world, members, starts = launch.group.spec.torch, {}, {}
  for i, member in ipairs(launch.members) do
    local placed, names = launch.placed[i], run.definitions[member.group].spec.ports
    names = in_world and i == 1 and { torch.PORT, table.unpack(names) } or names
    ports[i] = names[1] and ops.rpc.call(placed.host.agent, "coord.take_ports", names)
    members[i] = command.as_placed(member, placed, launch.attempts[i], ports[i])
  end
  future.settle(has_ports, true)
  local environments = in_world and torch.environments(run, members) or {}
  for i = 1, #members, launch.size do
    local sharing = table.move(members, i, i + launch.size - 1, 1, {})
    starts[#starts + 1] = { command.make(run, sharing, environments[members[i]]) }
  end
  prepared[launch] = starts
end

---@param run coord.Run
---@param launch coord.PendingLaunch
---@param has_ports coord.Future
local function prepare(run, launch, has_ports)
  local ports = {}
  local made, problem = pcall(make_commands, run, launch, ports, has_ports)
  if errors.is(problem, "peer_lost") or errors.is(problem, "not_found") then
    run:catch_up() -- an agent has gone, and the next try must not be offered its host
  elseif not made then
    local traceback = errors.is(problem) and (problem --[[@as coord.Error]]).traceback or nil
    local fault = { message = errors.message(problem), traceback = traceback }
    policy.fail_group(run, launch.members[1].group, fault)
  end
  run:dispatch { type = "prepared", launch = launch.id, ports = ports, failed = not made }
end

---@param run coord.Run
---@param launch coord.PendingLaunch
---@return boolean
local function may_wait(run, launch)
  local definition =
    run.definitions[launch.members[math.min(#launch.placed + 1, #launch.members)].group]
  if launch.phase == "placing" then
    return not policy.is_built_in(definition.policies.placement[#definition.policies.placement])
  end
  return launch.group.spec.torch and true or not command.is_fixed(definition.spec)
end

---Has an agent start a process. If that order cannot be sent, the process could not be started.
---@param run coord.Run
---@param started coord.Process
---@param launch coord.PendingLaunch
---@param index integer the process's, within the launch
function launcher.start(run, started, launch, index)
  local profiles, words = table.unpack(prepared[launch][index])
  for i, member in ipairs(started.members) do
    run:try_order(function(problem)
      policy.fail_group(run, member.group, errors.fault(problem))
    end, "expect", member.name, started.launch, profiles[i])
  end
  run:try_order(function(problem)
    process.background(true, function()
      run:catch_up() -- its host may be lost, which is an event of its own
      local exit = { unstarted = errors.message(problem) }
      run:dispatch { type = "exited", launch = started.launch, exit = exit }
    end)
  end, "launch", started.host.number, started.launch, words)
end

---@param run coord.Run
---@param launch coord.PendingLaunch
local function answer(run, launch)
  local placing, has_ports = launch.phase == "placing", future.new()
  local work = placing and place or prepare
  if not may_wait(run, launch) then
    work(run, launch, has_ports)
    -- A shared process starts while the next is being placed, if the orders can go out.
    return not placing and launch.size > 1 and tasks.yield()
  end
  process.background(true, work, run, launch, has_ports)
  if not placing then
    future.gather({ has_ports }, 1, PORTS_WITHIN)
  end
  tasks.yield() -- a function that does not wait has answered after this
end

---Runs for as long as the run does.
---@param run coord.Run
function launcher.serve(run)
  while true do
    local asked, launch = run:next_change("schedule"), questions:peek()
    if launch then
      questions:drop()
      answer(run, launch)
    elseif run.begun and queries.has_scheduling(run.model) then
      run:dispatch { type = "schedule" }
    else
      asked:wait()
    end
  end
end

return launcher
