-- A worker's life once it has a process: becoming ready, being stopped, ending, and being replaced.
--
--   pending -> starting -> (ready) -> running <-> paused -> completed | interrupted | error | lost
--
-- A worker that has ended is *settled* once it is known that no replacement is coming. Only then
-- does the engine retire it, so that barriers go on waiting for one that is.
local columns = require "coord.runtime.columns"
local console = require "coord.rundir.console"
local directory = require "coord.rundir.directory"
local ending = require "coord.supervisor.ending"
local engine = require "coord.engine"
local fifo = require "coord.runtime.fifo"
local future = require "coord.runtime.future"
local linked = require "coord.runtime.linked"
local names = require "coord.runtime.names"
local notices = require "coord.supervisor.notice"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local state = require "coord.supervisor.state"

local lifecycle = {}

local NOTICE, NOW = 1, 2

---Decides what follows a failure. The member is unsettled until it does.
---@type fun(run: coord.State, member: coord.Member)
lifecycle.on_failure = nil

---@param run coord.State
---@param member coord.Member
---@param settled boolean the opposite of what it was
local function set_settled(run, member, settled)
  local group, counts, change = member.group, run.unsettled, settled and -1 or 1
  member.settled, group.unsettled = settled, group.unsettled + change
  if not settled then
    member.vital = not group.spec.daemon
  end
  counts.all, counts.vital = counts.all + change, counts.vital + (member.vital and change or 0)
  run:restand(member)
end

---@param run coord.State
---@param member coord.Member
function lifecycle.settle(run, member)
  if member.settled then
    return
  end
  local group, last = member.group, member.ending
  member.held = nil
  set_settled(run, member, true)
  run:order_engine(
    "retire",
    member.name,
    last and last.phrase or "was stopped",
    last and last.failed or false
  )
  run:notify(member.name)
  run:notify("placement")
  if group.unsettled == 0 then
    run:notify("run")
  end
end

---@param run coord.State
---@param member coord.Member
function lifecycle.unsettle(run, member)
  if member.settled then
    set_settled(run, member, false)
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
  run:notify(group)
  run:notify("placement")
end

---Makes a worker pending: a new one, or with `again` the next attempt of one that has ended.
---@param run coord.State
---@param member coord.Member
---@param again boolean
function lifecycle.expect(run, member, again)
  lifecycle.unsettle(run, member)
  member.last_failure = member.ending and member.ending.failed and member.ending
    or member.last_failure
  member.attempt = again and member.attempt + 1 or member.attempt
  member.ending, member.result, member.fault, member.finished, member.stats =
    nil, nil, nil, nil, nil
  member.went, member.stop_order, member.verdict, member.was_ready, member.excused =
    nil, nil, nil, nil, nil
  member.host, member.pid, member.ports, member.gpus = nil, nil, {}, {}
  member.tail, member.signals, member.helpers = {}, {}, {}
  member.dismissed, member.sent, member.process, member.left, member.exiting =
    nil, nil, nil, nil, nil
  if again then
    run:order_engine("expect", member.name)
  end
  run:enter(member, "pending")
  lifecycle.offer(run, member)
end

---Starts a task that is cancelled when the member ends.
---@param member coord.Member
---@param body function
function lifecycle.help(member, body)
  table.insert(member.helpers, future.spawn(true, body))
end

---SIGTERM is for a whole process, so it waits until it is due to all who are still in that.
---@param run coord.State
---@param home coord.Process
local function terminate_if_due(run, home)
  if home.spared == 0 and not home.terminated then
    home.terminated = true
    run:order_engine("signal", home.host.number, home.launch, state.SIGTERM, true)
  end
end

---@param run coord.State
---@param member coord.Member
---@param number integer SIGTERM, once; or SIGKILL
function lifecycle.kill(run, member, number)
  local home = member.launch and member.process
  if not home then
    return
  end
  member.signals[number] = true
  if member.group.spec.external then -- its process is not coord's to end: it is cut off
    return number == state.SIGKILL and lifecycle.exited(run, home, {})
  elseif number == state.SIGTERM then
    home.spared = home.spared - 1
    return terminate_if_due(run, home)
  elseif not home.condemned then
    home.condemned = member
    run:order_engine("signal", home.host.number, home.launch, number, true)
  end
end

---Ends a worker that has no process.
---@param run coord.State
---@param member coord.Member
---@param name string its state
---@param how table its ending
function lifecycle.end_unstarted(run, member, name, how)
  how.worker, how.failed, how.order = member.name, name == "error", run:tick()
  member.ending = how
  run:enter(member, name)
  run:notify(member.group)
end

