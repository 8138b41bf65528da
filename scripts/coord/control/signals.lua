-- Signals to the coordinator or to an agent. The first stops the run, and a second Ctrl-C kills it.
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local inquiry = require "coord.diagnose.inquiry"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local sys = require "coord.sys"

local signals = {}

-- A scheduler sends its signal to every agent. Those that come within this many seconds are one.
signals.SAME_WITHIN = 1

local STOPS = { SIGINT = true, SIGTERM = true, SIGHUP = true }

---@type table<integer, number> when each signal last came from an agent
local came_at = {}

---A host that is out of reach cannot say that its workers are killed. Its agent kills them itself.
---@param run coord.Run
local function abandon_unreached(run)
  local model = run.model
  while model.unsettled.all > 0 or next(model.processes) do
    local unreached = inquiry.unreached()
    for _, host in ipairs(model.hosts) do
      if unreached[host.name] then
        run:dispatch { type = "host_abandoned", host = host.number }
      end
    end
    ops.worker.sleep(0.1)
  end
end

---@param run coord.Run
---@param number integer
function signals.take(run, number)
  local name, outcome = sys.signal_name(number), run.model.outcome
  local is_ctrl_c = name == "SIGINT"
  run:record("signal", { signal = name })
  run:announce("signal", name)
  if not STOPS[name] then
    return
  elseif is_ctrl_c and outcome and run.signalled then
    console.say("killing everything")
    run:dispatch { type = "kill_all" }
    process.background(true, abandon_unreached, run)
  elseif not outcome or is_ctrl_c then
    console.say("stopping on %s%s", name, is_ctrl_c and "; Ctrl-C again kills at once" or "")
    run.signalled = true
    run:dispatch { type = "conclude", status = "interrupted", signal = number }
  end
end

---In a cluster, a signal to an agent may mean only that its host is to leave.
---@param run coord.Run
---@param host_number integer
---@param number integer
function signals.take_from_agent(run, host_number, number)
  local host, name = run.model.numbered[host_number], sys.signal_name(number)
  local ends_it = name == "SIGTERM" or name == "SIGINT"
  if run.cluster and not host then
    return ends_it and run:order("dismiss", host_number)
  elseif run.cluster and ends_it and run.cluster:may_leave(host, name) then
    return
  elseif
    name == "SIGINT" or engine.now() - (came_at[number] or -math.huge) > signals.SAME_WITHIN
  then
    came_at[number] = engine.now()
    local who = host and host.has_script and "the agent of " .. host.name or "an agent"
    console.say("%s was sent %s", who, name)
    signals.take(run, number)
  end
end

---Takes the coordinator's own signals, for as long as the run lasts.
---@param run coord.Run
---@param descriptor integer
function signals.serve(run, descriptor)
  while true do
    ops.worker.poll(descriptor)
    for number in (sys.read(descriptor) or ""):gmatch(".") do
      signals.take(run, number:byte())
    end
  end
end

return signals
