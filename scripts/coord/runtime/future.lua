-- Futures. A future holds the outcome of a task or an asynchronous call, or one that a script sets.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local tasks = require "coord.runtime.tasks"

local future = {}

---@class coord.Future
---@field package outcome table | false as from pcall
---@field package size integer of its outcome
---@field package traceback? string where its task raised
---@field package waiter coord.Task | false woken before any listener is called
---@field package listeners fun()[] | false
---@field withdraw? fun(self: coord.Future) | false
---@field op? userdata the asynchronous call that it stands for, while that is in flight
---@field package unread fun(self: coord.Future) | false reads its outcome from the engine
---@field package observed boolean its outcome has been read or discarded
local Future = {}
local meta = { __index = Future, __name = "coord.future" }

local NONE = {}

local sleep, start, cancel = engine.operations.worker.sleep, engine.start, engine.cancel
local current, wake, suspend = tasks.current, tasks.wake, tasks.suspend

---Called when a task fails while nobody waits for it.
---@type fun(failed: coord.Future)?
future.on_unobserved = nil

---The user's tasks that have not ended.
---@type table<coord.Future, true>
future.running = {}

---@param withdraw? fun(self: coord.Future) what cancelling it does
---@return coord.Future
function future.new(withdraw)
  -- Unset fields are false and not nil, which saves a lookup in the metatable.
  return setmetatable({
    outcome = false,
    size = 0,
    waiter = false,
    listeners = false,
    withdraw = withdraw or false,
    unread = false,
    observed = false,
  }, meta)
end

---@param value any
---@return boolean
function future.is(value)
  return getmetatable(value) == meta
end

---Sets the future's outcome, unless it already has one.
---@param self coord.Future
---@param ... any true and the results, or false and the error
function future.settle(self, ...)
  if self.outcome then
    return
  end
  self.outcome, self.size, self.withdraw = { ... }, select("#", ...), false
  local waiter, listeners = self.waiter, self.listeners
  if waiter and waiter.op then
    wake(waiter)
  end
  if listeners then
    self.listeners = false
    for _, listener in ipairs(listeners) do
      listener()
    end
  end
end

---Makes the future ready, but leaves the outcome in the engine until it is read. If it is never
---read, the engine returns a taken item to its queue, or reports the failure.
---@param self coord.Future
---@param read fun(self: coord.Future) settles it
function future.settle_unread(self, read)
  local withdraw = self.withdraw
  self.unread = read
  future.settle(self)
  self.withdraw = self.unread and withdraw
end

---@param self coord.Future
---@return table | false
local function read_outcome(self)
  local read = self.outcome and self.unread
  if read then
    self.outcome, self.unread = false, false
    read(self)
  end
  return self.outcome
end

