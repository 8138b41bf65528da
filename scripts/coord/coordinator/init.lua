-- One run from start to end: the groups start and `main` runs; when both are done, or something
-- ends the run early, everything is stopped and the result is written.
local budgets = require "coord.runtime.budget"
local capture = require "coord.rundir.capture"
local console = require "coord.rundir.console"
local directory = require "coord.rundir.directory"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local events = require "coord.supervisor.events"
local external = require "coord.control.external"
local future = require "coord.runtime.future"
local handle = require "coord.control.handle"
local home = require "coord.cluster.local_host"
local launcher = require "coord.supervisor.launcher"
local lifecycle = require "coord.supervisor.lifecycle"
local notices = require "coord.supervisor.notice"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local recovery = require "coord.supervisor.recovery"
local remote = require "coord.control.remote"
local report = require "coord.coordinator.report"
local rpc = require "coord.runtime.rpc"
local services = require "coord.control.services"
local stalls = require "coord.diagnose.stalls"
local state = require "coord.supervisor.state"
local survey = require "coord.diagnose.survey"
local sys = require "coord.sys"

local coordinator = {}

local SIGINT = 2
local STOP_SIGNALS = { SIGINT = true, SIGTERM = true, SIGHUP = true }
-- How long a callback that only waits holds up the end of a run.
local BRIEFLY = 1
-- How long the end of a run waits for a guest that can be reached, and does not read.
local UNREAD_FOR = 1
local NONE, NOTICE, NOW = 0, 1, 2

---@param run coord.State
---@param ended coord.Future
local function main_ended(run, ended)
  local fault = future.fault(ended) or process.ignored_fault()
  if run.main ~= ended then
    return
  elseif run.restarting then
    run.main = nil
    return run:notify("run")
  elseif fault and fault.missing and not run.outcome then
    local waits = survey.take(run).waits
    run:fail(fault)
    run.outcome.waits = waits
  elseif fault and not (fault.code == "stopped" and run.outcome) then
    if run.outcome and fault.code ~= "peer_lost" then
      console.say("main raised an error as the run ended: %s", fault.message)
    end
    run:fail(fault)
  end
  run.main = nil
  run:notify("run")
end

---Declares the script's groups, and starts `main`.
---@param run coord.State
local function begin(run)
  local plan = run.plan
  for _, name in ipairs(errors.names(plan.groups)) do
    local spec = plan.groups[name]
    local field = spec.run and (spec.sim and "sim" or "run") or spec.worker and "worker"
    lifecycle.add_group(run, name, spec, field and { "groups", name, field })
  end
  for _, name in ipairs(errors.names(plan.groups)) do
    lifecycle.resize(run, run.groups[name], plan.groups[name].count, plan.schedules[name])
  end
  local main = future.spawn(false, function()
    local result = plan.main and plan.main(handle.new { run = run })
    if result ~= nil and not run.finished then
      ops.worker.report("result", result)
    end
  end)
  run.main = main
  future.listen(main, function()
    process.background(true, main_ended, run, main)
  end)
end

---@param run coord.State
---@return boolean whether `main` or a callback has yet to end
local function is_busy(run)
  return run.main ~= nil or run.callbacks > 0
end

---@param run coord.State
local function tell_if_main_is_slow(run)
  local main = run.main
  notices.tell_if_slow(run, "main", function()
    return run.main == main and is_busy(run)
  end)
end

---Gives `main` and the callbacks their time to end, once their waits raise `stopped`.
---@param run coord.State
---@param since number when they were told
local function await_main(run, since)
  run:await("run", function()
    return run.killed or not is_busy(run)
  end, math.max(since + run.plan.grace - engine.now(), 0))
end

