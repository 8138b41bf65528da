-- The engine's events, taken one at a time and in order. engine/core/control.h lists them.
local console = require "coord.run.console"
local directory = require "coord.run.directory"
local engine = require "coord.engine"
local lifecycle = require "coord.run.lifecycle"
local ops = require "coord.ops"
local process = require "coord.process"
local sys = require "coord.sys"

local events = {}

local TAIL_LINES, TAIL_WIDTH = 20, 500
-- A scheduler sends a signal to every agent. Those that come this close together are one.
local ECHO_WITHIN = 1
local SIGTERM = require("coord.run.state").SIGTERM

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

---What happens to a worker's process; each is given the event's two numbers and its value.
---@type table<string, fun(run: coord.State, member: coord.Member, ...: any)>
local OF_PROCESS = {}

function OF_PROCESS.started(run, member, pid)
  lifecycle.started(run, member, pid)
end

function OF_PROCESS.exited(run, member, code, signal, unstarted)
  local exit, launch = { unstarted = unstarted }, member.launch
  exit.code, exit.signal = code >= 0 and code or nil, signal > 0 and signal or nil
  local terminated = signal == SIGTERM or code == 128 + SIGTERM
  if not (terminated and not member.signals[SIGTERM] and os.getenv("SLURM_JOB_ID")) then
    return lifecycle.exited(run, member, exit)
  end
  -- Slurm may signal every process of a job, and this one before its agent.
  process.background(true, function()
    run:await("run", function()
      return run.outcome
    end, ECHO_WITHIN)
    if member.launch == launch then
      if run.outcome and run.outcome.signal then
        member.went, member.stop_order = nil, member.stop_order or run:tick()
      end
      lifecycle.exited(run, member, exit)
    end
  end)
end

function OF_PROCESS.output(run, member, stream, partial, text)
  local tag = "[" .. member.name .. "] "
  if partial == 1 then
    return console.redraw(stream, member.name, tag .. text)
  end
  run.directory:append(directory.log_name(member.name), text)
  console.write(stream, tag .. text:sub(1, -2):gsub("\n", "\n" .. tag) .. "\n")
  local tail = member.tail
  for line in text:sub(-TAIL_LINES * TAIL_WIDTH):gmatch("([^\n]*)\n") do
    tail[#tail + 1] = line:find("%S") and line:sub(1, TAIL_WIDTH) or nil
  end
  if #tail > TAIL_LINES then
    member.tail = table.move(tail, #tail - TAIL_LINES + 1, #tail, 1, {})
  end
end

---What a worker says, or what is seen of its attachment.
---@type table<string, fun(run: coord.State, member: coord.Member, value: any)>
local OF_WORKER = {}

function OF_WORKER.attached(_, member)
  member.attached, member.went = true, nil
end

function OF_WORKER.detached(run, member)
  member.attached, member.went = false, member.went or run:tick()
end

function OF_WORKER.finished(run, member, state)
  member.finished, member.went = state or "completed", member.went or run:tick()
end

function OF_WORKER.fault(run, member, fault)
  member.fault, member.went = fault, member.went or run:tick()
end

function OF_WORKER.result(_, member, result)
  member.result = result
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
  reason = host.leaving and "it has left the run" or reason
  table.remove(run.hosts, index)
  host.lost = true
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
    local member = host.launches[launch]
    lifecycle.exited(run, member, { lost = reason })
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
  elseif kind == "host_signal" then
    return take_agents_signal(run, subject, a)
  end
  attached[subject] = kind == "attached" and value or attached[subject]
  local name = attached[subject]
  local member = run.members[name]
  if kind == "metric" then
    record_metric(run, name, value)
  elseif kind == "waiting" then
    run:look_into(name)
  elseif member and member.launch == a and OF_WORKER[kind] then
    OF_WORKER[kind](run, member, value)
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
