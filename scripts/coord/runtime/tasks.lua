-- The scheduler. A task is a coroutine that reads as blocking code: it is suspended while it waits
-- for an operation, and resumed when the engine completes that. Tasks switch only where they wait.
--
-- coord's own tasks are *system* tasks: a stop does not end their waits, they do not count towards
-- a deadlock, and on the coordinator they also run while a user's task computes.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"

local tasks = {}

---@class coord.Task
---@field thread? thread
---@field system? boolean
---@field name? string in its worker's stacks
---@field op? userdata what it waits for
---@field cancelled? boolean its next wait raises `cancelled`
---@field halted? coord.Error it is being ended by force, so it stays cancelled
---@field load? coord.Load the loaded script that owns the tasks, watches and handlers it makes
---@field blocking? boolean it waits where Lua cannot yield, so it runs the scheduler itself
---@field awake? boolean
---@field stepping? boolean its last call of `coord.stopping` returned false
---@field inner? thread the innermost of its own coroutines, while it waits in one
---@field trial? coord.Trial the hosts as the policy that it is asking sees them
---@field [integer] any a detached task's function and arguments

---A task, which is woken, or a table whose method `complete` is called.
---@alias coord.Waiter table

local SUSPENDED = {}
local TURNS_BETWEEN_POLLS, MOST_IDLE = 256, 64

local create, raw_resume, yield = coroutine.create, coroutine.resume, coroutine.yield
local isyieldable, running = coroutine.isyieldable, coroutine.running
local gethook, remove = debug.gethook, table.remove
local notify, next_tag = engine.notify, engine.next

---@class coord.TaskQueue
---@field first integer
---@field last integer
---@field [integer] coord.Task

---@type coord.TaskQueue, coord.TaskQueue the tasks that are ready
local system, user = { first = 1, last = 0 }, { first = 1, last = 0 }
---@type coord.Task[] the tasks that have yielded until the next poll of the engine
local deferred = {}
---@type table<integer, coord.Waiter> by the tag of the operation that each waits for
local waiters = {}
local last_tag = 0

---@type coord.Task the running task, or a placeholder outside any task
local current = {}

---@type fun(thread: thread, system: boolean)? called for each new task
tasks.on_new = nil

---Set when the process is done. From then on every wait ends at once.
tasks.abandoned = false

---@type coord.Task? the user's task that `pump` has interrupted
tasks.interrupted = nil

---The coroutine in which an application runs the scheduler. It yields in place of blocking, with
---true if it has more to do, and the application polls for events.
---@type thread?
tasks.embedded = nil

---@return coord.Task
function tasks.current()
  return current
end

---Makes the running task act for a load, or for none, until the result is closed.
---@param load? coord.Load
---@return table
function tasks.acting_for(load)
  local task, before = current, current.load
  task.load = load
  return errors.finally(function()
    task.load = before
  end)
end

local alone = false

---Makes operations go through the scheduler again. See `enter_fast_path`.
local function leave_fast_path()
  if alone then
    alone = false
    engine.set_alone(false)
  end
end
tasks.leave_fast_path = leave_fast_path

---@param task coord.Task
local function wake(task)
  if alone then
    leave_fast_path()
  end
  if task.awake then
    return
  end
  task.awake = true
  if not task.blocking then
    local queue = task.system and system or user
    local last = queue.last + 1
    queue[last], queue.last = task, last
  end
end
tasks.wake = wake

