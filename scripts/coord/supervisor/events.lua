-- The engine's events, taken one at a time and in order. engine/core/hub/control.h lists them.
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local lifecycle = require "coord.supervisor.lifecycle"
local ops = require "coord.runtime.ops"
local output = require "coord.rundir.output"
local process = require "coord.runtime.process"
local sys = require "coord.sys"

local events = {}

-- A scheduler sends a signal to every agent. Those that come this close together are one.
local ECHO_WITHIN = 1
local SIGTERM, living =
  require("coord.supervisor.state").SIGTERM, require("coord.supervisor.state").living

---Stops the run as a signal to the coordinator does.
---@type fun(run: coord.State, signal: integer)
events.on_signal = nil

---Says whether a signal to a host's agent means only that the host is to leave, and sees to that.
---@type (fun(host: coord.Host, signal: integer): boolean?)?
events.on_leaving = nil

---Is told of each client that attaches or goes, guests too.
---@type fun(run: coord.State, name: string, attached: boolean, launch: integer, host: integer)?
events.on_attachment = nil

---@type table<integer, string> the attached workers, by the engine's number for them
local attached = { [0] = "main" }
local marks = { made = 0, seen = 0 }

---What happens to a process; each is given the event's two numbers and its value.
---@type table<string, fun(run: coord.State, home: coord.Process, ...: any)>
local OF_PROCESS = { started = lifecycle.started, output = output.take }

function OF_PROCESS.exited(run, home, code, signal, unstarted)
  local exit = { unstarted = unstarted }
  exit.code, exit.signal = code >= 0 and code or nil, signal > 0 and signal or nil
  local terminated = signal == SIGTERM or code == 128 + SIGTERM
  if not (terminated and not home.terminated and os.getenv("SLURM_JOB_ID")) then
    return lifecycle.exited(run, home, exit)
  end
  -- Slurm may signal every process of a job, and this one before its agent.
  process.background(true, function()
    run:await("run", function()
      return run.outcome
    end, ECHO_WITHIN)
    if run.by_launch[home.launch] then
      for _, member in ipairs(run.outcome and run.outcome.signal and living(home) or {}) do
        member.went, member.stop_order = nil, member.stop_order or run:tick()
      end
      lifecycle.exited(run, home, exit)
    end
  end)
end

---What a worker says, or what is seen of its attachment.
---@type table<string, fun(run: coord.State, member: coord.Member, value: any, b: integer)>
local OF_WORKER = {}

function OF_WORKER.attached(run, member)
  run.stirred = engine.now()
  member.attached, member.went, member.process.attached = true, nil, true
end

function OF_WORKER.detached(run, member)
  run.stirred = engine.now()
  if run.tracing then
    run.tracing:note_end(member)
  end
  member.attached, member.went = false, member.went or run:tick()
  if member.left then
    lifecycle.left(run, member)
  end
end

function OF_WORKER.left(_, member)
  member.left = not member.exiting
end

function OF_WORKER.exiting(_, member)
  member.exiting = true
end

function OF_WORKER.finished(run, member, state)
  member.finished, member.went = state or "completed", member.went or run:tick()
end

function OF_WORKER.fault(run, member, fault)
  if not member.fault then
    require("coord.supervisor.leaving").failed(run, member)
  end
  member.fault, member.went = fault, member.went or run:tick()
end

function OF_WORKER.heeds(_, member)
  member.heeding, member.heeded_at = member.launch, engine.now()
end

function OF_WORKER.meets(_, member)
  member.meeting = member.launch
end

function OF_WORKER.unwritten(_, member, message)
  local fault = { message = message }
  member.unsaved = { launch = member.launch, phrase = "has lost a write", fault = fault }
end

function OF_WORKER.withdrawn(_, member, object)
  member.withdrawn = { launch = member.launch, object = object }
end

function OF_WORKER.abandoned(_, member, what)
  member.abandoned = { launch = member.launch, what = what }
end

function OF_WORKER.result(_, member, result, bytes)
  member.result, member.gave_bytes = result, bytes == 1
end

function OF_WORKER.ready(run, member)
  if member.group.spec.ready == "call" then
    lifecycle.became_ready(run, member)
  end
end

OF_WORKER.state = lifecycle.reported

---@param run coord.State
---@param worker string
---@param point any[] name, value and step
local function record_metric(run, worker, point)
  run.directory:record(
    "metrics.jsonl",
    { worker = worker, name = point[1], value = point[2], step = point[3] }
  )
  if run.listeners.metric[1] then
    run:announce("metric", { worker = worker, name = point[1], value = point[2], step = point[3] })
  end
end

function OF_WORKER.stats(run, member, stats)
  member.stats = stats
  for _, name in ipairs { "samples_per_second", "batches_per_second", "polling_share" } do
    if stats.samples > 0 or stats.batches > 0 then
      record_metric(run, member.name, { name, stats[name] })
    end
  end
end

---@param run coord.State
---@param number integer
---@return coord.Host?
---@return integer? index
local function find_host(run, number)
  for i, host in ipairs(run.hosts) do
    if host.number == number then
      return host, i
    end
  end
end