---Sends a worker SIGTERM, and after the grace SIGKILL. For one of its helpers.
---@param run coord.State
---@param member coord.Member
function lifecycle.terminate(run, member)
  if not member.launch or member.signals[state.SIGTERM] then
    return
  end
  lifecycle.kill(run, member, state.SIGTERM)
  ops.worker.sleep(run.plan.grace)
  console.say(
    "%s did not end within its grace of %g s, and is %s",
    member.name,
    run.plan.grace,
    member.group.spec.external and "cut off"
      or member.process.spared > 0 and "killed, with the others in its process"
      or "killed"
  )
  lifecycle.kill(run, member, state.SIGKILL)
end

---Stops a worker's process: a notice, then `stopped` and SIGTERM, and after the grace SIGKILL.
---@param run coord.State
---@param member coord.Member
---@param notice? number seconds; nil for as long as workers need to finish their steps
function lifecycle.stop_process(run, member, notice)
  local launch, first = member.launch, not member.stop_order
  if not launch or member.signals[state.SIGTERM] or (not first and notice ~= 0) then
    return
  end
  member.stop_order = member.stop_order or run:tick()
  run:order_engine("stop", member.name, notice == 0 and NOW or NOTICE)
  if notice ~= 0 then
    notices.give(run, member)
  end
  if first then
    notices.tell_if_slow(run, member.name, function()
      return member.launch == launch
    end)
  end
  lifecycle.help(member, function()
    if not notice then
      notices.await(run)
      local home = member.process --[[@as coord.Process]]
      -- It learns of the stop from coord, and SIGTERM could only cut its saving short.
      home.terminated = home.terminated or member.heeding == launch and not home.members[2]
    elseif notice > 0 then
      ops.worker.sleep(notice)
    end
    if notice ~= 0 then
      run:order_engine("stop", member.name, NOW)
    end
    lifecycle.terminate(run, member)
  end)
end

---Stops a worker for good, whatever it is doing.
---@param run coord.State
---@param member coord.Member
---@param notice? number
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
  run:restand(member)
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

---The limit is on a process, and is that of all its workers together.
---@param run coord.State
---@param home coord.Process
---@param pid integer
---@param limit integer
local function watch_memory(run, home, pid, limit)
  local bytes = ops.rpc.call(home.host.agent, "coord.watch_memory", { pid = pid, limit = limit })
  local member, phrase =
    state.living(home)[1], "passed its memory limit of %s, and was killed at %s"
  if bytes and member then
    condemn(run, member, "memory", phrase:format(names.size(limit), names.size(bytes)))
  end
end

