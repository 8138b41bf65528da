-- What every process of a run has on its Lua side: its identity, the handling of uncaught errors,
-- and the reports of its waits.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local tasks = require "coord.runtime.tasks"

local process = {
  ---@type coord.Worker?
  self = nil,
  ---@type fun(fault: coord.Fault) ends this worker, or the run, as a failure
  on_fault = error,
}

---How long a failed task may go without anyone waiting for it before that is reported.
local OBSERVE_WITHIN = 1

---@type table<coord.Future, "spawned" | "vital"> the user's tasks whose failures must be seen
local watched = setmetatable({}, { __mode = "k" })
---@type coord.Future[]
local unobserved = {}

---@param fault? coord.Fault
---@return boolean
local function is_failure(fault)
  return fault ~= nil and fault.code ~= "stopped" and fault.code ~= "cancelled"
end

---Starts a task that nobody will wait for. If it fails, this process fails.
---@param system boolean
---@param body function
---@return coord.Future
function process.background(system, body, ...)
  local started = future.spawn(system, body, ...)
  future.listen(started, function()
    local fault = future.fault(started)
    if fault and is_failure(fault) then
      process.on_fault(fault)
    end
  end)
  return started
end

---Starts a task for the user. If it fails and nobody waits for it, a "vital" task fails the process
---at once. A "spawned" one prints a warning, and fails the process when that ends. A loaded
---script's task does neither.
---@param kind "spawned" | "vital"
---@param body function
---@return coord.Future
function process.spawn(kind, body, ...)
  local load = tasks.current().load
  if load then
    return load:spawn(body, ...)
  end
  local started = future.spawn(false, body, ...)
  watched[started] = kind
  return started
end

---@param failed coord.Future
function future.on_unobserved(failed)
  local fault, kind = future.fault(failed), watched[failed]
  if not kind or not fault or not is_failure(fault) then
    return
  end
  unobserved[#unobserved + 1] = failed
  future.spawn(true, function()
    ops.worker.sleep(OBSERVE_WITHIN)
    if future.observed(failed) then
      process.ignored_fault() -- this removes it from `unobserved`
    elseif kind == "vital" then
      process.on_fault(fault)
    else
      io.stderr:write(("a task has failed, and nothing waits for it: %s\n"):format(fault.message))
    end
  end)
end

---The first failure of a task that was never waited for.
---@return coord.Fault?
function process.ignored_fault()
  local kept = {}
  for _, failed in ipairs(unobserved) do
    if not future.observed(failed) then
      kept[#kept + 1] = failed
    end
  end
  unobserved = kept
  return kept[1] and future.fault(kept[1])
end

---Cancels every task of the user's, and forgets their failures.
function process.cancel_tasks()
  for task in pairs(future.running) do
    task:cancel()
  end
  unobserved = {}
end

---Runs `body` as the first task, and returns its result.
---@generic T
---@param body fun(): T
---@return T
function process.run(body)
  tasks.adapt_coroutines()
  local root, outside = future.spawn(true, body), tasks.current()
  future.listen(root, function()
    tasks.abandoned = true -- no other task is resumed, and their errors are ignored
    tasks.wake(outside)
  end)
  tasks.suspend()
  local fault = future.fault(root)
  if fault and not fault.code then
    error(fault.message, 0)
  end
  return root:wait()
end

---@class coord.Worker
---@field name string
---@field group? string
---@field rank integer
---@field size integer
---@field host string
---@field address string
---@field ports table<string, integer>
---@field local_rank integer
---@field attempt integer
---@field config any
---@field gpus string[]
---@field pid? integer
---@field run_dir string
---@field finish? fun(self: coord.Worker)
---@field finish_when_gone? fun(self: coord.Worker, keys: string | string[])
local Worker = {}

---The rounds of those that the coordinator shows to a user's function.
---@type table<coord.Worker, integer[][][]>
local schedules = setmetatable({}, { __mode = "k" })

---The ranks that this worker sends to in a round of its group's topology, and receives from.
---@param round? integer from 0
---@return integer[] to
---@return integer[] from
function Worker:peers(round)
  local rounds = schedules[self]
  local number = type(round or 0) == "number" and math.tointeger(round or 0)
  if not (rounds or self == process.self and self.group) or not number or number < 0 then
    errors.raise("invalid", "write w:peers(round), for a worker of a group and a round from 0")
  elseif not rounds then -- it is answered at once, and so is no place to cancel or switch a task
    local _, to, from = assert(engine.results((engine.start(ops.worker.peers, true, number))))
    return to, from
  end
  local to, from = table.unpack(rounds[number % #rounds + 1])
  return table.move(to, 1, #to, 1, {}), table.move(from, 1, #from, 1, {})
end

local worker_meta = { __index = Worker }
local PUBLIC = "name group rank size host address ports local_rank attempt config gpus pid run_dir"

---The `w` that a user's functions are given.
---@param profile table
---@return coord.Worker
function process.worker(profile)
  local w = setmetatable({}, worker_meta)
  for field in PUBLIC:gmatch("%S+") do
    w[field] = profile[field]
  end
  schedules[w] = profile.rounds
  return w
end

---Answers the coordinator's question about this process's waits, adding what only Lua knows.
---@return table
function process.waits()
  if next(ops.hooks.unread) then
    collectgarbage() -- an unreachable future may hold the item that others wait for
  end
  local survey = ops.worker.waits()
  local waits = {}
  survey.certain = not tasks.any_ready()
  survey.at_rest = survey.certain and not tasks.interrupted
  for _, wait in ipairs(survey.waits) do
    local waiter = tasks.waiter(wait.tag)
    if waiter and not waiter.complete then
      wait.place = errors.place(errors.users_frames(debug.traceback(waiter.inner, "", 0)))
    end
    if future.timers[wait.tag] and not wait.timed then
      survey.place = survey.place or wait.place -- where it waits for its asynchronous calls
    else
      waits[#waits + 1] = wait
    end
  end
  survey.waits = waits
  return survey
end

---Makes waits fail with `deadlock`, in two phases. The coordinator first has every member of the
---cycle mark its waits, and only then has them cancelled. Otherwise one member's failure could
---reach another as `peer_lost`.
---@param order { tags: integer[], cycle: string[], message: string, withdraw: boolean }
function process.deadlock(order)
  for _, tag in ipairs(order.tags) do
    local waiter = tasks.waiter(tag)
    local op = waiter and waiter.op
    if op then
      ops.hooks.deadlock_errors[op] = errors.new("deadlock", order.message, { cycle = order.cycle })
      if order.withdraw then
        engine.cancel(op)
      end
    end
  end
end

return process
