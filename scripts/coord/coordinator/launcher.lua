-- Driving the supervisor's scheduler, and answering what its launches ask: a host for each process,
-- and then ports and commands.
--
-- An answer that cannot wait is given before the next group is looked at, so that groups are placed
-- one after another. One that may wait is given by a task of its own, and holds up no other group.
local command = require "coord.policy.command"
local errors = require "coord.runtime.errors"
local fifo = require "coord.runtime.fifo"
local hosts = require "coord.policy.hosts"
local ops = require "coord.runtime.ops"
local policy = require "coord.policy"
local process = require "coord.runtime.process"
local queries = require "coord.supervisor.model"
local tasks = require "coord.runtime.tasks"
local torch = require "coord.policy.torch"

local launcher = {}

-- The launches that wait for an answer.
local questions = fifo.new()

---The profiles and the command of each process of a launch.
---@type table<coord.PendingLaunch, { [1]: table[], [2]: table }[]>
local prepared = setmetatable({}, { __mode = "k" })

---The groups that have just launched a shared process. Their next launch gives the engine a turn
---first, so that the process starts while the rest are being placed.
---@type table<coord.Group, true>
local just_started = setmetatable({}, { __mode = "k" })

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
local function make_commands(run, launch, ports)
  local in_world, members, starts = launch.group.spec.torch, {}, {}
  for i, member in ipairs(launch.members) do
    local placed, names = launch.placed[i], run.definitions[member.group].spec.ports
    names = in_world and i == 1 and { torch.PORT, table.unpack(names) } or names
    ports[i] = names[1] and ops.rpc.call(placed.host.agent, "coord.take_ports", names)
    members[i] = command.as_placed(member, placed, launch.attempts[i], ports[i])
  end
  local environments = in_world and torch.environments(run, members) or {}
  for i = 1, #members, launch.size do
    local sharing = table.move(members, i, i + launch.size - 1, 1, {})
    starts[#starts + 1] = { command.make(run, sharing, environments[members[i]]) }
  end
  prepared[launch] = starts
end

---@param run coord.Run
---@param launch coord.PendingLaunch
local function prepare(run, launch)
  local ports = {}
  local made, problem = pcall(make_commands, run, launch, ports)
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
  just_started[launch.group] = launch.size > 1 and launch.group.pending > 0 or nil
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

---Serves for as long as the run lasts. Before an answer that may wait, it hands over to a new task.
---@param run coord.Run
function launcher.serve(run)
  local handed_over = false
  while not handed_over do
    local asked, launch = run:next_change("schedule"), questions:peek()
    if launch then
      local after_a_turn = just_started[launch.group]
      questions:drop()
      just_started[launch.group], handed_over = nil, after_a_turn or may_wait(run, launch)
      if handed_over then
        process.background(true, launcher.serve, run)
      end
      if after_a_turn then
        tasks.yield()
      end
      local answer = launch.phase == "placing" and place or prepare
      answer(run, launch)
    elseif run.begun and queries.has_scheduling(run.model) then
      run:dispatch { type = "schedule" }
    else
      asked:wait()
    end
  end
end

return launcher
