-- What the coordinator knows of a run. The other modules in this folder each change one part of it.
-- Nothing here waits, so every change is whole before another task can see it.
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local process = require "coord.runtime.process"
local tasks = require "coord.runtime.tasks"
local topology = require "coord.topology"

---How one incarnation of a worker ended.
---@class coord.Ending
---@field worker string
---@field host? string
---@field pid? integer
---@field failed boolean
---@field reason? string
---@field phrase string "exited with status 3"
---@field exit_code? integer
---@field signal? integer
---@field fault? coord.Fault
---@field tail? string[] its last lines
---@field order integer when it began to go
---@field with? string[] the others that failed as its process ended
---@field culprit? string another worker, for whose sake its process ended

---One launch: a process, and the workers that it was started with.
---@class coord.Process
---@field launch integer
---@field host coord.Host
---@field members coord.Member[]
---@field by_rank table<integer, coord.Member>
---@field living integer how many have yet to end; one at least, until it has been reaped
---@field spared integer how many of those a stop has not reached with SIGTERM
---@field terminated? boolean it has been sent that
---@field condemned? coord.Member the one for whose sake it has been sent SIGKILL
---@field attached? boolean some worker of it has been
---@field watching? coord.Future the task that watches its memory
---@field tail string[] its last lines that were no worker's own

---@class coord.Member
---@field name string
---@field group coord.Group
---@field rank integer
---@field state string
---@field attempt integer
---@field since number when it took its state
---@field heeding? integer the launch of its that has asked `coord.stopping()`
---@field heeded_at? number when that first did
---@field meeting? integer the launch of its that has gossip, or PyTorch's collectives
---@field abandoned? { launch: integer, what: string } an asynchronous write that it went without
---@field withdrawn? { launch: integer, object: string } of the first write that a stop has ended
---@field unsaved? { launch: integer, phrase: string, fault: coord.Fault } what it has lost
---@field gave_bytes? boolean its result is bytes, and not a string
---@field settled boolean it has ended, and no replacement is coming
---@field vital? boolean the run waits for it, as it does not for a daemon
---@field held? table a restart that keeps it from being settled or launched
---@field launch? integer while it has a process
---@field process? coord.Process that of this attempt, also once it has ended
---@field left? boolean it has closed its client in a shared process
---@field exiting? boolean it has said that its process is about to exit
---@field host? coord.Host
---@field reservation? coord.Reservation
---@field local_rank? integer
---@field ports table<string, integer>
---@field gpus string[]
---@field pid? integer
---@field attached? boolean
---@field was_ready? boolean
---@field standing? "awaited" | "hopeless" what it is to the groups that come `after` its own
---@field doing? string what it was at when last surveyed
---@field queued? boolean it is in its group's `queue` or `declined`
---@field dismissed? boolean it was stopped for good, and does not come back with its group
---@field sent? integer the last signal that `run:signal` sent it
---@field excused? boolean it failed, and its policy let the run go on
---@field result any
---@field stats? table
---@field tail string[]
---@field fault? coord.Fault what it reported
---@field finished? string the state it reported
---@field went? integer when it began to go by itself
---@field stop_order? integer when it was told to
---@field signals table<integer, true> those that a stop has sent it
---@field verdict? { reason: string, phrase: string } why coord is killing it as a failure
---@field helpers coord.Future[] tasks that end with its process
---@field ending? coord.Ending
---@field last_failure? coord.Ending

---@class coord.Group
---@field name string
---@field number integer lower for one that was added earlier
---@field spec coord.GroupSpec
---@field route? coord.Route
---@field count integer
---@field members coord.Member[] by rank + 1; those past `count` were removed
---@field schedules table<integer, integer[][][]>
---@field shape? coord.Shape
---@field unsettled integer
---@field pending integer
---@field retired? boolean its name is free for `run:start`
---@field standings { awaited: integer, hopeless: integer } how many members have each
---@field queue coord.Fifo the pending members that are to be placed
---@field declined coord.Member[] those that the placement policy has kept pending
---@field tended? boolean it is in `untended`, or a task of the launcher's looks after it
---@field tournament? coord.Tournament while it is tended, and placed by a built-in policy
---@field namespace? string in which its workers name objects and keys
---@field awaits? fun(): string what its pending worker waits for, if that is an actor
---@field on_state? fun() is told of each change of its worker's state, if that is an actor
---@field place? coord.Place while it waits for room
---@field failure? coord.GroupFailure in a pool, where that does not end the run
---@field watches table<coord.FailureWatch, true>
---@field told_error? string the last that one of its workers raised as it was stopped
---@field launching? boolean its task is placing its whole torch world
---@field reaping? table the hold of a restart that is waiting for its members to end
---@field restarts integer how many it has had
---@field spent coord.Fifo the times of those that count against `max_restarts`
---@field policies { restart: function[], placement: function[] } the one in force is last

