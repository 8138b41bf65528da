-- The engine's operations as functions that wait, made from its table: `ops.queue.get(q, options)`.
-- Objects have those of their kind as methods.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local tasks = require "coord.runtime.tasks"

---@class coord.Ops
---@field [string] table<string, function>
local ops = {}

local start, results, await, current = engine.start, engine.results, tasks.await, tasks.current
local go_alone, must_be_seen = tasks.go_alone, engine.must_be_seen

---What the scripts know and the table does not.
local hooks = {
  ---While the top level of a script runs, a call is an error.
  declaring = false,
  ---@type table<userdata, coord.Error> errors that stand in for those of withdrawn operations
  verdicts = setmetatable({}, { __mode = "k" }),
  ---@type table<coord.Future, true> those that hold an item or a failure that nobody has asked for
  unread = setmetatable({}, { __mode = "k" }),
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

---What some operations do to their results: each is given itself, its options, then those.
---@type table<string, function>
local finishers = {
  ["buffer.get"] = function(_, options, value, version)
    return options and options.into or value, version
  end,
  ["rpc.call_all"] = function(op, _, replies)
    for _, reply in ipairs(replies) do
      if reply.error and hooks.verdicts[op] then
        future.raise(hooks.verdicts[op]) -- another in the cycle was told first, and has ended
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
  future.raise(hooks.verdicts[op] or ...)
end

---@class coord.Flight: coord.Future
---@field complete fun(made: coord.Flight)
---@field finish? function
---@field options? any

---@param made coord.Flight
---@param decoded boolean
local function settle(made, decoded, ok, ...)
  local op = made.op
  made.op = nil
  if decoded and ok and made.finish then
    future.settle(made, pcall(made.finish, op, made.options, ...))
  elseif decoded and ok then
    future.settle(made, true, ...)
  else
    future.settle(made, false, hooks.verdicts[op] or (decoded and ... or ok))
  end
end

---@param made coord.Flight
local function read(made)
  hooks.unread[made] = nil
  settle(made, pcall(results, made.op))
end

---@param made coord.Flight
local function complete(made)
  if must_be_seen(made.op) then
    hooks.unread[made] = true
    return future.settle_unread(made, read)
  end
  settle(made, pcall(results, made.op))
end

---@param made coord.Future
local function withdraw(made)
  engine.cancel(made.op)
end

---@param op userdata
---@param finish? function
---@param options any
---@return coord.Future
local function as_future(op, finish, options)
  local made = future.new(withdraw) --[[@as coord.Flight]]
  made.op, made.complete, made.finish, made.options = op, complete, finish, options
  if not tasks.watch(op, made) then
    complete(made)
  end
  return made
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

-- A call comes here, with its arguments, unless its task is known to be alone; or once it has been
-- started, with `async`, if it could not be seen through alone.
engine.schedule_with(function(call, started, ...)
  if started then
    return conclude(started, ...)
  end
  local task = check_caller(call)
  if not task.system and go_alone() then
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
