-- A worker's life once it has a process: becoming ready, being stopped, ending, and being replaced.
--
--   pending -> starting -> (ready) -> running <-> paused -> completed | interrupted | error | lost
--
-- A worker that has ended is *settled* once it is known that no replacement is coming. Only then
-- does the engine retire it, so that barriers go on waiting for one that is.
local console = require "coord.run.console"
local directory = require "coord.run.directory"
local engine = require "coord.engine"
local fifo = require "coord.fifo"
local future = require "coord.future"
local names = require "coord.names"
local ops = require "coord.ops"
local process = require "coord.process"
local state = require "coord.run.state"
local sys = require "coord.sys"

local lifecycle = {}

local NOTICE, NOW = 1, 2

---Decides what follows a failure. The member is unsettled until it does.
---@type fun(run: coord.State, member: coord.Member)
lifecycle.on_failure = nil

---@param run coord.State
---@param member coord.Member
function lifecycle.settle(run, member)
  if member.settled then
    return
  end
  local group, ending = member.group, member.ending
  member.settled, member.held, group.unsettled = true, nil, group.unsettled - 1
  state.restand(member)
  run:order_engine(
    "retire",
    member.name,
    ending and ending.phrase or "was stopped",
    ending and ending.failed or false
  )
  run:notify(member.name)
  run:notify("placement")
  if group.unsettled == 0 then
    run:notify("run")
  end
end

---@param member coord.Member
function lifecycle.unsettle(member)
  if member.settled then
    member.settled, member.group.unsettled = false, member.group.unsettled + 1
    state.restand(member)
  end
end

---Hands a pending worker to the launcher, unless a restart holds it back.
---@param run coord.State
---@param member coord.Member
function lifecycle.offer(run, member)
  local group = member.group
  if member.state ~= "pending" or member.held then
    return
  elseif group.spec.external then
    run:look_into("main") -- a worker that is long in coming is a wait like any other
    return run:notify("placement")
  end
  if not member.queued then
    member.queued = true
    group.queue:push(member)
  end
  if not group.tended then
    group.tended = true
    table.insert(run.untended, group)
  end
  run:notify("placement")
end

---Makes a worker pending: a new one, or with `again` the next attempt of one that has ended.
---@param run coord.State
---@param member coord.Member
---@param again boolean
function lifecycle.expect(run, member, again)
  lifecycle.unsettle(member)
  member.last_failure = member.ending and member.ending.failed and member.ending
    or member.last_failure
  member.attempt = again and member.attempt + 1 or member.attempt
  member.ending, member.result, member.fault, member.finished, member.stats =
    nil, nil, nil, nil, nil
  member.went, member.stop_order, member.verdict, member.was_ready, member.excused =
    nil, nil, nil, nil, nil
  member.host, member.pid, member.ports, member.gpus = nil, nil, {}, {}
  member.tail, member.signals, member.helpers = {}, {}, {}
  member.dismissed, member.sent = nil, nil
  if again then
    run:order_engine("expect", member.name)
  end
  run:enter(member, "pending")
  lifecycle.offer(run, member)
end

---Starts a task that is cancelled when the member's process ends.
---@param member coord.Member
---@param body function
local function help(member, body)
  table.insert(member.helpers, future.spawn(true, body))
end

---@param run coord.State
---@param member coord.Member
---@param number integer
function lifecycle.kill(run, member, number)
  if member.launch and member.group.spec.external then
    member.signals[number] = true
    if number == state.SIGKILL then -- its process is not coord's to end: it is cut off
      lifecycle.exited(run, member, {})
    end
  elseif member.launch then
    member.signals[number] = true
    run:order_engine("signal", member.host.number, member.launch, number, true)
  end
end

---Ends a worker that has no process.
---@param run coord.State
---@param member coord.Member
---@param name string its state
---@param ending table
function lifecycle.end_unstarted(run, member, name, ending)
  ending.worker, ending.failed, ending.order = member.name, name == "error", run:tick()
  member.ending = ending
  run:enter(member, name)
end

---Stops a worker's process: a notice, then `stopped` and SIGTERM, and after the grace SIGKILL.
---@param run coord.State
---@param member coord.Member
---@param notice number seconds
function lifecycle.stop_process(run, member, notice)
  if not member.launch or member.signals[state.SIGTERM] or (member.stop_order and notice > 0) then
    return
  end
  member.stop_order = member.stop_order or run:tick()
  run:order_engine("stop", member.name, notice > 0 and NOTICE or NOW)
  help(member, function()
    if notice > 0 then
      ops.worker.sleep(notice)
      run:order_engine("stop", member.name, NOW)
    end
    if member.launch and not member.signals[state.SIGTERM] then
      lifecycle.kill(run, member, state.SIGTERM)
      ops.worker.sleep(run.plan.grace)
      console.say(
        "%s did not end within its grace of %g s, and is %s",
        member.name,
        run.plan.grace,
        member.group.spec.external and "cut off" or "killed"
      )
      lifecycle.kill(run, member, state.SIGKILL)
    end
  end)