---A topology as the run's records have it: by its name, or else by its edges.
---@alias coord.Shape { name: string?, peers: integer, edges: integer[][]?, partial: boolean? }

---Whether a worker is to be asked about its waits in any case, or only if the hub holds one.
---@alias coord.Urge true | "if_held"

---What can be waited on: a word, or a worker's name; a group, for a change to its pending workers;
---or a group's `standings`, for when those that come after it need wait no longer.
---@alias coord.Condition string | table

---@class coord.Outcome
---@field status "completed" | "failed" | "interrupted"
---@field signal? integer
---@field first? coord.Ending the failure that ended the run
---@field waits? coord.Wait[] at that moment
---@field note? string

---@class coord.State
---@field plan coord.Plan
---@field directory coord.Directory
---@field groups table<string, coord.Group>
---@field order coord.Group[] up to half may have been forgotten, and have no members
---@field made integer how many groups it has had
---@field forgotten integer how many of `order` have been
---@field size integer the counts of all groups together
---@field unsettled { all: integer, vital: integer } workers
---@field worlds table<string, coord.Linked> the groups of each torch world that has a name
---@field namespaces table<string, coord.Linked> the groups in each
---@field lines table<string, coord.Linked> the groups that wait for room, by what they need
---@field untended coord.Group[] those with pending members that the launcher has yet to see
---@field members table<string, coord.Member>
---@field by_launch table<integer, coord.Process>
---@field hosts coord.Host[]
---@field departed table<integer, true> agents that went before they were admitted
---@field severed table<string, true> pairs of hosts, by both names, whose links an outage has ended
---@field open? boolean more hosts are expected, so what does not fit now may later
---@field pool? coord.Pool
---@field hosts_code? boolean it is inside a host program, whose own code may act at any time
---@field main_heeds? boolean `main` has asked `coord.stopping()`
---@field notice? coord.Notice while workers finish their steps
---@field being_stopped? { name: string, lasts: fun(): boolean }[] by the stop that has just begun
---@field draining? table<string, integer> the launches that wait for their asynchronous writes
---@field is_pool? boolean it is `coord pool`, which no failure of a client's ends
---@field followers? table<string, coord.Future> by guest
---@field clock integer counts happenings, to put them in order
---@field began number
---@field stirred number when a worker last attached or went
---@field result any
---@field main? coord.Future
---@field finished? boolean by `run:finish`, whose result stands
---@field restarting? boolean the whole run is
---@field signalled? boolean it has been asked to stop, so that a Ctrl-C now kills
---@field killed? boolean
---@field tracing? coord.Tracing
---@field outcome? coord.Outcome
---@field listeners table<string, { callback: function }[]>
---@field callbacks integer those that have been started and have yet to run
---@field held_up table<string, coord.Urge> those whose waits are to be looked at
---@field conditions table<coord.Condition, coord.Future>
local State = {}
State.__index = State

local state = {}

state.EVENTS = { "host", "metric", "signal", "stall", "worker" }
state.SIGKILL, state.SIGTERM = 9, 15

local MOST_EDGES = 4096

---@param plan coord.Plan
---@param directory coord.Directory
---@return coord.State
function state.new(plan, directory)
  local self = setmetatable({
    plan = plan,
    directory = directory,
    groups = {},
    order = {},
    made = 0,
    forgotten = 0,
    size = 0,
    unsettled = { all = 0, vital = 0 },
    worlds = {},
    namespaces = {},
    lines = {},
    untended = {},
    members = {},
    by_launch = {},
    hosts = {},
    departed = {},
    severed = {},
    clock = 0,
    began = engine.now(),
    stirred = 0,
    listeners = {},
    callbacks = 0,
    conditions = {},
    held_up = {},
  }, State)
  self:forget_listeners()
  return self
