-- A live run, as the rest of the coordinator has it: the supervisor's model to read, `dispatch` to
-- change it, and ways to wait until it has changed.
local console = require "coord.rundir.console"
local effects = require "coord.coordinator.effects"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local fifo = require "coord.runtime.fifo"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local queries = require "coord.supervisor.model"
local restart = require "coord.restart"
local supervisor = require "coord.supervisor"
local tables = require "coord.runtime.tables"
local tasks = require "coord.runtime.tasks"
local topologies = require "coord.policy.topologies"

local EVENTS = { "host", "metric", "signal", "stall", "straggler", "worker" }
-- The fields that coord.GroupRules takes from coord.GroupSpec.
local RULES = [[cpus gpus memory per_process external daemon managed manual torch ready after
  max_restarts priority spares]]

---What the user has said of a group. It has functions in it, so it stays outside the model.
---@class coord.Definition
---@field spec coord.GroupSpec
---@field route? coord.Route
---@field policies table<string, any[]> by kind; the one in force is last
---@field refusal? string why the last answer of one of them was refused
---@field schedules coord.Schedules
---@field grown_from? integer its size before the last ranks that it gained
---@field scale_calls? integer how many calls of `run:scale` there have been for it
---@field last_scale? integer the last of those that was not refused
---@field shrinking? coord.Future while removed ranks finish their steps
---@field shape? coord.Shape
---@field gossips? boolean one of its workers has opened a gossip
---@field awaits? fun(): string what its pending worker waits for, if that is an actor

---Whether a worker is to be asked about its waits in any case, or only if the hub holds one.
---@alias coord.Urge true | "if_held"

---@class coord.Run
---@field model coord.Model
---@field plan coord.Plan
---@field directory coord.Directory
---@field definitions table<coord.Group, coord.Definition>
---@field handle table the `run` that policies are given
---@field own coord.PolicyOwner the policies that belong to no group
---@field began number
---@field stirred number when a worker last attached or went
---@field attached table<string, true> the workers and guests that are, and `main`
---@field held_up table<string, coord.Urge> those whose waits are to be looked at
---@field begun? boolean it has the hosts that it is to begin with, so groups are scheduled
---@field open? boolean more hosts are expected, so what does not fit now may fit later
---@field embedded? boolean it is inside an application, whose own code may act at any time
---@field main? coord.Future
---@field main_heeds? boolean `main` has asked `coord.stopping()`
---@field result any
---@field finished? boolean by `run:finish`, whose result stands
---@field signalled? boolean it has been asked to stop, so that a Ctrl-C now kills
---@field listeners table<string, { callback: function }[]>
---@field callbacks integer those that have been started and have not ended
---@field cluster? coord.Cluster
---@field pool? coord.Pool
---@field tracing? coord.Tracing
---@field notice? coord.Notice while workers finish their steps
---@field being_stopped? { name: string, lasts: fun(): boolean }[] by the stop that has just begun
---@field evicted? coord.Member[] by the last eviction
---@field draining? table<string, integer> the launches that wait for their asynchronous writes
---@field followers? table<string, coord.Future> by guest
---@field stragglers? coord.StragglerWatch once it has a rank of `torch.distributed`
---@field kept_stacks? integer bytes of them in the run directory
---@field marks { made: integer, seen: integer } see `catch_up`
---@field private conditions table<string, coord.Future>
---@field private outbox coord.Fifo effects not yet carried out, the present one first
local Run = {}
Run.__index = Run

---Gives the supervisor an event, and carries out what follows. It does not wait. If an effect
---dispatches another event, the model changes at once and the new effects take their turn.
---@param event coord.Event
function Run:dispatch(event)
  local outbox = self.outbox
  local nested = outbox:size() > 0
  event.now = engine.now()
  local stepped, made = pcall(supervisor.step, self.model, event)
  if not stepped then -- an invariant is broken, so the run cannot go on, whoever sent the event
    assert(event.type ~= "fail", made)
    self:fail(errors.fault(made))
    error(made, 0)
  end
  for _, effect in ipairs(made) do
    outbox:push(effect)
  end
  while not nested and outbox:size() > 0 do
    local effect = outbox:peek()
    local done, problem = pcall(effects[effect[1]], self, table.unpack(effect, 2, effect.n))
    if not done then
      self:fail(errors.fault(problem))
    end
    outbox:drop()
  end
end

---Fails the run for a fault of the coordinator's own, or of `main`.
---@param fault coord.Fault
---@param details? { waits: coord.Wait[]?, overrule: boolean? }
function Run:fail(fault, details)
  local event = details or {} ---@type table
  event.type, event.fault, event.host = "fail", fault, process.self.host
  self:dispatch(event)
end

---Raises `stopped` if the run is ending, or is being restarted.
function Run:check_going()
  if self.model.outcome or self.model.restart then
    future.raise(errors.new("stopped", "the run is being stopped"))
  end
end

---@return coord.Member[] members all that the run has had, by group and rank
function Run:everyone()
  return queries.everyone(self.model)
end

---Stops workers for good.
---@param members coord.Member[]
---@param notice? number seconds; nil for as long as they need to finish their steps
function Run:stop(members, notice)
  self:dispatch { type = "stop", workers = tables.pluck(members, "name"), notice = notice }
end

