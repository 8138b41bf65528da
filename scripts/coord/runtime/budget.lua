-- Runs the user's code on the coordinator, and serving's policies, so that a mistake in it cannot
-- hang or crash the run.
--
-- `main` and the user's tasks may compute for any length of time, because an instruction hook runs
-- the system tasks in between. coord waits for a policy's answer, so a policy has a budget of
-- instructions, memory and time.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local future = require "coord.runtime.future"
local sys = require "coord.sys"
local tasks = require "coord.runtime.tasks"

local budgets = {}

local INSTRUCTIONS, MEMORY, SECONDS = 50e6, 256 << 20, 10
local OUT_OF_MEMORY = ("it was stopped at %d MiB of memory"):format(MEMORY >> 20)
local HOOK_EVERY, BUDGET_EVERY = 10000, 256
-- The hook runs the system tasks every PUMP_EVERY seconds; in a policy, only after PUMP_AFTER.
local PUMP_EVERY, PUMP_AFTER = 0.002, 0.05
-- Computing takes no virtual time, but polling the virtual clock from the hook would advance it.
local SIMULATED = package.preload["coord.sim.world"] ~= nil

---@class coord.Budget
---@field room integer the bytes that it may still allocate
---@field instructions? integer those that it may still run before its next wait
---@field resumed? number when its last wait ended
---@field resident? integer the process's resident bytes when they were first measured
---@field measured_at? number when they were last measured
---@field spent? string why it is being stopped
---@field out_of_memory? boolean
---@field excused? number the seconds that do not count; infinite while more of them pass
---@field frames? string where it raised, if its stack has been unwound since

---@type table<coord.Task, coord.Budget>
local of_task = setmetatable({}, { __mode = "k" })
---@type table<coord.Task, true> the tasks that the hook must end, because the run is stopping
local must_stop = setmetatable({}, { __mode = "k" })
---The policies that loads have set. Each acts for its load while it is being asked.
---@type table<function, coord.Load>
budgets.loaded = setmetatable({}, { __mode = "k" })
---Counts the times that code within a budget has begun to wait.
budgets.waits = 0
local pumped_at, pumps = 0, 0

---Runs the system tasks. One of them may call a policy, whose hook may call this again.
local function pump()
  if pumps < 2 and engine.now() - pumped_at > PUMP_EVERY then
    local interrupted = tasks.interrupted
    pumps = pumps + 1
    tasks.pump()
    pumps, pumped_at, tasks.interrupted = pumps - 1, engine.now(), interrupted
  end
end

---Whether the process has grown by more than the budget. This catches tensors, which are allocated
---outside Lua's heap.
---@param budget coord.Budget
---@return boolean
local function outgrown(budget)
  if engine.now() - (budget.measured_at or 0) < PUMP_EVERY then
    return false
  end
  local pages = (files.read("/proc/self/statm") or ""):match("^%d+ (%d+)")
  local resident = (pages or 0) * sys.page_size()
  budget.measured_at, budget.resident = engine.now(), budget.resident or resident
  return resident - budget.resident > MEMORY
end