---@param run coord.State
---@param reap fun()
function recovery.restart_run(run, reap)
  local since = engine.now()
  run.restarting = true
  run:forget_listeners()
  run:order_engine("stop", "main", NOW)
  tell_if_main_is_slow(run)
  reap()
  await_main(run, since)
  run.main = nil
  process.cancel_tasks()
  budgets.condemn_busy_task()
  rpc.forget()
  events.catch_up(run)
  if not run.outcome then
    for _, group in ipairs(run.order) do
      lifecycle.resize(run, group, 0, {})
      group.retired = true
    end
    run.result, run.main_heeds, process.self.attempt = nil, nil, process.self.attempt + 1
    run:order_engine("reset")
    ops.control.stop("main", NONE)
  end
  run.restarting = nil
  run:notify("run")
  if not run.outcome then
    begin(run)
  end
end

---A host that is out of reach cannot say that its workers are killed. Its agent kills them itself.
---@param run coord.State
local function abandon_unreached(run)
  while run.unsettled.all > 0 do
    local unreached = require("coord.diagnose.inquiry").unreached()
    for _, host in ipairs(table.move(run.hosts, 1, #run.hosts, 1, {})) do
      if unreached[host.name] then
        host.abandoned = true
        run:order_engine("dismiss", host.number)
      end
    end
    ops.worker.sleep(0.1)
  end
end

---@param run coord.State
---@param number integer
function events.on_signal(run, number)
  local name = sys.signal_name(number)
  run:record("signal", { signal = name })
  run:announce("signal", name)
  if not STOP_SIGNALS[name] then
    return
  elseif number == SIGINT and run.outcome and run.signalled then
    console.say("killing everything")
    run.killed = true
    run:notify("run")
    for _, member in ipairs(run:everyone()) do
      member.stop_order = member.stop_order or run:tick()
      lifecycle.kill(run, member, state.SIGKILL)
    end
    process.background(true, abandon_unreached, run)
  elseif not run.outcome or number == SIGINT then
    console.say("stopping on %s%s", name, number == SIGINT and "; Ctrl-C again kills at once" or "")
    run.signalled = true
    run:conclude { status = "interrupted", signal = number }
  end
end

---@param run coord.State
---@param signals integer a descriptor
local function take_signals(run, signals)
  while true do
    ops.worker.poll(signals)
    for number in (sys.read(signals) or ""):gmatch(".") do
      events.on_signal(run, number:byte())
    end
  end
end

---@param run coord.State
---@param daemons boolean whether they count
---@return boolean
local function all_settled(run, daemons)
  return run.unsettled[daemons and "all" or "vital"] == 0 and not run.restarting
end

---Waits for the asynchronous writes of `main`, unless the run comes to an end first.
---@param run coord.State
local function drain(run)
  local draining, ended = ops.worker.drain(nil, nil, { async = true }), run.outcome
  future.listen(draining, function()
    run:notify("run")
  end)
  run:await("run", function()
    return future.settled(draining) or run.killed or run.outcome ~= ended
  end, ended and run.plan.grace)
  local fault = future.fault(draining)
  if fault and run.outcome and run.outcome.status == "completed" then
    run.outcome = nil -- it has not been told to anyone
  elseif fault and run.outcome then
    console.say("main: %s", fault.message)
  end
  return fault and run:fail(fault)
end

---@param run coord.State
---@param stay? boolean the run does not end by itself
local function await_outcome(run, stay)
  local function done()
    return not stay and not run.main and all_settled(run, false)
  end
  repeat -- a callback may start more work; one that only waits does not hold the run up for long
    run:await("run", function()
      return run.outcome or done()
    end)
    run:await("run", function()
      return run.outcome or run.callbacks == 0
    end, BRIEFLY)
    if not run.outcome then
      drain(run)
    end
  until run.outcome or done()
  local fault = not run.outcome and process.ignored_fault()
  if fault then
    run:fail(fault)
  end
  run:conclude { status = "completed" }
end

---@param run coord.State
local function stop_everything(run)
  local notice = run.plan.notice
  if not run.outcome.signal and (notice or run.outcome.status ~= "completed") then
    notice = 0
  end
  for _, member in ipairs(run:everyone()) do
    lifecycle.stop(run, member, notice)
  end
  tell_if_main_is_slow(run)
  if notice ~= 0 then
    run:order_engine("stop", "main", NOTICE)
    notices.give(run)
  end
  if not notice then
    notices.await(run)
  elseif notice > 0 then
    run:await("run", function()
      return run.killed or (all_settled(run, true) and not run.main)
    end, notice)
  end
  local since = engine.now()
  run:order_engine("stop", "main", NOW)
  run:await("run", function()
    return all_settled(run, true)
  end)
  await_main(run, since)
  drain(run)
  ops.worker.leave_teams()
  events.catch_up(run)
  require("coord.diagnose.sends").judge(run)
  require("coord.supervisor.leaving").judge(run)
end

---How a run ended.
---Has `os.exit` on the coordinator end the run in order, with its result written.
---@param run coord.State
local function adapt_exit(run)
  rawset(os, "exit", function(code)
    if code == nil or code == true or code == 0 then
      if not run.outcome then
        ops.worker.drain()
      end
      run:conclude { status = "completed" }
    else
      local traceback = errors.users_frames(debug.traceback())
      run:fail { message = ("os.exit(%s) was called"):format(code), traceback = traceback }
    end
    errors.raise("stopped", "os.exit has ended the run")
  end)
end

---@param run coord.State
---@param options coord.RunOptions
local function open_records(run, options)
  local keys, plan = run.directory.path .. "/" .. directory.KEYS, run.plan
  if options.trace and run.directory.resumed then
    run.directory:move_earlier_aside(directory.TRACE)
  end
  run.directory:begin {
    name = plan.name,
    script = plan.bundle.path,
    args = plan.bundle.args,
    version = engine.version,
    seed = options.seed,
  }
  if not run.directory.resumed then
    ops.control.storage(keys)
  end
  if options.trace and not options.seed then -- a simulation is traced from outside
    run.tracing = require("coord.diagnose.trace").start(run)
  end
end

---Waits until the guests have their last answers. An outage ends within `lost_after`.
---@param run coord.State
local function await_guests(run)
  local deadline, pause = engine.now() + UNREAD_FOR, 0.001
  while not run.killed do
    local flushed, outage = ops.control.flushed()
    deadline = outage and engine.now() + UNREAD_FOR or deadline
    if flushed or engine.now() > deadline then
      return
    end
    ops.worker.sleep(pause)
    pause = math.min(2 * pause, 0.05)
  end
end

---Answers those who attach by themselves.
---@param run coord.State
local function receive_clients(run)
  function events.on_attachment(_, name, attached, launch, host)
    external.note(run, name, attached, launch, host)
    remote.note(name, attached)
    if run.followers and not attached then
      require("coord.control.followers").forget(run, name)
    end
    if run.pool then
      require("coord.pool").note(run.pool, name, attached)
    end
  end
  rpc.provide {
    admit = function(asked, caller)
      return external.admit(run, asked, caller)
    end,
    run = function(order, caller)
      return remote.perform(run, order, caller)
    end,
    outcome = function(_, caller)
      return require("coord.control.followers").await(run, caller)
    end,
    stopping = function(steps, caller)
      return notices.ask(run, steps, caller)
    end,
    pool = function(order, caller)
      return require("coord.pool").perform(run, order, caller)
    end,
  }
end

---@param run coord.State
---@param description coord.HostDescription
---@param contact { address: string, token_file: string, transport: string, executable: string? }
---@param options coord.RunOptions
---@param signals? integer
---@return coord.Report
local function supervise(run, description, contact, options, signals)
  run.hosts_code = options.embedded ~= nil
  if run.directory.resumed then -- before anything is changed, since it may be refused
    ops.control.storage(run.directory.path .. "/" .. directory.KEYS)
  end
  -- An earlier run's files stay until the hosts have come, and can hold the plan.
  local postponed = run.directory.used and options.listen and options.hosts
  if postponed then
    run.directory:postpone()
  else
    open_records(run, options)
  end
  if options.pool then
    require("coord.pool").open(run, options.pool.policy)
  end
  run:order_engine("patience", run.plan.lost_after)
  local own = home.start(run, description, contact)
  if not options.embedded then
    sys.raise_file_limit() -- after the agent has started, so that workers get the user's own limit
  end
  rpc.provide(services(run))
  receive_clients(run)
  local release_streams, plain_exit = capture(run.directory), os.exit
  local plain_execute = os.execute
  adapt_exit(run)
  if signals and not options.seed then
    rawset(os, "execute", sys.execute) -- Lua's own ignores Ctrl-C meanwhile
  end
  process.background(true, events.serve, run)
  if signals then
    process.background(true, take_signals, run, signals)
  end
  if home.await then
    home.await(run, own)
  end
  if postponed and not run.outcome then
    local opened, problem = pcall(open_records, run, options)
    if not opened then
      run:fail(errors.fault(problem))
    end
  end
  if options.embedded then -- the host program's threads come in by the agent
    while not (own.host or run.outcome) do
      future.gather({ run:next_notice("placement"), run:next_notice("run") }, 1, math.huge)
    end
    options.embedded.on_begun((directory.read(run.directory.path .. "/live.json") or {}).address)
  end
  if not run.outcome then
    begin(run)
  end
  process.background(true, launcher.serve, run)
  process.background(true, stalls.watch, run)

  await_outcome(run, options.stay)
  stop_everything(run)
  if run.tracing then
    run.tracing:stop()
  end
  home.stop(run, own)
  if run.pool then
    require("coord.pool.projects").sweep(run.pool)
  end
  release_streams()
  rawset(os, "exit", plain_exit)
  rawset(os, "execute", plain_execute)
  local ending = report(run)
  if run.followers then
    require("coord.control.followers").tell(run, ending.record)
  end
  if options.listen or options.transport == "tls" then
    await_guests(run)
  end
  console.close()
  return ending
end

---What differs for a run inside a host program, whose process it is.
---@class coord.Embedding
---@field console boolean
---@field signals boolean
---@field executable string for its agent and its Lua workers
---@field on_begun fun(address: string?) called as the groups are declared

---@class coord.RunOptions
---@field run_dir? string
---@field resume? boolean
---@field transport string
---@field token_file? string
---@field listen? string
---@field hosts? integer how many it begins with
---@field advertise? string
---@field verbose? boolean
---@field trace? boolean
---@field seed? integer a simulation's
---@field stay? boolean the run lasts until it is finished or stopped
---@field pool? { policy: coord.QueuePolicy? } it is one
---@field embedded? coord.Embedding

---@param run coord.State
---@param description coord.HostDescription
local function become_main(run, description)
  budgets.install()
  lifecycle.on_failure = recovery.on_failure
  process.self = process.worker {
    name = "main",
    rank = 0,
    size = 1,
    local_rank = 0,
    attempt = 0,
    host = description.name,
    address = "127.0.0.1",
    ports = {},
    gpus = {},
    pid = sys.identity(),
    run_dir = run.directory.path,
  }
  function process.on_fault(fault)
    run:fail(fault)
  end
end

---Runs a plan. Raises, before anything has started, if the run directory cannot be used.
---@param plan coord.Plan
---@param description coord.HostDescription
---@param options coord.RunOptions
---@return integer status to exit with
---@return coord.Report?
function coordinator.run(plan, description, options)
  local embedded, signals = options.embedded, nil
  if not embedded or embedded.signals then
    signals = assert(sys.catch_signals())
    sys.survive_writes()
  end
  local contact = { transport = options.transport, options = options }
  contact.executable = embedded and embedded.executable
  contact.address, contact.token_file = engine.host {
    transport = options.transport,
    token_file = options.token_file,
    listen = options.listen,
    advertise = options.advertise,
  }
  local run = state.new(plan, directory.take(options.run_dir, plan.name, options.resume or false))
  local _ <close> = embedded
    and setmetatable({}, {
      __close = function()
        console.release()
        run.directory:release()
      end,
    })
  console.open(embedded and not embedded.console)
  console.verbose = options.verbose or false
  become_main(run, description)
  local ending = process.run(function()
    return supervise(run, description, contact, options, signals)
  end)
  engine.close()
  return ending and ending.exit_status or 1, ending
end

return coordinator