---@param name string
---@param spec coord.GroupSpec
---@param more { route: coord.Route?, namespace: string?, actor: boolean? }
---@return coord.Group group with no workers yet
function Run:add_group(name, spec, more)
  local rules = tables.pick(spec, RULES, { command = spec.cmd ~= nil, actor = more.actor })
  rules.gang = spec.gang ~= false
  rules.elastic = spec.restart == restart.elastic and not spec.torch
  self:dispatch { type = "add_group", group = name, spec = rules, namespace = more.namespace }
  local group, policies = self.model.groups[name], {}
  for _, kind in ipairs { "restart", "placement", "gang", "priority", "topology" } do
    policies[kind] = { spec[kind] }
  end
  self.definitions[group] = { spec = spec, route = more.route, policies = policies, schedules = {} }
  return group
end

---Changes a group's size, unless it has been forgotten. New ranks must have no process.
---@param group coord.Group
---@param count integer
---@param schedules? table<integer, integer[][][]> by rank; none for a count of 0
function Run:resize(group, count, schedules)
  if self.model.groups[group.name] == group then
    topologies.resize(self, group, count, schedules)
  end
end

---Makes a host part of the run, unless its agent has gone meanwhile.
---@param about table a coord.HostDescription, with the fields of its agent
---@param agent string the name of the agent's client
---@return coord.Host?
function Run:admit(about, agent)
  local number = assert(math.tointeger(agent:match("%d+")))
  about.agent = agent
  self:dispatch { type = "host_joined", host = number, about = about }
  return self.model.numbered[number]
end

---Wakes those who wait on a condition, so that they look again.
---@param condition string a worker's name, or a word such as "run" or "placement"
function Run:notify(condition)
  local waited = self.conditions[condition]
  if waited then
    self.conditions[condition] = nil
    future.settle(waited, true)
  end
end

---@param condition string
---@return coord.Future ready when the condition is next notified
function Run:next_change(condition)
  self.conditions[condition] = self.conditions[condition] or future.new()
  return self.conditions[condition]
end

---Waits until `holds` returns true, looking each time that the condition is notified.
---@param condition string
---@param holds fun(): any
---@param timeout? number
---@return boolean held
function Run:await(condition, holds, timeout)
  local deadline = engine.now() + (timeout or math.huge)
  while not holds() do
    local left = math.max(deadline - engine.now(), 0)
    if not future.gather({ self:next_change(condition) }, 1, left) then
      return holds() and true or false
    end
  end
  return true
end

---Waits for the first host. `main` can be ahead of it, and until then nothing can be said to fit.
function Run:await_host()
  self:await("placement", function()
    return self.model.hosts[1] or self.model.outcome
  end)
end

---Waits until every event that the engine has had so far has been taken.
function Run:catch_up()
  local marks = self.marks
  local mark = marks.made + 1
  marks.made = mark
  ops.worker.report("mark", mark)
  self:await("mark", function()
    return marks.seen >= mark
  end)
end

---Has the waits of a worker looked at soon.
---@param name string
---@param at_barrier? boolean unless it has passed the barrier by then
function Run:look_into(name, at_barrier)
  self.held_up[name] = at_barrier and (self.held_up[name] or "if_held") or true
  self:notify("held_up")
end

---Gives the engine an order, without waiting. Orders are carried out in turn.
---@param refused fun(problem: any) is told if it fails
---@param verb string
function Run.try_order(_, refused, verb, ...)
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

---Gives the engine an order whose failure fails the run. An order for a host that has just been
---lost may fail, since that loss is an event of its own.
---@param verb string
function Run:order(verb, ...)
  self:try_order(function(problem)
    if not errors.is(problem, "peer_lost") then
      self:fail(errors.fault(problem))
    end
  end, verb, ...)
end

---Adds a line to `events.jsonl`.
---@param event string
---@param record table
function Run:record(event, record)
  record.event = event
  self.directory:record("events.jsonl", record)
end

function Run:forget_listeners()
  for _, event in ipairs(EVENTS) do
    self.listeners[event] = {}
  end
end

---@param event string
---@param listener { callback: function }
function Run:unlisten(event, listener)
  local kept = {}
  for _, each in ipairs(self.listeners[event]) do
    kept[#kept + 1] = each ~= listener and each or nil
  end
  self.listeners[event] = kept
end

---Starts each of the user's callbacks for the event as a task. An error in one fails the run,
---unless the run is a pool, whose callbacks are all its clients'.
---@param event string
---@param payload any
function Run:announce(event, payload)
  for _, listener in ipairs(self.listeners[event]) do
    self.callbacks = self.callbacks + 1
    local called = future.spawn(false, listener.callback, payload)
    future.listen(called, function()
      local fault = future.fault(called)
      self.callbacks = self.callbacks - 1
      self:notify("run")
      if not fault or fault.code == "stopped" or fault.code == "cancelled" then
        return
      elseif self.model.is_pool then
        self:unlisten(event, listener)
        console.say("a client's callback failed, and is removed: %s", fault.message)
      else
        self:fail(fault)
      end
    end)
  end
end

---@param plan coord.Plan
---@param directory coord.Directory
---@param options coord.RunOptions
---@return coord.Run
return function(plan, directory, options)
  local run = setmetatable({
    model = supervisor.new {
      grace = plan.grace,
      notice = plan.notice,
      is_pool = options.pool and true,
    },
    plan = plan,
    directory = directory,
    definitions = setmetatable({}, { __mode = "k" }),
    began = engine.now(),
    stirred = 0,
    attached = { main = true },
    held_up = {},
    embedded = options.embedded ~= nil,
    listeners = {},
    callbacks = 0,
    marks = { made = 0, seen = 0 },
    conditions = {},
    outbox = fifo.new(),
  }, Run)
  run:forget_listeners()
  return run
end
