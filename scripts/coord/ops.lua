-- The engine's operations as functions that wait, made from its table: `ops.queue.get(q, options)`.
-- Objects have those of their kind as methods.
local engine = require "coord.engine"
local errors = require "coord.errors"
local future = require "coord.future"
local tasks = require "coord.tasks"

---@class coord.Ops
---@field [string] table<string, function>
local ops = {}

local results, await, current = engine.results, tasks.await, tasks.current

---What the scripts know and the table does not.
local hooks = {
  ---While the top level of a script runs, a call is an error.
  declaring = false,
  ---@type table<userdata, coord.Error> errors that stand in for those of withdrawn operations
  verdicts = setmetatable({}, { __mode = "k" }),
  ---@type table<function, { op: userdata }> the asynchronous calls in flight
  in_flight = {},
}
ops.hooks = hooks

---@param what string
function hooks.check_running(what)
  if hooks.declaring and not current().system then
    errors.raise(
      "invalid",
      "%s cannot be called at the top level of a script, which only declares: "
        .. "call it in `main` or in a worker's function",
      what
    )
  end
end

---What some operations do to their results: each is given the call's options, then those.
---@type table<string, function>
local finishers = {
  ["buffer.get"] = function(options, value, version)
    return options and options.into or value, version
  end,
  ["rpc.call_all"] = function(_, replies)
    for _, reply in ipairs(replies) do
      if reply.error then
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
  future.raise(hooks.verdicts[op] or ...)
end

---@param op userdata
---@param finish? function
---@param options any
---@return coord.Future
local function as_future(op, finish, options)
  local made = future.new(function()
    engine.cancel(op)
  end)
  local function settle(read, ok, ...)
    if read and ok and finish then
      future.settle(made, true, finish(options, ...))
    elseif read and ok then
      future.settle(made, true, ...)
    else
      future.settle(made, false, hooks.verdicts[op] or (read and ... or ok))
    end
  end
  local function complete()
    hooks.in_flight[complete] = nil
    settle(pcall(results, op))
  end
  if tasks.watch(op, complete) then
    hooks.in_flight[complete] = { op = op }
  else
    complete()
  end
  return made
end

---@param operation coord.Operation
---@return function
local function wrap(operation)
  local start, finish = operation.start, finishers[operation.kind .. "." .. operation.verb]
  local title = operation.verb == "open" and "coord." .. operation.kind or operation.verb
  return function(...)
    local task = current()
    if task.cancelled or hooks.declaring then
      hooks.check_running(title)
      future.check_cancelled(task)
    end
    local op, async = start(task.system or false, ...)
    local options = finish and select(3, ...)
    if async then
      return as_future(op, finish, options)
    end
    await(op)
    if finish then
      return finish(options, return_or_raise(op, results(op)))
    end
    return return_or_raise(op, results(op))
  end
end

for _, operation in ipairs(engine.operations) do
  ops[operation.kind] = ops[operation.kind] or {}
  ops[operation.kind][operation.verb] = wrap(operation)
end

local barrier_wait, alone, pass = ops.barrier.wait, tasks.alone, engine.pass

function ops.barrier.wait(barrier, options, ...)
  local generation = options == nil and ... == nil and alone() and pass(barrier)
  if generation then
    return generation
  end
  return barrier_wait(barrier, options, ...)
end

for _, operation in ipairs(engine.operations) do
  if operation.meta then
    local methods = { destroy = ops.object.destroy }
    for verb, call in pairs(ops[operation.kind]) do
      methods[verb] = verb ~= "open" and call or nil
    end
    operation.meta.__index = errors.spell_checked(methods, "a " .. operation.kind)
  end
end

return ops