end

function State:forget_listeners()
  for _, event in ipairs(state.EVENTS) do
    self.listeners[event] = {}
  end
end

---@return integer
function State:tick()
  self.clock = self.clock + 1
  return self.clock
end

---Wakes those who wait on a condition, so that they look again.
---@param condition coord.Condition
function State:notify(condition)
  local waited = self.conditions[condition]
  if waited then
    self.conditions[condition] = nil
    future.settle(waited, true)
  end
end

---@param condition coord.Condition
---@return coord.Future ready when the condition is next notified
function State:next_notice(condition)
  self.conditions[condition] = self.conditions[condition] or future.new()
  return self.conditions[condition]
end

---Waits until `holds` does, looking each time the condition is notified.
---@param condition string
---@param holds fun(): any
---@param timeout? number
---@return boolean held
function State:await(condition, holds, timeout)
  local deadline = engine.now() + (timeout or math.huge)
  while not holds() do
    if
      not future.gather({ self:next_notice(condition) }, 1, math.max(deadline - engine.now(), 0))
    then
      return holds() and true or false
    end
  end
  return true
end

---Has the waits of a worker looked at soon.
---@param name string
---@param at_barrier? boolean unless it has passed that by then
function State:look_into(name, at_barrier)
  self.held_up[name] = at_barrier and (self.held_up[name] or "if_held") or true
  self:notify("held_up")
end

---Decides how the run ends; the first to say has its way.
---@param outcome coord.Outcome
function State:conclude(outcome)
  self.outcome = self.outcome or outcome
  self:notify("run")
end

---Fails the run for a fault of the coordinator's own, or of `main`.
---@param fault coord.Fault
function State:fail(fault)
  local first = {
    worker = "main",
    failed = true,
    phrase = "raised an error",
    fault = fault,
    order = self:tick(),
  }
  first.host = process.self and process.self.host
  self:conclude { status = "failed", first = first }
end

---Gives the engine an order, without waiting. Orders are carried out in turn.
---@param refused fun(problem: any) is told if it fails
---@param verb string
function state.try_order(refused, verb, ...)
  local started, op = pcall(engine.start, engine.operations.control[verb], true, ...)
  local function review()
    local done, problem = engine.results(op)
    if not done then
      refused(problem)
    end
  end
  if not started then
    refused(op)
  elseif not tasks.watch(op, { complete = review }) then
    review()
  end
end

---The same for an order whose failure fails the run. One for a host that has just been lost is let
---go, since that loss is an event of its own.
---@param verb string
function State:order_engine(verb, ...)
  state.try_order(function(problem)
    if not errors.is(problem, "peer_lost") then
      self:fail(errors.fault(problem))
    end
  end, verb, ...)
end

---Gives workers that have their host a process, which is yet to be started.
---@param members coord.Member[]
---@return coord.Process
function State:add_process(members)
  local launch, count = self:tick(), #members
  local made = {
    launch = launch,
    host = members[1].host,
    members = members,
    by_rank = {},
    living = count,
    spared = count,
    tail = {},
  }
  for _, member in ipairs(members) do
    member.launch, member.process, made.by_rank[member.rank] = launch, made, member
  end
  self.by_launch[launch] = made
  return made
end