---@param budget coord.Budget
---@param instructions integer
---@return string? why it must stop
local function charge(budget, instructions)
  local seconds = SIMULATED and 0 or engine.now() - budget.resumed
  budget.instructions = budget.instructions - instructions
  if budget.instructions < 0 then
    return ("it was stopped after %d million instructions"):format(INSTRUCTIONS // 1e6)
  elseif seconds > SECONDS then
    return ("it was stopped after %d s"):format(SECONDS)
  elseif seconds > PUMP_AFTER and outgrown(budget) then
    budget.out_of_memory = true
    return OUT_OF_MEMORY
  elseif seconds > PUMP_AFTER then
    pump()
  end
end

---@param place string
---@param instructions integer
---@return any problem raised in the running code, if it is not nil
local function on_hook(place, instructions)
  local task = tasks.current()
  local budget = of_task[task]
  if task.halted then
    return task.halted
  elseif budget then
    local why = not budget.spent and charge(budget, instructions)
    budget.spent = why and ("%s: %s"):format(place, why) or budget.spent
    return budget.spent
  elseif not task.system then
    pump()
  end
  return (tasks.abandoned or must_stop[task]) and errors.new("stopped", "the run has stopped")
    or nil
end

sys.on_hook(on_hook)

---Has every task of the user's give way to coord's own while it computes. It is for a coordinator.
function budgets.install()
  function tasks.on_new(thread, system)
    sys.hook(thread, system and 0 or HOOK_EVERY)
  end
end

---Ends the user's task that the hook has interrupted to run the system tasks, if there is one.
function budgets.stop_busy_task()
  if tasks.interrupted then
    must_stop[tasks.interrupted] = true
  end
end

---Ends a task that is running code within a budget, whatever that code catches.
---@param task coord.Task
---@param why coord.Error
function budgets.halt(task, why)
  task.halted = why
  tasks.cancel(task)
  if task.inner and task.inner ~= task.thread then
    sys.hook(task.inner, 1)
  end
end

---Until the result is closed, the time that the running policy waits is not counted against it.
---@return table
function budgets.excuse()
  local budget, began = of_task[tasks.current()] or {}, engine.now()
  local before = budget.excused or 0
  budget.excused = math.huge
  return errors.finally(function()
    budget.excused = before + engine.now() - began
  end)
end

---"file:line" of a function.
---@param code function
---@return string
function budgets.place_of(code)
  local about = debug.getinfo(code, "S")
  return ("%s:%d"):format(about.short_src, about.linedefined)
end

---Where a coroutine is, or was when it raised.
---@param budget coord.Budget
---@param thread thread
---@param code function its body
---@return string place
---@return string frames
local function location(budget, thread, code)
  local frames = errors.users_frames(budget.frames or debug.traceback(thread, "", 0))
  return errors.place(frames) or budgets.place_of(code), frames
end

---@param budget coord.Budget
---@param thread thread
---@param code function its body
---@return boolean ok
---@return any ... its results, or a coord.Fault and what was raised
local function run_within(budget, thread, code, ...)
  local task = tasks.current()
  local enclosing = of_task[task] -- a loaded script may call something that has its own budget
  local function account(room, out_of_memory, ...)
    budget.room, of_task[task] = math.min(room, MEMORY), enclosing
    budget.out_of_memory = budget.out_of_memory or out_of_memory
    budgets.waits = budgets.waits + (coroutine.status(thread) == "suspended" and 1 or 0)
    return ...
  end
  local resume = tasks.forwarding(function(_, ...)
    of_task[task], budget.instructions, budget.resumed = budget, INSTRUCTIONS, engine.now()
    budget.resident = nil
    return account(sys.resume_within(budget.room, thread, ...))
  end)
  sys.hook(thread, BUDGET_EVERY)
  local outcome = table.pack(resume(thread, ...))
  if outcome[1] and coroutine.status(thread) == "dead" then
    return table.unpack(outcome, 1, outcome.n)
  end
  local place, frames = location(budget, thread, code)
  local fault = errors.fault(outcome[1] and "it yielded" or outcome[2], frames)
  if budget.out_of_memory then
    fault.message = budget.spent or OUT_OF_MEMORY
    future.spawn(true, collectgarbage) -- later, when nothing refers to the coroutine
  end
  if not fault.message:find("^[^\n]-:%d+: ") then
    fault.message = ("%s: %s"):format(place, fault.message)
  end
  return false, fault, outcome[2]
end

---Calls `code` within the budget. Its waits do not count, and the limits on instructions and time
---start again after each.
---@param code function
---@return boolean ok
---@return any ... its results, or a coord.Fault and what was raised
function budgets.run(code, ...)
  return run_within({ room = MEMORY }, coroutine.create(code), code, ...)
end

---@param ok boolean
---@return any ...
local function return_or_raise(ok, ...)
  if ok then
    return ...
  end
  error((...), 0)
end

---Like `run`, but the code's `<close>` variables are also closed if it raises.
---@param code function
---@return boolean ok
---@return any ... its results, or a coord.Fault and what was raised
function budgets.run_closing(code, ...)
  local budget = { room = MEMORY }
  local function note_frames(problem)
    budget.frames = debug.traceback("", 2)
    return problem
  end
  local thread = coroutine.create(function(...)
    return return_or_raise(xpcall(code, note_frames, ...))
  end)
  return run_within(budget, thread, code, ...)
end

---Calls `code` within the budget, including the time that it waits, and validates its results with
---`check`.
---@param code function
---@param check fun(...): ... returns what is used, or raises
---@return boolean ok
---@return any ... what `check` returned, or a coord.Fault
function budgets.call(code, check, ...)
  local budget, thread = { room = MEMORY }, coroutine.create(code)
  local trial = tasks.current().trial
  local called = future.spawn(true, function(...)
    local task, load = tasks.current(), budgets.loaded[code]
    task.load, task.trial = load and not load.why and load or nil, trial
    return run_within(budget, thread, code, ...)
  end, ...)
  local deadline, left = engine.now() + SECONDS, SECONDS
  while left > 0 and not future.gather({ called }, 1, math.min(left, SECONDS)) do
    left = budget.excused and deadline + budget.excused - engine.now() or 0
  end
  if left <= 0 then
    local place, frames = location(budget, thread, code)
    budget.spent = ("%s: it was stopped after %d s"):format(place, SECONDS)
    called:cancel()
    return false, { message = budget.spent, traceback = frames }
  end
  local outcome = table.pack(called:wait())
  if not outcome[1] then
    return false, outcome[2]
  end
  outcome = table.pack(pcall(check, table.unpack(outcome, 2, outcome.n)))
  if not outcome[1] then
    local why = errors.message(outcome[2])
    local refused = errors.is(outcome[2]) and outcome[2].refused or nil
    return false, { message = ("%s: %s"):format(budgets.place_of(code), why), refused = refused }
  end
  return table.unpack(outcome, 1, outcome.n)
end

return budgets
