-- One run from start to end: the groups start and `main` runs; when both are done, or something
-- ends the run early, everything is stopped and the result is written.
local budgets = require "coord.runtime.budget"
local capture = require "coord.rundir.capture"
local console = require "coord.rundir.console"
local directory = require "coord.rundir.directory"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local events = require "coord.coordinator.events"
local external = require "coord.control.external"
local future = require "coord.runtime.future"
local guests = require "coord.diagnose.guests"
local handle = require "coord.control.handle"
local launcher = require "coord.coordinator.launcher"
local local_host = require "coord.cluster.local_host"
local losses = require "coord.diagnose.losses"
local main = require "coord.coordinator.main"
local new_run = require "coord.coordinator.run"
local notices = require "coord.control.notice"
local ops = require "coord.runtime.ops"
local preemption = require "coord.policy.preemption"
local process = require "coord.runtime.process"
local queries = require "coord.supervisor.model"
local remote = require "coord.control.remote"
local report = require "coord.coordinator.report"
local rpc = require "coord.runtime.rpc"
local services = require "coord.control.services"
local signals = require "coord.control.signals"
local spares = require "coord.control.spares"
local stalls = require "coord.diagnose.stalls"
local standstill = require "coord.diagnose.standstill"
local sys = require "coord.sys"
local watchdog = require "coord.diagnose.watchdog"

local coordinator = {}

-- How long a callback that only waits holds up the end of a run.
local BRIEFLY = 1
-- How long the end of a run waits for a guest that can be reached, and does not read.
local UNREAD_FOR = 1

---Where a run's hosts come from: this machine and those that join it, or the simulator.
---@class coord.HostProvider
---@field start fun(run: coord.Run, description: coord.HostDescription, contact: coord.Contact): any
---@field await fun(run: coord.Run) returns once the run has the hosts that it is to begin with
---@field stop fun(run: coord.Run, started: any) is given what `start` returned

---@param run coord.Run
---@param daemons boolean whether they count
---@return boolean
local function all_settled(run, daemons)
  return run.model.unsettled[daemons and "all" or "vital"] == 0 and not run.model.restart
end

---Waits for the asynchronous writes of `main`, unless the run comes to an end first.
---@param run coord.Run
local function drain(run)
  local draining, ended = ops.worker.drain(nil, nil, { async = true }), run.model.outcome
  future.listen(draining, function()
    run:notify("run")
  end)
  run:await("run", function()
    return future.settled(draining) or run.model.killed or run.model.outcome ~= ended
  end, ended and run.plan.grace)
  local fault = future.fault(draining)
  if fault and run.model.outcome and run.model.outcome.status ~= "completed" then
    console.say("main: %s", fault.message)
  end
  return fault and run:fail(fault, { overrule = true })
end

---@param run coord.Run
---@param stay? boolean the run does not end by itself
local function await_outcome(run, stay)
  local function done()
    return not stay and not run.main and all_settled(run, false)
  end
  repeat -- a callback may start more work; one that only waits does not hold the run up for long
    run:await("run", function()
      return run.model.outcome or done()
    end)
    run:await("run", function()
      return run.model.outcome or run.callbacks == 0
    end, BRIEFLY)
    if not run.model.outcome then
      drain(run)
    end
  until run.model.outcome or done()
  local fault = not run.model.outcome and process.ignored_fault()
  if fault then
    run:fail(fault)
  end
  run:dispatch { type = "conclude", status = "completed" }
end

---@param run coord.Run
local function stop_everything(run)
  local notice = run.plan.notice
  if not run.model.outcome.signal and (notice or run.model.outcome.status ~= "completed") then
    notice = 0
  end
  run:stop(run:everyone(), notice)
  main.tell_if_slow(run)
  if notice ~= 0 then
    run:order("stop", "main", queries.NOTICE)
    run:catch_up() -- `main` may have only just asked `coord.stopping()`
    notices.give(run)
  end
  if not notice then
    notices.await(run)
  elseif notice > 0 then
    run:await("run", function()
      return run.model.killed or (all_settled(run, true) and not run.main)
    end, notice)
  end
  local since = engine.now()
  run:order("stop", "main", queries.NOW)
  run:await("run", function()
    return all_settled(run, true) and not next(run.model.processes) -- spares are not workers
  end)
  main.await(run, since)
  drain(run)
  ops.worker.leave_teams()
  run:catch_up()
  losses.judge(run)
end