end

---Stops a worker for good, whatever it is doing.
---@param run coord.State
---@param member coord.Member
---@param notice number
function lifecycle.stop(run, member, notice)
  member.held, member.dismissed = nil, member.dismissed or not member.settled
  if member.launch then
    return lifecycle.stop_process(run, member, notice)
  elseif member.state == "pending" then
    lifecycle.end_unstarted(
      run,
      member,
      "interrupted",
      { phrase = "was stopped before it started" }
    )
  end
  lifecycle.settle(run, member)
end

---Kills a worker as a failure of its own.
---@param run coord.State
---@param member coord.Member
---@param reason string
---@param phrase string
local function condemn(run, member, reason, phrase)
  if not member.stop_order or reason == "memory" then
    member.verdict, member.went = { reason = reason, phrase = phrase }, member.went or run:tick()
    lifecycle.kill(run, member, state.SIGKILL)
  end
end

---Whether those who come `after` it may start, given what it has said and its state.
---@param run coord.State
---@param member coord.Member
function lifecycle.became_ready(run, member)
  if member.state == "starting" and not member.group.spec.managed then
    run:enter(member, "running")
  end
  member.was_ready = true
  state.restand(member)
  run:notify(member.name)
  run:notify("placement")
end

---@param run coord.State
---@param member coord.Member
---@param probe { port: string, http: string?, timeout: number? }
local function await_service(run, member, probe)
  local port = member.ports[probe.port]
  local asked = { pid = member.pid, port = port, http = probe.http }
  local answered, ready =
    pcall(ops.rpc.call, member.host.agent, "coord.probe", asked, { timeout = probe.timeout })
  if answered and ready and member.pid == asked.pid and member.launch then
    lifecycle.became_ready(run, member)
  elseif not answered and ready.code == "timeout" then
    local sign = probe.http and ("answer %s on"):format(probe.http) or "listen on"
    condemn(
      run,
      member,
      "unready",
      ("did not %s its port '%s' (%d) within %g s"):format(sign, probe.port, port, probe.timeout)
    )
  end
end

---@param run coord.State
---@param member coord.Member
---@param pid integer
function lifecycle.started(run, member, pid)
  local spec = member.group.spec
  member.pid = pid
  if spec.memory then
    help(member, function()
      local bytes =
        ops.rpc.call(member.host.agent, "coord.watch_memory", { pid = pid, limit = spec.memory })
      if bytes and member.pid == pid then
        condemn(
          run,
          member,
          "memory",
          ("passed its memory limit of %s, and was killed at %s"):format(
            names.size(spec.memory),
            names.size(bytes)
          )
        )
      end
    end)
  end
  if type(spec.ready) == "table" then
    help(member, function()
      await_service(run, member, spec.ready --[[@as table]])
    end)
  elseif spec.ready == "started" and not spec.managed then
    lifecycle.became_ready(run, member)
  end
end

---A managed worker has said what state it is in.
---@param run coord.State
---@param member coord.Member
---@param name string
function lifecycle.reported(run, member, name)
  local spec = member.group.spec
  if member.state ~= name then
    run:enter(member, name)
  end
  if spec.ready == "started" and (name == "running" or spec.manual) then
    lifecycle.became_ready(run, member)
  end
end

---Gives back what was reserved for a worker.
---@param member coord.Member
function lifecycle.release(member)
  local host = member.host
  if not host or not member.reservation then
    return
  end
  host:account(member.reservation, -1)
  host.local_ranks[member.group.name][member.local_rank] = nil
  member.reservation = nil
  if next(member.ports) then
    future.spawn(true, ops.rpc.call, host.agent, "coord.free_ports", member.ports)
  end
end

---@param member coord.Member
---@param exit { code: integer?, signal: integer?, unstarted: string?, lost: string? }
---@return string? reason nil if it did not fail
---@return string phrase
local function judge(member, exit)
  if exit.lost then
    return "lost", ("was lost with its host: %s"):format(exit.lost)
  elseif exit.unstarted then
    return "start", ("could not be started: %s"):format(exit.unstarted)
  elseif member.verdict then
    return member.verdict.reason, member.verdict.phrase
  elseif member.fault then
    return "error", "raised an error"
  elseif exit.signal then
    local origin = exit.signal == member.sent and " from run:signal"
      or exit.signal == state.SIGKILL
        and " from outside coord (a kill -9, or the system out of memory)"
    return "signal", ("was killed by %s%s"):format(sys.signal_name(exit.signal), origin or "")
  elseif exit.code and exit.code ~= 0 then
    return "exit", ("exited with status %d"):format(exit.code)
  end
  return nil, "completed"
