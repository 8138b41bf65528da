-- The engine's table of operations as Lua functions that wait, as in `ops.queue.get(q, options)`.
-- An object has the operations of its kind as methods.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local tasks = require "coord.runtime.tasks"

---@class coord.Ops
---@field [string] table<string, function>
local ops = {}

local start, results, await, current = engine.start, engine.results, tasks.await, tasks.current
local enter_fast_path, must_be_seen = tasks.enter_fast_path, engine.must_be_seen

---State that other modules share with the operations.
local hooks = {
  ---Why a call is an error for now, as it is while the top level of a script runs.
  ---@type string | false
  declaring = false,
  ---@type table<userdata, coord.Error> by operation: raised in place of its own error
  deadlock_errors = setmetatable({}, { __mode = "k" }),
  ---@type table<coord.Future, true> the futures with an item or a failure not yet read
  unread = setmetatable({}, { __mode = "k" }),
}
ops.hooks = hooks

---@param what string
function hooks.check_running(what)
  if hooks.declaring and not current().system then
    errors.raise("invalid", "%s %s", what, hooks.declaring)
  end
end

---Post-processing of results. Each function gets the operation, its options, and its results.
---@type table<string, function>
local finishers = {
  ["buffer.get"] = function(_, options, value, version)
    return options and options.into or value, version
  end,
  ["rpc.call_all"] = function(op, _, replies)
    for _, reply in ipairs(replies) do
      if reply.error and hooks.deadlock_errors[op] then
        future.raise(hooks.deadlock_errors[op]) -- a peer in the cycle has already failed
      elseif reply.error then
        setmetatable(reply.error, engine.error_meta)
      end
    end
    return replies
  end,
}

---@param op userdata
---@param ok boolean
local function return_or_raise(op, ok, ...)
  if ok then
    return ...
  end
  future.raise(hooks.deadlock_errors[op] or ...)
end

---@class coord.AsyncCall: coord.Future
---@field complete fun(pending: coord.AsyncCall)
---@field finish? function
---@field options? any

---@param pending coord.AsyncCall
---@param decoded boolean
local function settle(pending, decoded, ok, ...)
  local op = pending.op
  pending.op = nil
  if decoded and ok and pending.finish then
    future.settle(pending, pcall(pending.finish, op, pending.options, ...))
  elseif decoded and ok then
    future.settle(pending, true, ...)
  else
    future.settle(pending, false, hooks.deadlock_errors[op] or (decoded and ... or ok))
  end
end

---@param pending coord.AsyncCall
local function read(pending)
  hooks.unread[pending] = nil
  settle(pending, pcall(results, pending.op))
end

---@param pending coord.AsyncCall
local function complete(pending)
  if must_be_seen(pending.op) then
    hooks.unread[pending] = true
    return future.settle_unread(pending, read)
  end
  settle(pending, pcall(results, pending.op))
end

---@param pending coord.Future
local function withdraw(pending)
  engine.cancel(pending.op)
end

---@param op userdata
---@param finish? function
---@param options any
---@return coord.Future
local function as_future(op, finish, options)
  local pending = future.new(withdraw) --[[@as coord.AsyncCall]]
  pending.op, pending.complete, pending.finish, pending.options = op, complete, finish, options
  if not tasks.watch(op, pending) then
    complete(pending)
  end
  return pending
end

---@param call function
---@return string
local function title_of(call)
  for kind, calls in pairs(engine.operations) do
    for verb, each in pairs(calls) do
      if each == call then
        return verb == "open" and "coord." .. kind or verb
      end
    end
  end
  return "a call"
end

---@param call function
---@param title? string
---@return coord.Task
local function check_caller(call, title)
  local task = current()
  if task.cancelled or hooks.declaring then
    hooks.check_running(title or title_of(call))
    future.check_cancelled(task)
  end
  return task
end

---@param op userdata
---@param async boolean
local function conclude(op, async)
  if async then
    return as_future(op)
  end
  await(op)
  return return_or_raise(op, results(op))
end

-- The dispatcher calls this in two cases: with an operation's arguments, when the fast path is off;
-- or with a started operation and its option `async`, when the fast path could not complete it.
engine.schedule_with(function(call, started, ...)
  if started then
    return conclude(started, ...)
  end
  local task = check_caller(call)
  if not task.system and enter_fast_path() then
    return call(...)
  end
  return conclude(start(call, task.system or false, ...))
end)

---@param call function
---@param finish function
---@param title string
---@return function
local function finishing(call, finish, title)
  return function(...)
    local op, async = start(call, check_caller(call, title).system or false, ...)
    local options = select(3, ...)
    if async then
      return as_future(op, finish, options)
    end
    return finish(op, options, conclude(op, false))
  end
end

for kind, calls in pairs(engine.operations) do
  ops[kind] = calls
end

for name, finish in pairs(finishers) do
  local kind, verb = name:match("(.*)%.(.*)")
  ops[kind][verb] = finishing(ops[kind][verb], finish, verb)
end

for kind, meta in pairs(engine.metas) do
  local methods = { destroy = ops.object.destroy }
  for verb, call in pairs(ops[kind]) do
    methods[verb] = verb ~= "open" and call or nil
  end
  meta.__index = errors.spell_checked(methods, "a " .. kind)
end

return ops