---@param run coord.State
---@param number integer
---@param reason string
local function lose_host(run, number, reason)
  local host, index = find_host(run, number)
  if not host then
    run.departed[number] = true
    return
  end
  local state = host.leaving and "left" or "lost"
  reason = host.leaving and "it has left the run"
    or host.abandoned and "it is out of reach"
    or reason
  table.remove(run.hosts, index)
  host.lost = true
  run:notify("placement")
  run:record("host", { host = host.name, state = state, reason = reason })
  run:announce("host", { name = host.name, state = state })
  if host.has_script then
    console.say(host.leaving and "%s has left" or "host %s is lost: %s", host.name, reason)
  end
  local first, launches = nil, {}
  for launch in pairs(host.launches) do
    launches[#launches + 1] = launch
  end
  table.sort(launches)
  for _, launch in ipairs(launches) do
    local member = living(host.launches[launch])[1]
    lifecycle.exited(run, member.process, { lost = reason })
    first = first or member.ending
  end
  if host.own or #run.hosts == 0 then
    local phrase = ("lost the agent of its %s host: %s"):format(
      run.hosts[1] and "own" or "only",
      reason
    )
    first = first
      or { worker = "main", host = host.name, failed = true, phrase = phrase, order = run:tick() }
    run:conclude { status = "failed", first = first }
  end
end

---Two hosts that live have been out of each other's reach for `lost_after`.
---@param run coord.State
---@param numbers integer[]
---@param message string
local function note_outage(run, numbers, message)
  local first, second = find_host(run, numbers[1]), find_host(run, numbers[2])
  console.say("%s", message)
  for _, host in pairs { first, second } do
    host.severed_at = engine.now()
  end
  if first and second then
    run.severed[first.name .. "\0" .. second.name] = true
    run.severed[second.name .. "\0" .. first.name] = true
    local hosts = { first.name, second.name }
    table.sort(hosts)
    run:record("outage", { hosts = hosts, message = message })
  end
end

---@type table<integer, number> when each signal last came from an agent
local signalled_at = {}

---@param run coord.State
---@param number integer
---@param signal integer
local function take_agents_signal(run, number, signal)
  local host, name = find_host(run, number), sys.signal_name(signal)
  local ends_it = name == "SIGTERM" or name == "SIGINT"
  if not host and events.on_leaving then
    return ends_it and run:order_engine("dismiss", number)
  elseif host and ends_it and events.on_leaving and events.on_leaving(host, signal) then
    return
  elseif name == "SIGINT" or engine.now() - (signalled_at[signal] or -math.huge) > ECHO_WITHIN then
    signalled_at[signal] = engine.now()
    console.say(
      "%s was sent %s",
      host and host.has_script and "the agent of " .. host.name or "an agent",
      name
    )
    events.on_signal(run, signal)
  end
end

---@param run coord.State
---@param kind string
---@param subject integer
---@param a integer
---@param b integer
---@param value any
local function take(run, kind, subject, a, b, value)
  if OF_PROCESS[kind] then
    return run.by_launch[subject] and OF_PROCESS[kind](run, run.by_launch[subject], a, b, value)
  elseif kind == "host_lost" then
    return lose_host(
      run,
      subject,
      value == "its link has closed" and "its agent has ended" or value
    )
  elseif kind == "outage" then
    return note_outage(run, { subject, a }, value)
  elseif kind == "host_signal" then
    return take_agents_signal(run, subject, a)
  elseif kind == "lost_send" then
    return require("coord.diagnose.sends").note(run, a, b, value)
  elseif kind == "trace" then
    return run.tracing and run.tracing:take(value)
  end
  attached[subject] = kind == "attached" and value or attached[subject]
  local name = attached[subject]
  local member = run.members[name]
  if kind == "metric" then
    record_metric(run, name, value)
  elseif kind == "waiting" or kind == "at_barrier" then
    run:look_into(name, kind == "at_barrier")
  elseif kind == "refusing" then
    console.say("%s has turned a caller away: %s", name, value)
  elseif kind == "unseen" then
    console.say("%s: %s", name, value)
  elseif kind == "unanswered" then
    console.say("%s ends without the answer to its call %s", name, value)
  elseif kind == "abandoned" and not member then
    console.say("%s has gone while an asynchronous write of its waited for %s", name, value)
  elseif kind == "draining" and (member or name == "main") then
    require("coord.supervisor.leaving").draining(run, name, a)
  elseif name == "main" and kind == "heeds" then
    run.main_heeds = true
  elseif member and member.launch == a and OF_WORKER[kind] then
    OF_WORKER[kind](run, member, value, b)
  elseif name == "main" and kind == "result" then
    run.result = value
  elseif name == "main" and kind == "mark" then
    marks.seen = value
    run:notify("mark")
  end
  if events.on_attachment and (kind == "attached" or kind == "detached") then
    events.on_attachment(run, name, kind == "attached", a, b)
  end
end

---Runs for as long as the run does.
---@param run coord.State
function events.serve(run)
  while true do
    take(run, ops.control.event())
  end
end

---Waits until every event that the engine has had so far has been taken.
---@param run coord.State
function events.catch_up(run)
  marks.made = marks.made + 1
  local mark = marks.made
  ops.worker.report("mark", mark)
  run:await("mark", function()
    return marks.seen >= mark
  end)
end

return events