end

---Whether it ended because it was told to, and had not begun to go before that.
---@param member coord.Member
---@param exit { code: integer?, signal: integer?, lost: string? }
---@return boolean
local function was_stopped(member, exit)
  if member.finished == "interrupted" then
    return true
  elseif not member.stop_order or member.verdict or exit.lost then
    return false
  elseif not member.went or member.went > member.stop_order then
    return true
  end
  local by_us = member.signals[exit.signal or (exit.code or 0) - 128]
  return by_us and not member.finished and not member.fault or false
end

---The worker's process is gone.
---@param run coord.State
---@param member coord.Member
---@param exit { code: integer?, signal: integer?, unstarted: string?, lost: string? }
function lifecycle.exited(run, member, exit)
  local first = run.outcome and run.outcome.first
  local lost = first and first.fault and first.fault.code == "peer_lost" and first.fault.worker
  if first and lost == member.name and (member.fault or {}).code ~= "stopped" then
    -- A peer saw it go before the coordinator did.
    member.went = math.min(member.went or math.huge, first.order - 1)
  end
  local stopped = was_stopped(member, exit)
  if member.finished and member.signals[exit.signal] then
    exit = { code = 0 } -- its work was done before the signal came
  end
  local reason, phrase = judge(member, exit)
  for _, helper in ipairs(member.helpers) do
    helper:cancel()
  end
  lifecycle.release(member)
  run.by_launch[member.launch], member.host.launches[member.launch] = nil, nil
  member.launch, member.attached = nil, nil
  member.ending = {
    worker = member.name,
    host = member.host.name,
    pid = member.pid,
    failed = reason ~= nil and not stopped,
    reason = reason,
    phrase = stopped and "was stopped" or phrase,
    exit_code = exit.code,
    signal = exit.signal,
    fault = member.fault,
    tail = member.tail,
    order = member.went or run:tick(),
  }
  local fault = member.fault
  if fault and fault.code ~= "stopped" then
    run.directory:append(
      directory.log_name(member.name),
      ("error: %s\n%s\n"):format(fault.message, fault.traceback or "")
    )
  end
  run:enter(
    member,
    stopped and "interrupted" or exit.lost and "lost" or reason and "error" or "completed"
  )
  run:notify("exit")
  run:notify("placement")
  if member.held then
    return
  elseif member.ending.failed and not run.outcome and not member.stop_order then
    member.held = {}
    process.background(true, lifecycle.on_failure, run, member)
  else
    lifecycle.settle(run, member)
  end
end

---@param run coord.State
---@param group coord.Group
---@param rank integer
local function add_member(run, group, rank)
  local member = group.members[rank + 1]
  if member then
    return lifecycle.expect(run, member, true)
  end
  member = {
    name = ("%s/%d"):format(group.name, rank),
    group = group,
    rank = rank,
    attempt = 0,
    state = "new",
    settled = true,
    ports = {},
    gpus = {},
    tail = {},
    signals = {},
    helpers = {},
    since = engine.now(),
  }
  group.members[rank + 1], run.members[member.name] = member, member
  run.directory:touch(directory.log_name(member.name))
  lifecycle.expect(run, member, false)
end

---Changes a group's size. The ranks that it gains must have no process.
---@param run coord.State
---@param group coord.Group
---@param count integer
---@param schedules table<integer, integer[][][]>
function lifecycle.resize(run, group, count, schedules)
  local before = group.count
  group.count, group.schedules = count, schedules
  run:record_group(group)
  for rank = count, before - 1 do
    lifecycle.stop(run, group.members[rank + 1], run.plan.notice)
    state.restand(group.members[rank + 1])
  end
  run:notify("placement")
  run:order_engine("group", group.name, count)
  for rank = before, count - 1 do
    add_member(run, group, rank)
  end
end

---@param run coord.State
---@param name string
---@param spec coord.GroupSpec
---@param route? coord.Route
---@return coord.Group group with no workers yet
function lifecycle.add_group(run, name, spec, route)
  local group = run.groups[name]
    or {
      name = name,
      number = #run.order + 1,
      count = 0,
      members = {},
      unsettled = 0,
      pending = 0,
      standings = { awaited = 0, hopeless = 0 },
      queue = fifo.new(),
      declined = {},
      restarts = 0,
      spent = fifo.new(),
    }
  group.spec, group.route, group.retired = spec, route, nil
  group.policies = { restart = { spec.restart }, placement = { spec.placement } }
  if not run.groups[name] then
    run.groups[name] = group
    table.insert(run.order, group)
  end
  return group
end

return lifecycle
