-- Running the user's code on the coordinator, so that a mistake in it cannot take the run along.
--
-- `main` and the user's tasks may compute as long as they like: a hook has coord's own tasks run in
-- between. A policy is waited for by coord, so it has a budget instead.
local console = require "coord.run.console"
local engine = require "coord.engine"
local errors = require "coord.errors"
local future = require "coord.future"
local sys = require "coord.sys"
local tasks = require "coord.tasks"

local policy = {}

local INSTRUCTIONS, MEMORY, SECONDS = 50e6, 256 << 20, 10
local HOOK_EVERY, PUMP_EVERY = 10000, 0.002

---@type table<coord.Task, { instructions: number, room: integer, spent: string? }>
local budgets = setmetatable({}, { __mode = "k" })
---@type table<coord.Task, true> the user's tasks of a `main` that has been given up
local condemned = setmetatable({}, { __mode = "k" })
local pumped_at = 0

---@param place string
---@return any problem raised in the running code, if it is not nil
local function on_hook(place)
  local task = tasks.current()
  local budget = budgets[task]
  if budget then
    budget.instructions = budget.instructions - HOOK_EVERY
    if budget.instructions < 0 then
      budget.spent = budget.spent
        or ("%s: it was stopped after %d million instructions"):format(place, INSTRUCTIONS // 1e6)
    end
    return budget.spent
  end
  if not task.system and engine.now() - pumped_at > PUMP_EVERY then
    tasks.pump()
    pumped_at = engine.now()
  end
  return (tasks.abandoned or condemned[task]) and errors.new("stopped", "the run has stopped")
    or nil
end

function policy.install()
  sys.on_hook(on_hook)
  function tasks.on_new(thread, system)
    sys.hook(thread, system and 0 or HOOK_EVERY)
  end
end

---Ends the user's task that is computing while coord's own have their turn, if there is one.
function policy.condemn_busy_task()
  if tasks.interrupted then
    condemned[tasks.interrupted] = true
  end
end

---"file:line" of a function.
---@param code function
---@return string
function policy.place_of(code)
  local about = debug.getinfo(code, "S")
  return ("%s:%d"):format(about.short_src, about.linedefined)
end

---Calls `code` within the budgets of instructions and memory. It may wait.
---@param code function
---@return boolean ok
---@return any ... its results, or a coord.Fault
function policy.budgeted(code, ...)
  local task, thread = tasks.current(), coroutine.create(code)
  local budget = { instructions = INSTRUCTIONS, room = MEMORY }
  local function account(room, ...)
    budget.room, budgets[task] = math.min(room, MEMORY), nil
    return ...
  end
  local resume = tasks.forwarding(function(_, ...)
    budgets[task] = budget
    return account(sys.resume_within(budget.room, thread, ...))
  end)
  sys.hook(thread, HOOK_EVERY)
  local outcome = table.pack(resume(thread, ...))
  if outcome[1] and coroutine.status(thread) == "dead" then
    return table.unpack(outcome, 1, outcome.n)
  end
  local frames = errors.users_frames(debug.traceback(thread, "", 0))
  local place = errors.place(frames) or policy.place_of(code)
  local fault = errors.fault(outcome[1] and "it yielded" or outcome[2], frames)
  if fault.message == "not enough memory" then
    fault.message = ("it was stopped at %d MiB of memory"):format(MEMORY >> 20)
  end
  if not fault.message:find("^[^\n]-:%d+: ") then
    fault.message = ("%s: %s"):format(place, fault.message)
  end
  return false, fault
end

---Calls `code` within the budgets and a bound on its waiting, and has `check` judge its answer.
---@param code function
---@param check fun(...): ... returns what is used, or raises
---@return boolean ok
---@return any ... what `check` returned, or a coord.Fault
function policy.call(code, check, ...)
  local called = future.spawn(true, policy.budgeted, code, ...)
  if not future.gather({ called }, 1, SECONDS) then
    called:cancel()
    return false,
      { message = ("%s: it was stopped after waiting %d s"):format(policy.place_of(code), SECONDS) }
  end
  local outcome = table.pack(called:wait())
  if not outcome[1] then
    return false, outcome[2]
  end
  outcome = table.pack(pcall(check, table.unpack(outcome, 2, outcome.n)))
  if not outcome[1] then
    local why = errors.is(outcome[2]) and outcome[2].message or tostring(outcome[2])
    return false, { message = ("%s: %s"):format(policy.place_of(code), why) }
  end
  return table.unpack(outcome, 1, outcome.n)
end

---Asks a group's policy. One that fails gives way to the one it replaced; if there is none the run
---fails, and nothing is returned.
---@param run coord.State
---@param group coord.Group
---@param kind "restart" | "placement"
---@param check fun(...): ...
---@param arguments fun(): ... makes them afresh for each policy that is asked
---@return any ...
function policy.ask(run, group, kind, check, arguments)
  local stack = group.policies[kind]
  while true do
    local code = stack[#stack]
    if debug.getinfo(code, "S").source:find("^=%[coord%.") then
      return check(code(arguments()))
    end
    local outcome = table.pack(policy.call(code, check, arguments()))
    if outcome[1] then
      return table.unpack(outcome, 2, outcome.n)
    end
    local fault = outcome[2]
    local message = ("the %s policy of '%s' failed: %s"):format(kind, group.name, fault.message)
    if code == stack[1] then
      return run:fail { message = message, traceback = fault.traceback }
    elseif code == stack[#stack] then
      stack[#stack] = nil
      console.say("%s; going back to the one before it", message)
      run:record("policy_failed", { group = group.name, kind = kind, message = fault.message })
    end
  end
end

return policy