---@param self coord.Future
---@param listener fun()
local function add_listener(self, listener)
  if self.outcome then
    return listener()
  end
  local listeners = self.listeners
  if listeners then
    listeners[#listeners + 1] = listener
  else
    self.listeners = { listener }
  end
end

---Calls `listener` when the future is settled. A failure then counts as observed.
---@param self coord.Future
---@param listener fun() must not wait
function future.listen(self, listener)
  self.observed = true
  add_listener(self, listener)
end

---Lets the future finish, and discards its outcome.
---@param self coord.Future
function future.ignore(self)
  future.listen(self, function()
    read_outcome(self)
  end)
end

---@param self coord.Future
---@param listener fun()
local function unlisten(self, listener)
  for i, each in ipairs(self.listeners or NONE) do
    if each == listener then
      table.remove(self.listeners, i)
      return
    end
  end
end

---@param self coord.Future
---@return coord.Fault? fault nil unless it has failed
function future.fault(self)
  local outcome = read_outcome(self)
  return outcome and not outcome[1] and errors.fault(outcome[2], self.traceback) or nil
end

---@param self coord.Future
---@return boolean
function future.observed(self)
  return self.observed
end

---Raises an operation's error in the running task.
---@param problem any
function future.raise(problem)
  if errors.is(problem, "cancelled") then
    local task = current()
    task.cancelled, problem = task.halted and true, task.halted or problem
  end
  error(problem, 0)
end

---Raises if the running task has been cancelled.
---@param task coord.Task
function future.check_cancelled(task)
  if task.cancelled then
    future.raise(errors.new("cancelled", "the task was cancelled"))
  end
end

---Calls `body`, a short clean-up, even if the running task is cancelled. The cancellation stays
---pending for the task's next call.
---@param body function
---@return boolean ok and then its first result or its error, as from pcall
---@return any
function future.shielded(body, ...)
  local task = tasks.current()
  local cancelled = task.cancelled
  task.cancelled = nil
  local ok, result = pcall(body, ...)
  task.cancelled = task.cancelled or cancelled
  tasks.leave_fast_path()
  return ok, result
end

---The tags of the timers of tasks that wait for futures.
---@type table<integer, true>
local timers = {}
future.timers = timers

---Waits for a future that is not ready and has no other waiter. The task waits on an engine timer,
---so that a stop or a cancellation ends this wait like any other.
---@param self coord.Future
---@param timeout number
---@return any failure what ended the wait, unless that was the future or the timeout
local function await(self, timeout)
  local task = current()
  if task.cancelled then
    return errors.new("cancelled", "the task was cancelled")
  end
  local started, timer = pcall(start, sleep, task.system or false, timeout)
  if not started then
    if errors.is(timer, "peer_lost") then
      tasks.yield() -- the outcome may have arrived just before the run ended
    end
    return not self.outcome and timer
  end
  local tag = tasks.watch(timer, task)
  if tag then
    self.waiter, task.op, timers[tag] = task, timer, true
    repeat
      suspend()
    until self.outcome or not tasks.waiter(tag) or tasks.abandoned
    self.waiter, task.op, timers[tag] = false, nil, nil
    tasks.unwatch(tag)
    cancel(timer)
  end
  return not self.outcome and select(2, engine.results(timer))
end

---@param failure any
local function raise_if(failure)
  if failure then
    failure.message = failure.message:gsub(" in sleep$", " while waiting for a future")
    future.raise(failure)
  end
end

---Waits until `count` of the futures are ready.
---@param futures coord.Future[]
---@param count integer
---@param timeout number
---@return boolean enough
function future.gather(futures, count, timeout)
  local enough = future.new()
  local function listener()
    count = count - 1
    if count == 0 then
      future.settle(enough, true)
    end
  end
  for _, each in ipairs(futures) do
    add_listener(each, listener)
  end
  local failure = count > 0 and await(enough, timeout)
  for _, each in ipairs(futures) do
    unlisten(each, listener)
  end
  raise_if(failure)
  return count <= 0
end

---Runs `body` as a task, and returns its future.
---@param system boolean
---@param body function
---@return coord.Future
function future.spawn(system, body, ...)
  local self, args = future.new(), table.pack(...)
  local function finish(ok, ...)
    future.running[self] = nil
    if ok then
      return future.settle(self, true, ...)
    end
    local problem, traceback = errors.unpack(...)
    self.traceback = traceback
    future.settle(self, false, problem)
    if not self.observed and future.on_unobserved then
      future.on_unobserved(self)
    end
  end
  local function run()
    future.check_cancelled(tasks.current())
    return body(table.unpack(args, 1, args.n))
  end
  local task = tasks.start(function()
    finish(xpcall(run, errors.caught))
  end, system)
  future.running[self] = not system or nil
  function self.withdraw()
    tasks.cancel(task)
  end
  return self
end

---Calls `body`, or with the option `async` starts it as a task and returns its future.
---@param options { async: boolean? }
---@param body function
---@return any ...
function future.maybe_async(options, body, ...)
  if not options.async then
    return body(...)
  end
  local started = future.spawn(tasks.current().system or false, body, ...)
  started.observed = true
  return started
end

---@param self any
---@param method string
local function check_self(self, method)
  if getmetatable(self) ~= meta then
    errors.raise("invalid", "%s is a method: call it with a colon, as in f:%s()", method, method)
  end
end

---@param self coord.Future
---@param timeout? number
local function outcome_of(self, timeout)
  if not self.outcome and (self.waiter or self.listeners) then
    future.gather({ self }, 1, timeout or math.huge) -- so that earlier waiters are woken first
  elseif not self.outcome then
    raise_if(await(self, timeout or math.huge))
  end
  local outcome = read_outcome(self)
  if not outcome then
    error(errors.new("timeout", "timed out while waiting for a future", { missing = {} }), 0)
  end
  self.observed = true
  if outcome[1] then
    return table.unpack(outcome, 2, self.size)
  end
  error(outcome[2], 0)
end

---Returns its results, or raises its error. A timeout leaves it running.
---@param options? { timeout: number?, async: boolean? }
function Future:wait(options)
  check_self(self, "wait")
  if options == nil then
    return outcome_of(self)
  end
  return future.maybe_async(errors.options(options, "wait"), outcome_of, self, options.timeout)
end

---Whether the future has its outcome. If not, this first lets the other tasks and the engine run.
---@return boolean
function Future:ready()
  check_self(self, "ready")
  if not self.outcome then
    future.check_cancelled(tasks.current())
    tasks.yield()
  end
  return self.outcome ~= false
end

---Like `ready`, but never yields.
---@param self coord.Future
---@return boolean
function future.settled(self)
  return self.outcome ~= false
end

---Cancels the future's call, or makes its task's wait raise `cancelled`. An outcome that has
---already arrived is kept. But an item that the call has taken goes back, unless the worker's next
---call is `wait`.
function Future:cancel()
  check_self(self, "cancel")
  self.observed = true
  if self.withdraw then
    self:withdraw()
  else
    future.settle(self, false, errors.new("cancelled", "the future was cancelled"))
  end
end

---@param self coord.Future
---@param method string
local function settle_by_hand(self, method, ...)
  check_self(self, method)
  if self.withdraw then
    errors.raise("invalid", "only a future from coord.future() can be settled by hand")
  elseif self.outcome and not errors.is(self.outcome[2], "cancelled") then
    errors.raise("exists", "the future has been settled already")
  end
  future.settle(self, ...)
end

---@param ... any what `wait` returns
function Future:resolve(...)
  settle_by_hand(self, "resolve", true, ...)
end

---@param problem any what `wait` raises
function Future:fail(problem)
  settle_by_hand(self, "fail", false, problem)
end

---@param futures coord.Future[]
---@param count integer
---@param timeout number
local function partition(futures, count, timeout)
  if not future.gather(futures, count, timeout) then
    local message = ("timed out while waiting for %d of %d futures"):format(count, #futures)
    error(errors.new("timeout", message, { missing = {} }), 0)
  end
  local done, pending = {}, {}
  for _, each in ipairs(futures) do
    table.insert(each.outcome and done or pending, each)
  end
  return done, pending
end

---Waits until `count` of the futures are ready. The default is one.
---@param futures coord.Future[]
---@param options? { count: integer?, timeout: number?, async: boolean? }
---@return coord.Future[] done
---@return coord.Future[] pending
function future.wait(futures, options)
  options = errors.options(options, "coord.wait", "count")
  errors.expect(futures, "table", "the first argument of coord.wait")
  local list = future.is(futures) and { futures } or table.move(futures, 1, #futures, 1, {})
  if #list == 0 and next(futures) ~= nil then
    errors.raise("invalid", "coord.wait takes a list of futures, from 1, and not a map")
  end
  for i = 1, #list do
    if not future.is(list[i]) then
      errors.raise(
        "invalid",
        "coord.wait takes a list of futures, and item %d is %s",
        i,
        errors.show(list[i])
      )
    end
  end
  local count = options.count or math.min(#list, 1)
  if math.tointeger(count) == nil or type(count) ~= "number" or count < 0 or count > #list then
    errors.raise(
      "invalid",
      "`count` is from 0 to the number of futures, %d, not %s",
      #list,
      errors.show(count)
    )
  end
  return future.maybe_async(options, partition, list, count, options.timeout or math.huge)
end

return future