---@param task coord.Task
local function resume(task)
  local outer = current
  current = task
  local resumed, signal = raw_resume(task.thread)
  current = outer
  if alone then
    leave_fast_path()
  end
  if not resumed and not tasks.abandoned then
    error(signal, 0)
  elseif signal ~= SUSPENDED and coroutine.status(task.thread) == "suspended" then
    task.awake, task.inner = false, nil -- a plain coroutine.yield lets the other tasks run
    deferred[#deferred + 1] = task
  end
end

---@param queue coord.TaskQueue
---@return boolean more
local function run_queue(queue)
  for _ = 1, TURNS_BETWEEN_POLLS do
    local first = queue.first
    local task = queue[first]
    if tasks.abandoned then
      return false
    elseif not task then
      queue.first, queue.last = 1, 0
      return false
    end
    queue[first], queue.first = nil, first + 1
    resume(task)
  end
  return true
end

---@param timeout number
local function poll(timeout)
  timeout = #deferred > 0 and 0 or timeout
  if tasks.embedded and running() == tasks.embedded then
    yield(timeout == 0)
    timeout = -1
  end
  local tag = next_tag(timeout)
  while tag ~= 0 do
    local waiter = waiters[tag]
    waiters[tag] = nil
    if waiter and waiter.complete then
      waiter:complete()
    elseif waiter then
      wake(waiter)
    end
    tag = next_tag(-1)
  end
  if #deferred > 0 then
    local woken = deferred
    deferred = {}
    for _, task in ipairs(woken) do
      wake(task)
    end
  end
end

---Runs the other tasks until `task` is woken.
---@param task coord.Task
local function block(task)
  task.blocking = true
  while true do
    run_queue(system)
    if not task.awake then
      run_queue(user)
    end
    if task.awake or tasks.abandoned then
      break
    end
    poll((system[system.first] or user[user.first]) and 0 or math.huge)
  end
  task.blocking = false
end

---Runs the system tasks that can run, from inside a user's task that is computing.
function tasks.pump()
  leave_fast_path()
  tasks.interrupted = current
  for _ = 1, TURNS_BETWEEN_POLLS do
    poll(0)
    if not system[system.first] or tasks.abandoned then
      break
    end
    run_queue(system)
  end
  tasks.interrupted = nil
end

---Suspends the running task until it is woken. Where Lua cannot yield, as inside `require` or
---`table.sort`, it runs the other tasks in the meantime.
local function suspend()
  local task = current
  if alone then
    leave_fast_path()
  end
  task.awake = false
  task.inner = running()
  if task.thread and isyieldable() then
    yield(SUSPENDED)
  else
    block(task)
  end
end
tasks.suspend = suspend

---Lets the other tasks run, and the engine poll for events.
function tasks.yield()
  deferred[#deferred + 1] = current
  suspend()
end

---Registers `waiter` to be notified when the operation completes.
---@param op userdata
---@param waiter coord.Waiter
---@return integer? tag nil if it is complete already
function tasks.watch(op, waiter)
  last_tag = last_tag + 1
  if not notify(op, last_tag) then
    return nil
  end
  waiters[last_tag] = waiter
  return last_tag
end

---@param tag integer
function tasks.unwatch(tag)
  waiters[tag] = nil
end

---@param tag integer
---@return coord.Waiter?
function tasks.waiter(tag)
  return waiters[tag]
end

local immediate_calls = 0

---Suspends the running task until the operation is complete.
---@param op userdata
function tasks.await(op)
  local task = current
  last_tag = last_tag + 1
  local tag = last_tag
  if notify(op, tag) then
    waiters[tag], task.op = task, op
    repeat
      suspend()
    until not waiters[tag] or tasks.abandoned
    task.op = nil
    return
  end
  immediate_calls = immediate_calls + 1
  if immediate_calls % TURNS_BETWEEN_POLLS == 0 and not task.system then
    tasks.yield() -- otherwise a task whose calls never wait would starve the others
  end
end

---@param task coord.Task
---@return coord.Task
local function launch(task)
  if tasks.on_new then
    tasks.on_new(task.thread, task.system or false)
  end
  wake(task)
  return task
end

---Starts a task. `body` must not raise.
---@param body fun()
---@param own boolean whether it is a system task
---@return coord.Task
function tasks.start(body, own)
  -- The nil fields reserve room for what every wait sets, so that the table is never resized.
  return launch { thread = create(body), system = own, awake = nil, inner = nil, op = nil }
end

---@type thread[] the coroutines of finished detached tasks, kept for reuse
local idle = {}

---A coroutine that has a debug hook is not reused, since the task may have set that hook.
local function run_detached()
  while true do
    current[1](current[2], current[3], current[4], current[5])
    if #idle == MOST_IDLE or gethook() then
      return
    end
    idle[#idle + 1] = current.thread
    yield(SUSPENDED)
  end
end

---Starts a user's task that nobody waits for. It reuses an idle coroutine if there is one.
---@param body fun(a: any, b: any, c: any, d: any) must not raise
function tasks.start_detached(body, a, b, c, d)
  local thread = remove(idle) or create(run_detached)
  launch { body, a, b, c, d, thread = thread, system = false, awake = nil, inner = nil, op = nil }
end

---Makes the task's present wait, or else its next, raise `cancelled`.
---@param task coord.Task
function tasks.cancel(task)
  leave_fast_path()
  task.cancelled = true
  if task.op then
    engine.cancel(task.op)
  end
end

---The user's tasks but the current one: those that wait, the longest first, then the ready ones.
---@return coord.Task[]
function tasks.suspended()
  local tags, found, seen = {}, {}, { [current] = true }
  local function add(task)
    if task and task.thread and not task.system and not seen[task] then
      found[#found + 1], seen[task] = task, true
    end
  end
  for tag in pairs(waiters) do
    tags[#tags + 1] = tag
  end
  table.sort(tags)
  for _, tag in ipairs(tags) do
    add(waiters[tag])
  end
  for i = user.first, user.last do
    add(user[i])
  end
  for _, task in ipairs(deferred) do
    add(task)
  end
  return found
end

---Whether a task that is not coord's own could run now.
---@return boolean
function tasks.any_ready()
  for _, task in ipairs(deferred) do
    if not task.system then
      return true
    end
  end
  return user[user.first] ~= nil or (current.thread ~= nil and not current.system)
end

---The fast path: if no other task is ready, lets the running task's operations block in the engine,
---bypassing the scheduler until another task is woken. Returns true if this call has turned it on.
---@return boolean
function tasks.enter_fast_path()
  local others = user[user.first] or system[system.first] or deferred[1]
  if alone or others or tasks.embedded or not current.thread then
    return false
  end
  alone = true
  engine.set_alone(true)
  return true
end

---Resumes a coroutine that lives inside a task, passing the task's waits up to the scheduler.
---@param step fun(thread: thread, ...): boolean, ...
---@return fun(thread: thread, ...): boolean, ...
function tasks.forwarding(step)
  local function forward(thread, resumed, signal, ...)
    if signal ~= SUSPENDED then
      return resumed, signal, ...
    end
    local task = current
    if isyieldable() then
      yield(SUSPENDED)
    else
      block(task)
    end
    return forward(thread, step(thread))
  end
  local function first(thread, resumed, ...)
    if select("#", ...) == 0 then
      return resumed
    end
    return forward(thread, resumed, ...)
  end
  return function(thread, ...)
    return first(thread, step(thread, ...))
  end
end

local forwarding_resume = tasks.forwarding(raw_resume)

---@param thread thread
---@param resumed boolean
local function unwrap(thread, resumed, ...)
  if resumed then
    return ...
  end
  if coroutine.status(thread) == "dead" then
    coroutine.close(thread)
  end
  error((...), 0)
end

---Makes waits work inside the user's own coroutines.
function tasks.adapt_coroutines()
  rawset(coroutine, "resume", forwarding_resume)
  rawset(coroutine, "wrap", function(body)
    local thread = create(body)
    return function(...)
      return unwrap(thread, forwarding_resume(thread, ...))
    end
  end)
end

return tasks
