-- `require "coord"`: what a script can call. docs/lua.md is its reference.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local rpc = require "coord.runtime.rpc"
local script = require "coord.script"
local tasks = require "coord.runtime.tasks"

local check_running = ops.hooks.check_running

local coord = {
  version = engine.version,
  args = script.args,
  experiment = script.experiment,
  tensor = require("coord.tensor").new,
  gpu = require("coord.tensor").gpu,
  now = engine.now,

  barrier = ops.barrier.open,
  flags = ops.flags.open,
  counters = ops.counters.open,
  buffer = ops.buffer.open,
  queue = ops.queue.open,
  gossip = ops.gossip.open,
  team = ops.team.open,
  params = require("coord.runtime.params").open,

  handle = rpc.handle,
  call = ops.rpc.call,
  call_all = ops.rpc.call_all,
  wait = future.wait,
  serve = ops.rpc.serve,
}

local TEAM_FIELDS = { rank = true, size = true, members = true, behind = true, epoch = true }
local team_methods = engine.metas.team.__index
function engine.metas.team.__index(team, name)
  if TEAM_FIELDS[name] then
    return team_methods[name](team)
  end
  return team_methods[name]
end

---@class coord.Store
---@field [string] function
local store = {}
coord.store = store

---@param self any
---@param verb string
local function check_store(self, verb)
  if self ~= store then
    errors.raise("invalid", "%s is a method: write coord.store:%s(...)", verb, verb)
  end
end

for verb, call in pairs(ops.store) do
  store[verb] = function(self, ...)
    check_store(self, verb)
    return call(...)
  end
end

---Calls `callback(key, value)` for each later change at or below `prefix`, in order.
---@param prefix string
---@param callback fun(key: string, value: any)
---@return { cancel: fun() }
function store:watch(prefix, callback)
  check_store(self, "watch")
  errors.expect(callback, "function", "a watch's callback")
  local load = tasks.current().load
  if load then
    return load:subscribe("watch", prefix, callback, function(deliver)
      local _ <close> = tasks.acting_for(nil)
      return store:watch(prefix, deliver)
    end)
  end
  local watch, cancelled = ops.watch.open(prefix), false
  process.background(false, function()
    while true do
      local taken, changes = pcall(ops.watch.next, watch, true)
      if cancelled or errors.is(changes, "closed") then
        return
      elseif not taken then
        error(changes, 0)
      end
      local at = 1
      while changes[at] and not cancelled do
        future.check_cancelled(tasks.current())
        callback(changes[at], changes[at + 1])
        at = at + 2
      end
    end
  end)
  return {
    cancel = function()
      if not cancelled then
        cancelled = true
        future.shielded(watch.destroy, watch, { async = true })
      end
    end,
  }
end
errors.spell_checked(store, "the store")

---Runs `body(...)` as a task of its own.
---@param body function
---@return coord.Future
function coord.spawn(body, ...)
  check_running("coord.spawn")
  errors.expect(body, "function", "the first argument of coord.spawn")
  return process.spawn("spawned", body, ...)
end

---A future that the script settles with `resolve` or `fail`.
---@return coord.Future
function coord.future()
  return future.new()
end

---Suspends the running task. In a loop that checks `coord.stopping()`, a stop ends the sleep early
---without an error, so that the loop can finish.
---@param seconds number
---@param options? table
---@return coord.Future?
function coord.sleep(seconds, options)
  local task = tasks.current()
  if not task.stepping or options or seconds == math.huge then
    return ops.worker.sleep(seconds, options)
  end
  local slept, problem = pcall(ops.worker.sleep, seconds)
  task.stepping = slept or not errors.is(problem, "stopped")
  if not slept and task.stepping then
    error(problem, 0)
  end
end

---@param from userdata
---@param transform fun(item: any): any
---@param to? userdata
local function run_stage(from, transform, to)
  while true do
    local leased, item, ticket = pcall(ops.queue.lease, from)
    if not leased and errors.is(item, "closed") then
      return
    elseif not leased then
      error(item, 0)
    end
    local _ <close> = errors.finally(function(_, problem)
      if problem then
        future.shielded(ops.queue.release, from, ticket)
      end
    end)
    local result = transform(item)
    if to then
      ops.queue.put(to, result)
    end
    local acknowledged, problem = future.shielded(ops.queue.ack, from, ticket)
    if not acknowledged then
      error(problem, 0)
    end
  end
end

---Puts `transform(item)` on the queue `to` for each item of `from`, until `from` is closed. An item
---leaves `from` only once that is done; if `transform` raises, it goes back to the front.
---@param from userdata
---@param transform fun(item: any): any
---@param to? userdata
---@return coord.Future
function coord.stage(from, transform, to)
  errors.expect(transform, "function", "the second argument of coord.stage")
  for _, queue in ipairs { from or false, to } do
    if getmetatable(queue) ~= engine.metas.queue then
      errors.raise("invalid", "coord.stage takes queues, not %s", errors.show(queue or nil))
    end
  end
  return process.spawn("vital", run_stage, from, transform, to)
end

---@return coord.Worker
function coord.self()
  check_running("coord.self")
  return process.self
end

---Records a point in the run's `metrics.jsonl`.
---@param name string
---@param value number
---@param step? number
function coord.metric(name, value, step)
  errors.expect(value, "number", "a metric's value")
  if step ~= nil then
    errors.expect(step, "number", "a metric's step")
  end
  ops.worker.metric(name, value, step)
end

---Gives a sign of progress, which shows that this worker is not hung. It never waits.
function coord.progress()
  check_running("coord.progress")
  engine.progress()
end

---Sets this worker's result, or in `main` the run's.
---@param value any
function coord.result(value)
  check_running("coord.result")
  ops.worker.report("result", value)
end

---Says that this worker is ready, in a group with `ready = "call"`.
function coord.ready()
  check_running("coord.ready")
  ops.worker.report("ready")
end

---Whether to stop now. The workers of a group are told at the same step.
---@return boolean
function coord.stopping()
  check_running("coord.stopping")
  local stop = engine.heed()
  if stop then
    local answered, answer = future.shielded(ops.worker.stopping)
    stop = not answered or answer
  end
  tasks.current().stepping = not stop
  return stop
end

return errors.spell_checked(coord, "coord")