---The workers of a process that have yet to end.
---@param home coord.Process
---@return coord.Member[]
function state.living(home)
  local living = {}
  for _, member in ipairs(home.members) do
    living[#living + 1] = member.launch == home.launch and member or nil
  end
  return living
end

---@param event string
---@param listener { callback: function }
function State:unlisten(event, listener)
  local kept = {}
  for _, each in ipairs(self.listeners[event]) do
    kept[#kept + 1] = each ~= listener and each or nil
  end
  self.listeners[event] = kept
end

---Starts each of the user's callbacks for the event as a task. An error in one fails the run,
---unless that is a pool, where they are all its clients'.
---@param event string
---@param payload any
function State:announce(event, payload)
  for _, listener in ipairs(self.listeners[event]) do
    self.callbacks = self.callbacks + 1
    local called = future.spawn(false, listener.callback, payload)
    future.listen(called, function()
      local fault = future.fault(called)
      self.callbacks = self.callbacks - 1
      self:notify("run")
      if not fault or fault.code == "stopped" or fault.code == "cancelled" then
        return
      elseif self.is_pool then
        self:unlisten(event, listener)
        console.say("a client's callback failed, and is removed: %s", fault.message)
      else
        self:fail(fault)
      end
    end)
  end
end

---@param event string
---@param record table
function State:record(event, record)
  record.event = event
  self.directory:record("events.jsonl", record)
end

---Records a group's size and topology.
---@param group coord.Group
function State:record_group(group)
  local shape = { name = group.spec.topology.name, peers = group.spec.topology.peers }
  if not shape.name then
    local edges, complete = topology.edges(group.count, MOST_EDGES, function(rank)
      local rounds = {}
      for i, pair in ipairs(group.schedules[rank]) do
        rounds[i] = pair[1]
      end
      return rounds
    end)
    shape.edges, shape.partial = setmetatable(edges, engine.list_meta), not complete or nil
  end
  group.shape = shape
  self:record("group", { group = group.name, count = group.count, topology = shape })
end

---Makes a host part of the run, unless its agent has gone meanwhile.
---@param host coord.Host
---@param agent string
---@param pid? integer the agent's
---@return boolean admitted
function State:admit(host, agent, pid)
  host.agent, host.number = agent, assert(math.tointeger(agent:match("%d+")))
  if self.departed[host.number] then
    return false
  end
  table.insert(self.hosts, host)
  if self.tracing then
    self.tracing:admit(host)
  end
  local joined = { host = host.name, state = "joined", address = host.address, pid = pid }
  joined.cpus, joined.gpus = host.cpus, #host.gpus
  self:record("host", joined)
  self:announce("host", { name = host.name, state = "joined" })
  self:notify("placement")
  self:order_engine("name_host", host.number, host.name)
  return true
end

---`main` can be ahead of the first host, without which nothing can be said to fit.
function State:await_host()
  self:await("placement", function()
    return self.hosts[1] or self.outcome
  end)
end

---A worker as `run:workers` shows it.
---@param member coord.Member
---@return table
function state.view(member)
  local ending, ports = member.ending or {}, {}
  for name, port in pairs(member.ports) do
    ports[name] = port
  end
  return {
    name = member.name,
    group = member.group.name,
    rank = member.rank,
    state = member.state,
    attempt = member.attempt,
    result = member.result,
    exit_code = ending.exit_code,
    signal = ending.signal,
    host = member.host and member.host.name,
    address = member.host and member.host.address,
    ports = ports,
    gpus = table.move(member.gpus, 1, #member.gpus, 1, setmetatable({}, engine.list_meta)),
    pid = member.pid,
    stats = member.stats,
  }
end

---Keeps the counts by which `after` is judged. One that has completed no longer holds others up,
---unless it was to be a service.
---@param member coord.Member
function State:restand(member)
  local group, standing = member.group, nil
  local done = member.state == "completed" and type(group.spec.ready) ~= "table"
  if member.rank < group.count and not member.was_ready and not done then
    standing = member.settled and "hopeless" or "awaited"
    group.standings[standing] = group.standings[standing] + 1
  end
  if member.standing then
    group.standings[member.standing] = group.standings[member.standing] - 1
  end
  member.standing = standing
  if group.standings.awaited == 0 or group.standings.hopeless > 0 then
    self:notify(group.standings)
  end
end

---@param member coord.Member
---@param name string
function State:enter(member, name)
  local group, ending = member.group, member.ending or {}
  group.pending = group.pending
    + (name == "pending" and 1 or 0)
    - (member.state == "pending" and 1 or 0)
  member.state, member.since = name, engine.now()
  self:restand(member)
  if group.on_state then
    group.on_state()
  end
  self:record("worker", {
    worker = member.name,
    state = name,
    attempt = member.attempt,
    host = member.host and member.host.name,
    pid = member.pid,
    exit_code = ending.exit_code,
    signal = ending.signal,
  })
  console.detail(
    "%s is %s%s",
    member.name,
    name,
    member.launch and member.pid and (" (pid %d)"):format(member.pid) or ""
  )
  if self.listeners.worker[1] then
    self:announce("worker", state.view(member))
  end
end

---Every worker that the run has had, by group and rank.
---@return coord.Member[]
function State:everyone()
  local all = {}
  for _, group in ipairs(self.order) do
    table.move(group.members, 1, #group.members, #all + 1, all)
  end
  return all
end

return state
