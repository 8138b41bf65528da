-- Driving the supervisor's scheduler, and answering what its launches ask: a host for each process,
-- and then ports and commands.
--
-- Groups are placed one after another, in the order of the supervisor's agenda. Only a function of
-- the user's that waits, or an agent that is slow, lets the next group go ahead.
local budgets = require "coord.runtime.budget"
local command = require "coord.policy.command"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local fifo = require "coord.runtime.fifo"
local future = require "coord.runtime.future"
local hosts = require "coord.policy.hosts"
local ops = require "coord.runtime.ops"
local policy = require "coord.policy"
local process = require "coord.runtime.process"
local queries = require "coord.supervisor.model"
local tables = require "coord.runtime.tables"
local tasks = require "coord.runtime.tasks"
local torch = require "coord.policy.torch"
local trials = require "coord.policy.trial"
local warm = require "coord.control.warm"

local launcher = {}

-- How many seconds the other groups wait for an agent to give a launch its ports.
local PORTS_WITHIN = 0.05
-- How many seconds they wait for a policy's answers, in one pass through its group's queue.
local PATIENCE = 0.25

---How long the other groups will still wait for a group's policy.
---@type table<coord.Pass | coord.Group, number>
local patience = setmetatable({}, { __mode = "k" })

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
  local event, began =
    { type = "placed", launch = launch.id, seen = run.model.answers }, engine.now()
  local chosen, why_not = hosts.choose(run, launch.blocks)
  event.hosts, event.result = chosen and tables.pluck(chosen, "number"), why_not
  if chosen and event.seen ~= run.model.answers then -- it is asked again, and is then waited for
    patience[launch.group.pass or launch.group] = PATIENCE + 2 * (engine.now() - began)
  end
  run:dispatch(event)
end

---@param run coord.Run
---@param launch coord.PendingLaunch
local function await_placement(run, launch)
  local owner, waits = launch.group.pass or launch.group, budgets.waits
  local left, placing = patience[owner] or PATIENCE, process.background(true, place, run, launch)
  repeat
    tasks.yield()
  until future.settled(placing) or budgets.waits ~= waits
  if not future.settled(placing) then
    local began = engine.now()
    if not future.gather({ placing }, 1, left) then
      trials.forget()
    end
    patience[owner] = math.max(left - (engine.now() - began), 0)
  end
end

---@param run coord.Run
---@param launch coord.PendingLaunch
---@param ports table<integer, table<string, integer>> is filled with those that are taken
---@param has_ports? coord.Future is settled once all are
---@return table[] starts the profiles and the command of each process
local function make_commands(run, launch, ports, has_ports)
  local in_world, members, starts, first = launch.group.spec.torch, {}, {}, 1
  for i, member in ipairs(launch.members) do
    local placed, names = launch.placed[i], run.definitions[member.group].spec.ports
    names = in_world and i == 1 and { torch.PORT, table.unpack(names) } or names
    if names[1] and not member.spare then
      ports[i] = warm.take_ports(member, placed.host, names)
        or ops.rpc.call(placed.host.agent, "coord.take_ports", names)
    end
    members[i] = command.as_placed(member, placed, launch.attempts[i], ports[i])
  end
  command.start_probes(command.lacking_probe(run, launch))
  future.settle(has_ports or future.new(), true)
  local environments = in_world and torch.environments(run, members) or {}
  for i, block in ipairs(launch.blocks) do
    local sharing = table.move(members, first, first + #block - 1, 1, {})
    local rules = launch.group.spec
    local env = rules.elastic and rules.command and torch.elastic_environment(run, sharing[1])
      or environments[sharing[1]]
    starts[i], first = { command.make(run, sharing, env) }, first + #block
  end
  prepared[launch] = starts
  return starts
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
  local event = { type = "prepared", launch = launch.id, ports = ports, failed = not made }
  event.warm = made and warm.applies(run, launch) and warm.choose(run, launch, prepared[launch])
    or nil
  run:dispatch(event)
  if event.warm then
    warm.launched(run, launch, prepared[launch], make_commands)
  end
end

---Has an agent start a process. If that order cannot be sent, the process could not be started.
---@param run coord.Run
---@param started coord.Process
---@param launch coord.PendingLaunch
---@param index integer the process's, within the launch
---@param promoted boolean it is a spare's or a waiting interpreter, and runs already
function launcher.start(run, started, launch, index, promoted)
  local profiles, words = table.unpack(prepared[launch][index])
  for i, member in ipairs(started.spare and {} or started.members) do
    run:try_order(function(problem)
      policy.fail_group(run, member.group, errors.fault(problem))
    end, "expect", member.name, started.launch, profiles[i])
  end
  if promoted then
    return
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
local function await_commands(run, launch)
  local has_ports = future.new()
  local is_fixed = not launch.group.spec.torch
    and not warm.applies(run, launch)
    and command.is_fixed(run.definitions[launch.group].spec)
  if is_fixed and not command.lacking_probe(run, launch)[1] then
    prepare(run, launch, has_ports)
    -- A shared process starts while the next is being placed, if the orders can go out.
    return launch.members[2] and tasks.yield()
  end
  process.background(true, prepare, run, launch, has_ports)
  future.gather({ has_ports }, 1, PORTS_WITHIN)
  tasks.yield() -- a function that does not wait has answered after this
end

---Runs for as long as the run does.
---@param run coord.Run
function launcher.serve(run)
  while true do
    local asked, launch = run:next_change("schedule"), questions:peek()
    if launch then
      questions:drop()
      local answer = launch.phase == "placing" and await_placement or await_commands
      answer(run, launch)
    elseif run.begun and queries.has_scheduling(run.model) then
      run:dispatch { type = "schedule" }
    else
      asked:wait()
    end
  end
end

return launcher
