-- A script that `coord load` has sent to the live coordinator. Its mistakes never end the run. It
-- runs within the policies' budgets, as do its tasks and callbacks, and if it raises, its changes
-- are undone as far as they can be.
local budgets = require "coord.runtime.budget"
local console = require "coord.rundir.console"
local coord = require "coord"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local handle = require "coord.control.handle"
local script = require "coord.script"

---Wraps a callback so that an error is shown and removes it. In `main` that would fail the run.
---@param code function
---@param give_up function
---@return function
local function guard(code, give_up)
  local failed = false
  return function(...)
    local ok, fault = true, nil
    if not failed then
      ok, fault = budgets.run(code, ...)
    end
    if not ok and not failed and fault.code ~= "stopped" and fault.code ~= "cancelled" then
      failed = true
      console.say("a loaded callback failed, and is removed: %s", fault.message)
      give_up()
    end
  end
end

---@param ok boolean
---@return any ...
local function return_or_raise(ok, ...)
  if ok then
    return ...
  end
  local fault, problem = ...
  error(type(problem) == "table" and problem or fault.message, 0)
end

---Returns the first result of the script's code, or raises its fault as the sender is to see it.
---@param code function
---@return any
local function call_for_sender(code, ...)
  local ok, value = budgets.run(code, ...)
  if not ok then
    error(errors.new("remote", value.message, { traceback = value.traceback }), 0)
  end
  return value
end

---`coord` as a loaded script has it.
---@param caller coord.Caller
---@param handlers table<string, function> collects those to be registered if the script succeeds
---@return table
local function contained_coord(caller, handlers)
  local own = { store = {} }
  function own.spawn(body, ...)
    errors.expect(body, "function", "the first argument of coord.spawn")
    local task = coord.spawn(function(...)
      return return_or_raise(budgets.run(body, ...))
    end, ...)
    future.listen(task, function()
      local fault = future.fault(task)
      if fault and fault.code ~= "stopped" and fault.code ~= "cancelled" then
        console.say("a loaded task failed: %s", fault.message)
      end
    end)
    table.insert(caller.undo or {}, function()
      task:cancel()
    end)
    return task
  end
  function own.handle(method, handler)
    errors.expect(method, "string", "a method's name")
    errors.expect(handler, "function", "a handler")
    local function budgeted(...)
      return return_or_raise(budgets.run(handler, ...))
    end
    if not caller.undo then
      return coord.handle(method, budgeted)
    end
    handlers[method] = budgeted
  end
  for verb, call in pairs(coord.store) do
    own.store[verb] = function(self, ...)
      return call(self == own.store and coord.store or self, ...)
    end
  end
  function own.store.watch(_, prefix, callback)
    errors.expect(callback, "function", "a watch's callback")
    local watch
    watch = coord.store:watch(
      prefix,
      guard(callback, function()
        watch:cancel()
      end)
    )
    table.insert(caller.undo or {}, watch.cancel)
    return watch
  end
  errors.spell_checked(own.store, "the store")
  return setmetatable(own, { __index = coord })
end

---@param file coord.Source
---@param own table its `coord`
---@return function
local function function_of(file, own)
  local compiled, chunk = pcall(script.compile, file)
  if not compiled then
    errors.raise("invalid", "%s", chunk)
  end
  local globals = setmetatable({}, { __index = _G })
  function globals.require(name)
    return name == "coord" and own or require(name)
  end
  debug.setupvalue(chunk, 1, globals)
  local body = call_for_sender(chunk)
  if type(body) ~= "function" then
    errors.raise(
      "invalid",
      "%s returns %s, and must return a function(run)",
      file.path,
      errors.show(body)
    )
  end
  return body
end

---Runs the function that a file returns.
---@param run coord.Run
---@param file coord.Source
---@return any result nil if it is not a value that can be sent
return function(run, file)
  local undo, handlers = {}, {}
  local caller = { run = run, guard = guard, undo = undo }
  local ok, value = pcall(function()
    local body = function_of(file, contained_coord(caller, handlers))
    local result = call_for_sender(body, handle.new(caller))
    for _, method in ipairs(errors.names(handlers)) do
      coord.handle(method, handlers[method])
    end
    return result
  end)
  caller.undo = nil
  if not ok then
    for i = #undo, 1, -1 do
      pcall(undo[i]) -- one fails only if the run is ending
    end
    error(value, 0)
  end
  run:record("load", { path = file.path })
  if pcall(engine.check_value, value) then
    return value
  end
end