---@param run coord.State
---@param home coord.Process
---@param pid integer
function lifecycle.started(run, home, pid)
  local spec = home.members[1].group.spec
  if spec.memory then
    local limit = math.floor(math.min(1.0 * spec.memory * #home.members, 2 ^ 62))
    home.watching = future.spawn(true, watch_memory, run, home, pid, limit)
  end
  for _, member in ipairs(state.living(home)) do
    member.pid = pid
    if type(spec.ready) == "table" then
      lifecycle.help(member, function()
        await_service(run, member, spec.ready --[[@as table]])
      end)
    elseif spec.ready == "started" and not spec.managed then
      lifecycle.became_ready(run, member)
    end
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
  local taken = host.local_ranks[member.group.name]
  taken[member.local_rank] = nil
  host.local_ranks[member.group.name] = next(taken) and taken or nil
  member.reservation = nil
  if next(member.ports) then
    future.spawn(true, ops.rpc.call, host.agent, "coord.free_ports", member.ports)
  end
end

---A worker that is stopped does not fail, but it may not have saved. After a failure the report
---says enough, and a group's like losses are told once.
---@param run coord.State
---@param member coord.Member
---@param launch integer
local function tell_of_loss(run, member, launch)
  local phrase, unsaved = ending.loss_of(member, launch)
  local after_failure = member.held or run.outcome and run.outcome.status == "failed"
  local kind = phrase and phrase:gsub("%d+", "")
  if kind and not after_failure and member.group.told_error ~= kind then
    member.group.told_error = kind
    console.say("%s %s", member.name, phrase)
  end
  if unsaved then
    member.unsaved = { launch = launch, phrase = "has not saved", fault = member.fault }
  end
end

---@param run coord.State
---@param member coord.Member
---@param exit coord.Exit
local function conclude(run, member, exit)
  local home = member.process --[[@as coord.Process]]
  local how, name = ending.of(run, member, exit)
  member.ending = how
  for _, helper in ipairs(member.helpers) do
    helper:cancel()
  end
  lifecycle.release(member)
  member.launch, member.attached, home.living = nil, nil, home.living - 1
  home.spared = home.spared - (member.signals[state.SIGTERM] and 0 or 1)
  local fault = member.fault
  if fault and fault.code ~= "stopped" then
    run.directory:append(
      directory.log_name(member.name),
      columns.clean_message(("error: %s\n%s\n"):format(fault.message, fault.traceback or ""))
    )
  end
  if name == "interrupted" then
    tell_of_loss(run, member, home.launch)
  end
  run:enter(member, name)
  run:notify("exit")
  run:notify("placement")
end

---Settles those that have ended together, or has one decision made for all of them that failed.
---@param run coord.State
---@param members coord.Member[]
local function follow_up(run, members)
  local hold = { members = {} }
  for _, member in ipairs(members) do
    local failed = member.ending.failed and not run.outcome and not member.stop_order
    if failed and not member.held then
      member.held = hold
      table.insert(hold.members, member)
    elseif not member.held then
      lifecycle.settle(run, member)
    end
  end
  return hold.members[1]
    and process.background(true, function()
      for _, member in ipairs(hold.members) do
        if member.held == hold then
          lifecycle.on_failure(run, member)
        end
      end
    end)
end

---A worker has left a shared process. The last to do so ends only with the process, so that
---whoever has seen the end of all of them knows that it has been reaped.
---@param run coord.State
---@param member coord.Member
function lifecycle.left(run, member)
  if member.process.living > 1 then
    conclude(run, member, ending.on_leaving(member))
    terminate_if_due(run, member.process)
    follow_up(run, { member })
  end
end

---A process is gone, and with it the workers that were still in it.
---@param run coord.State
---@param home coord.Process
---@param exit coord.Exit
function lifecycle.exited(run, home, exit)
  local members, shared = state.living(home), home.members[2] ~= nil
  local culprit = shared and ending.culprit(home, exit) or nil
  run.by_launch[home.launch], home.host.launches[home.launch] = nil, nil
  if home.watching then
    home.watching:cancel()
  end
  for i, member in ipairs(members) do
    if member == culprit then
      table.insert(members, 1, table.remove(members, i))
    end
  end
  local with = {}
  for i, member in ipairs(members) do
    conclude(run, member, shared and ending.share_of(member, exit, culprit) or exit)
    if i > 1 and member.ending.failed and not member.fault then
      member.ending.culprit, with[#with + 1] = culprit and culprit.name, member.name
    end
  end
  members[1].ending.with = with[1] and with
  follow_up(run, members)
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
  group.count, group.schedules, run.size = count, schedules, run.size + count - before
  group.failure = count <= before and group.failure or nil
  run:record_group(group)
  for rank = count, before - 1 do
    lifecycle.stop(run, group.members[rank + 1], run.plan.notice)
    run:restand(group.members[rank + 1])
  end
  run:notify("placement")
  run:order_engine("group", group.name, count)
  for rank = before, count - 1 do
    add_member(run, group, rank)
  end
end

---Enters a group in the run's indexes, or takes it out.
---@param run coord.State
---@param group coord.Group
---@param action "add" | "remove"
local function index(run, group, action)
  local world = type(group.spec.torch) == "string" and group.spec.torch or nil
  for sets, key in pairs { [run.worlds] = world, [run.namespaces] = group.namespace } do
    local set = sets[key] or linked.new()
    set[action](set, group)
    sets[key] = set.size > 0 and set or nil
  end
end

---@param run coord.State
---@param name string
---@param spec coord.GroupSpec
---@param route? coord.Route
---@param namespace? string
---@return coord.Group group with no workers yet
function lifecycle.add_group(run, name, spec, route, namespace)
  local group = run.groups[name]
  local policies = { restart = { spec.restart }, placement = { spec.placement } }
  if group then
    index(run, group, "remove")
  else
    run.made = run.made + 1
    group = {
      spec = spec,
      policies = policies,
      schedules = {},
      name = name,
      number = run.made,
      count = 0,
      members = {},
      unsettled = 0,
      pending = 0,
      standings = { awaited = 0, hopeless = 0 },
      queue = fifo.new(),
      declined = {},
      restarts = 0,
      spent = fifo.new(),
      watches = {},
    }
    run.groups[name] = group
    table.insert(run.order, group)
  end
  group.spec, group.route, group.retired, group.namespace = spec, route, nil, namespace
  group.policies = policies
  index(run, group, "add")
  return group
end

---Drops all that the run has of a group whose workers have all ended.
---@param run coord.State
---@param group coord.Group
function lifecycle.forget(run, group)
  if group.count > 0 then
    lifecycle.resize(run, group, 0, {})
  end
  run:order_engine("group", group.name, 0, true)
  index(run, group, "remove")
  for _, member in ipairs(group.members) do
    run.members[member.name] = nil
  end
  run.groups[group.name], group.members, group.retired = nil, {}, true
  run.forgotten = run.forgotten + 1
  if 2 * run.forgotten > #run.order then
    local kept = {}
    for _, each in ipairs(run.order) do
      kept[#kept + 1] = run.groups[each.name] == each and each or nil
    end
    run.order, run.forgotten = kept, 0
  end
end

return lifecycle