---Has `os.exit` on the coordinator end the run in order, with its result written.
---@param run coord.Run
local function adapt_exit(run)
  rawset(os, "exit", function(code)
    if code == nil or code == true or code == 0 then
      if not run.model.outcome then
        ops.worker.drain()
      end
      run:dispatch { type = "conclude", status = "completed" }
    else
      local traceback = errors.users_frames(debug.traceback())
      run:fail { message = ("os.exit(%s) was called"):format(code), traceback = traceback }
    end
    errors.raise("stopped", "os.exit has ended the run")
  end)
end

---@param run coord.Run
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
---@param run coord.Run
local function await_guests(run)
  local deadline, pause = engine.now() + UNREAD_FOR, 0.001
  while not run.model.killed do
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
---@param run coord.Run
local function receive_clients(run)
  rpc.provide {
    admit = function(asked, caller)
      return external.admit(run, asked, caller)
    end,
    run = function(order, caller)
      return remote.perform(run, order, caller)
    end,
    spare = function(launch, caller)
      guests.note_passive(run, caller)
      return spares.await_rank(run, launch)
    end,
    outcome = function(_, caller)
      return require("coord.control.followers").await(run, caller)
    end,
    debug = function(order, caller)
      return require("coord.control.debugging").perform(run, order, caller)
    end,
    debugger = function(message)
      return require("coord.control.debugging").take(run, message)
    end,
    stopping = function(steps, caller)
      return notices.ask(run, steps, caller)
    end,
    pool = function(order, caller)
      return require("coord.pool").perform(run, order, caller)
    end,
  }
end

---@param run coord.Run
---@param description coord.HostDescription
---@param contact coord.Contact
---@param hosts coord.HostProvider
---@param caught? integer the descriptor from which the process's signals are read
---@return coord.Report
local function supervise(run, description, contact, hosts, caught)
  local options = contact.options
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
  run:order("lost_after", run.plan.lost_after)
  local own = hosts.start(run, description, contact)
  if not options.embedded then
    sys.raise_file_limit() -- after the agent has started, so that workers get the user's own limit
  end
  rpc.provide(services(run))
  receive_clients(run)
  local release_streams, plain_exit = capture(run.directory), os.exit
  local plain_execute = os.execute
  adapt_exit(run)
  if caught and not options.seed then
    rawset(os, "execute", sys.execute) -- Lua's own ignores Ctrl-C meanwhile
  end
  process.background(true, events.serve, run)
  process.background(true, launcher.serve, run)
  if caught then
    process.background(true, signals.serve, run, caught)
  end
  hosts.await(run)
  if postponed and not run.model.outcome then
    local opened, problem = pcall(open_records, run, options)
    if not opened then
      run:fail(errors.fault(problem))
    end
  end
  if options.embedded then -- the application's threads come in by the agent
    while not (own.host or run.model.outcome) do
      future.gather({ run:next_change("placement"), run:next_change("run") }, 1, math.huge)
    end
    options.embedded.on_begun((directory.read(run.directory.path .. "/live.json") or {}).address)
  end
  if not run.model.outcome then
    main.begin(run)
  end
  run.begun = true
  run:notify("schedule")
  process.background(true, preemption.serve, run)
  process.background(true, stalls.watch, run)
  process.background(true, watchdog.watch, run)
  if not options.seed then -- the simulator's hang detector also knows of the faults that are due
    process.background(true, standstill.watch, run)
  end

  await_outcome(run, options.stay)
  stop_everything(run)
  if run.tracing then
    run.tracing:stop()
  end
  hosts.stop(run, own)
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

---What differs for a run inside an application, whose process it is.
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

---@param run coord.Run
---@param description coord.HostDescription
local function become_main(run, description)
  budgets.install()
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
---@param hosts? coord.HostProvider by default this machine, and those that join it
---@return integer status to exit with
---@return coord.Report?
function coordinator.run(plan, description, options, hosts)
  local embedded, caught = options.embedded, nil
  if not embedded or embedded.signals then
    caught = assert(sys.catch_signals())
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
  local where = directory.take(options.run_dir, plan.name, options.resume or false)
  local run = new_run(plan, where, options)
  run.handle = handle.new { run = run, in_policy = true }
  local _ <close> = embedded
    and errors.finally(function()
      console.release()
      run.directory:release()
    end)
  console.open(embedded and not embedded.console)
  console.verbose = options.verbose or false
  become_main(run, description)
  local ending = process.run(function()
    return supervise(run, description, contact, hosts or local_host, caught)
  end)
  engine.close()
  return ending and ending.exit_status or 1, ending
end

return coordinator
