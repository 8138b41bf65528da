-- The engine's events, taken one at a time and in order; engine/core/hub/events.h lists them. Most
-- become events of the supervisor. Output, metrics and traces go straight to the run directory.
local console = require "coord.rundir.console"
local drains = require "coord.coordinator.drains"
local engine = require "coord.engine"
local external = require "coord.control.external"
local guests = require "coord.diagnose.guests"
local losses = require "coord.diagnose.losses"
local notices = require "coord.control.notice"
local ops = require "coord.runtime.ops"
local output = require "coord.rundir.output"
local process = require "coord.runtime.process"
local progress = require "coord.diagnose.progress"
local queries = require "coord.supervisor.model"
local remote = require "coord.control.remote"
local signals = require "coord.control.signals"
local topologies = require "coord.policy.topologies"
local unfinished = require "coord.diagnose.unfinished"
local warm = require "coord.control.warm"

local events = {}

---Events about the run, its hosts and its processes; each is given the subject, a, b and the value.
---@type table<string, fun(run: coord.Run, subject: integer, ...: any): any>
local OF_RUN = {}

function OF_RUN.started(run, launch, pid)
  warm.note_start(launch, pid)
  run:dispatch { type = "started", launch = launch, pid = pid }
end

function OF_RUN.output(run, launch, stream, partial, text)
  local writer = run.model.processes[launch]
  if writer then
    output.take(run.directory, writer, stream, partial, text)
  elseif partial == 0 then
    warm.hold_output(launch, stream, text)
  end
end

function OF_RUN.exited(run, launch, code, signal, unstarted)
  warm.note_exit(run, launch)
  local model, exit = run.model, { unstarted = unstarted }
  exit.code, exit.signal = code >= 0 and code or nil, signal > 0 and signal or nil
  local event = { type = "exited", launch = launch, exit = exit }
  local terminated = signal == queries.SIGTERM or code == 128 + queries.SIGTERM
  local unasked = terminated and not (model.processes[launch] or {}).terminated
  if not (unasked and os.getenv("SLURM_JOB_ID")) then
    return run:dispatch(event)
  end
  -- Slurm may signal every process of a job, and this one before its agent.
  process.background(true, function()
    run:await("run", function()
      return model.outcome
    end, signals.SAME_WITHIN)
    event.stopped = model.outcome and model.outcome.signal ~= nil
    run:dispatch(event)
  end)
end

function OF_RUN.host_lost(run, host, _, _, reason)
  run:dispatch { type = "host_lost", host = host, reason = reason }
end

function OF_RUN.outage(run, host, other, _, message)
  run:dispatch { type = "outage", hosts = { host, other }, message = message }
end

OF_RUN.host_signal = signals.take_from_agent

function OF_RUN.lost_send(run, _, sender, receiver, told)
  losses.note_send(run, sender, receiver, told)
end

function OF_RUN.dropped(_, _, _, _, text)
  console.say("%s", text)
end

function OF_RUN.members(run, team, _, _, names)
  unfinished.note_members(run, team, names)
end

function OF_RUN.gossip(run, _, _, _, group)
  topologies.note_gossip(run, run.model.groups[group])
end

function OF_RUN.trace(run, _, _, _, batch)
  return run.tracing and run.tracing:take(batch)
end

---What is done about a report of any client, beside what the supervisor does about a worker's.
---@type table<string, fun(run: coord.Run, name: string, value: any, a: integer, b: integer): any>
local OF_CLIENT = {}

function OF_CLIENT.metric(run, name, point)
  local record = { worker = name, name = point[1], value = point[2], step = point[3] }
  run.directory:record("metrics.jsonl", record)
  if run.listeners.metric[1] then
    run:announce("metric", { worker = name, name = point[1], value = point[2], step = point[3] })
  end
end

function OF_CLIENT.stats(run, name, stats, launch)
  local counted = stats.samples > 0 or stats.batches > 0
  for _, rate in ipairs { "samples_per_second", "batches_per_second", "polling_share" } do
    if counted and (run.model.members[name] or {}).launch == launch then
      OF_CLIENT.metric(run, name, { rate, stats[rate] }, launch, 0)
    end
  end
end

function OF_CLIENT.waiting(run, name)
  guests.note_waiting(name)
  run:look_into(name)
end

function OF_CLIENT.at_barrier(run, name)
  guests.note_waiting(name)
  run:look_into(name, true)
end

for kind, text in pairs {
  refusing = "%s has turned a caller away: %s",
  unseen = "%s: %s",
  unanswered = "%s ends without the answer to its call %s",
} do
  OF_CLIENT[kind] = function(_, name, what)
    console.say(text, name, what)
  end
end

function OF_CLIENT.abandoned(run, name, what)
  if not run.model.members[name] then
    console.say("%s has gone while an asynchronous write of its waited for %s", name, what)
  end
end

function OF_CLIENT.latecomer(run, name, team, launch)
  local text = "%s ends here, and runs nothing after its loop: the rest of team '%s' has completed"
  console.say(text, name, team)
  return run.model.members[name] and unfinished.note_latecomer(run.model.members[name], launch)
end

function OF_CLIENT.draining(run, name, _, launch)
  return (name == "main" or run.model.members[name]) and drains.watch(run, name, launch)
end

---@param run coord.Run
---@param name string
---@param attached boolean
---@param launch integer
---@param host integer
local function note_attachment(run, name, attached, launch, host)
  run.attached[name] = attached or nil
  external.note(run, name, attached, launch, host)
  if not attached then
    remote.forget(name)
    guests.forget(run, name)
  end
  if run.followers and not attached then
    require("coord.control.followers").forget(run, name)
  end
  if run.pool then
    require("coord.pool").note(run.pool, name, attached)
  end
end

function OF_CLIENT.attached(run, name, _, launch, host)
  note_attachment(run, name, true, launch, host)
end

function OF_CLIENT.detached(run, name, _, launch, host)
  note_attachment(run, name, false, launch, host)
end

---@param run coord.Run
---@param kind string
---@param value any
local function take_from_main(run, kind, value)
  if kind == "heeds" then
    run.main_heeds = true
  elseif kind == "result" then
    run.result = value
  elseif kind == "mark" then
    run.marks.seen = value
    run:notify("mark")
  end
end

---@param run coord.Run
---@param member coord.Member
---@param kind string
---@param value any
---@param b integer
local function take_from_worker(run, member, kind, value, b)
  if kind == "attached" or kind == "detached" then
    run.stirred = engine.now()
  end
  if kind == "detached" and run.tracing then
    run.tracing:note_end(member)
  end
  local event = { type = "report", worker = member.name, launch = member.launch, kind = kind }
  event.value, event.flag = value, b == 1
  run:dispatch(event)
  if kind == "heeds" and member.stop and member.stop.phase == "notice" then
    notices.give(run, member)
  end
end

-- The reports that come too often, and matter too little, to go through the supervisor.
local UNSUPERVISED =
  { metric = true, progress = true, waiting = true, at_barrier = true, draining = true }

---Runs for as long as the run does.
---@param run coord.Run
function events.serve(run)
  local names = { [0] = "main" } -- of the clients, by the engine's numbers for them
  while true do
    local kind, subject, a, b, value = ops.control.event()
    if OF_RUN[kind] then
      OF_RUN[kind](run, subject, a, b, value)
    else
      names[subject] = kind == "attached" and value or names[subject]
      local name = names[subject]
      local member = run.model.members[name]
      if name == "main" then
        take_from_main(run, kind, value)
      elseif member and member.launch == a and not UNSUPERVISED[kind] then
        take_from_worker(run, member, kind, value, b)
      elseif member and member.launch == a and (kind == "metric" or kind == "progress") then
        progress.note(run, member)
      end
      if OF_CLIENT[kind] then
        OF_CLIENT[kind](run, name, value, a, b)
      end
    end
  end
end

return events
