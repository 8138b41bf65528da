-- A managed worker: a loop that calls `poll`, and takes commands between two calls. The decisions
-- are made by the state machine of bindings/common/managed.h, which Python uses too.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local rpc = require "coord.runtime.rpc"
local tasks = require "coord.runtime.tasks"

local COMMANDS = { "configure", "reconfigure", "start", "pause", "exit", "interrupt" }

---@class coord.Hooks
---@field configure? fun(w: coord.Worker, config: any): any
---@field reconfigure? fun(w: coord.Worker, args: any): any
---@field poll? fun(w: coord.Worker): any, any
---@field exit? fun(w: coord.Worker, state: string): any
---@field handlers? table<string, function>

---@alias coord.ManagedCommand { name: string, args: any, answer: coord.Future }

---@class coord.ManagedLoop
---@field hung_after? number
---@field w coord.Worker
---@field hooks coord.Hooks
---@field commands coord.ManagedCommand[] those not yet taken
---@field command? coord.ManagedCommand the one that was taken last
---@field serving coord.Future ready once the worker takes commands
---@field wakeup? coord.Future
---@field polling? coord.Task
---@field value? any what the last hook returned
---@field error? coord.Fault what the last effect raised
---@field failure? coord.Fault
---@field final_state? string

---@param loop coord.ManagedLoop
---@param name string
---@param args any
---@return coord.Future answer
local function submit(loop, name, args)
  local answer = future.new()
  table.insert(loop.commands, { name = name, args = args, answer = answer })
  if name == "interrupt" and loop.polling then
    tasks.cancel(loop.polling)
  elseif loop.wakeup then
    future.settle(loop.wakeup, true)
  end
  return answer
end

---@param loop coord.ManagedLoop
---@param ok boolean
---@param value any
local function answer(loop, ok, value)
  future.settle(loop.command.answer, ok, value)
  tasks.yield() -- so that it is sent before the next hook, which may compute for a long time
end

---@param value any
---@return number
local function count(value)
  return type(value or 0) == "number" and (value or 0) or 0 / 0
end

---The state machine's effects. Each may return the next event.
---@type table<string, fun(loop: coord.ManagedLoop, argument: any): string?, number?, number?>
local effects = {}

function effects.state(_, state)
  ops.worker.report("state", state)
end

function effects.stats(_, stats)
  ops.worker.report("stats", stats)
end

function effects.reply(loop)
  answer(loop, true, loop.value)
end

function effects.reply_error(loop)
  local details = { traceback = loop.error.traceback }
  answer(loop, false, errors.new("remote", loop.error.message, details))
end

function effects.refuse(loop, refusal)
  answer(loop, false, errors.new(refusal[1], refusal[2]))
end

function effects.fail(loop)
  loop.failure = loop.error
end

function effects.result(loop)
  if loop.value ~= nil then
    ops.worker.report("result", loop.value)
  end
end

function effects.take(loop)
  loop.command, loop.value = table.remove(loop.commands, 1), nil
  return loop.command and loop.command.name
end

function effects.wait(loop, seconds)
  if seconds == 0 then
    tasks.yield()
  end
  -- A stop raises only in a wait, so a busy worker that is being stopped waits too.
  if not loop.commands[1] and (seconds > 0 or engine.stopping()) then
    loop.wakeup = future.new()
    future.gather({ loop.wakeup }, 1, seconds)
  end
  return effects.take(loop)
end

function effects.configure(loop)
  local w, before, succeeded = loop.w, loop.w.config, false
  if loop.command and loop.command.args ~= nil then
    w.config = loop.command.args
  end
  local _ <close> = errors.finally(function()
    if not succeeded then
      w.config = before
    end
  end)
  loop.value, succeeded = loop.hooks.configure and loop.hooks.configure(w, w.config), true
end

function effects.reconfigure(loop)
  loop.value = loop.hooks.reconfigure and loop.hooks.reconfigure(loop.w, loop.command.args)
end

function effects.poll(loop)
  loop.polling = tasks.current()
  local samples, batches = loop.hooks.poll(loop.w)
  if type(samples) == "table" then
    samples, batches = samples.samples, samples.batches
  end
  if loop.hung_after and (count(samples) > 0 or count(batches) > 0) then
    engine.progress()
  end
  return (samples or batches) and "counted" or nil, count(samples), count(batches)
end

function effects.exit(loop, state)
  loop.value = loop.hooks.exit and loop.hooks.exit(loop.w, state)
end

function effects.serve(loop)
  for _, method in ipairs(errors.names(loop.hooks.handlers or {})) do
    rpc.handle(method, loop.hooks.handlers[method])
  end
  ops.rpc.serve { async = true }
  loop.serving:resolve("pong")
end

function effects.invalid(_, message)
  errors.raise("invalid", "%s", message)
end

function effects.finish(loop, state)
  loop.final_state = state
end

---@param loop coord.ManagedLoop
---@param list [string, any][]
local function carry_out(loop, list)
  for i = 1, #list - 1 do
    effects[list[i][1]](loop, list[i][2])
  end
  return effects[list[#list][1]](loop, list[#list][2])
end

---Finishes the worker once each key has appeared and none of them, nor any below them, is left.
---@param loop coord.ManagedLoop
---@param keys string[]
local function finish_when_gone(loop, keys)
  local store, seen = require("coord").store, {}
  local function review()
    local gone = true
    for _, key in ipairs(keys) do
      local present = next(store:list(key)) ~= nil
      seen[key] = seen[key] or present
      gone = gone and seen[key] and not present
    end
    if gone then
      submit(loop, "exit")
    end
  end
  for _, key in ipairs(keys) do
    store:watch(key, function(_, value)
      seen[key] = true
      if value == nil then
        review()
      end
    end)
  end
  review()
end

---@param w coord.Worker
---@param hooks coord.Hooks
---@return coord.ManagedLoop
local function new(w, hooks)
  local loop, methods = { w = w, hooks = hooks, commands = {}, serving = future.new() }, {}
  loop.hung_after = select(2, engine.self()).hung_after
  function w.finish()
    submit(loop, "exit")
  end
  function w.finish_when_gone(_, keys)
    finish_when_gone(loop, type(keys) == "table" and keys or { keys })
  end
  for _, name in ipairs(COMMANDS) do
    methods[name] = function(args)
      return submit(loop, name, args):wait()
    end
  end
  function methods.managed_ping()
    return loop.serving:wait()
  end
  rpc.provide(methods)
  return loop
end

---Runs the worker to its end.
---@param w coord.Worker
---@param hooks coord.Hooks
---@param manual? boolean
---@return string state
return function(w, hooks, manual)
  local loop, step = new(w, hooks), engine.managed(manual, hooks.poll ~= nil)
  local ok, event, samples, batches
  repeat
    ok, event, samples, batches =
      xpcall(carry_out, errors.caught, loop, step(event or "done", samples, batches))
    if loop.polling then -- an interrupt cancels no wait outside `poll`
      loop.polling.cancelled, loop.polling = nil, nil
    end
    if not ok then
      loop.error = errors.fault(errors.unpack(event))
      local code = loop.error.code
      event = (code == "stopped" or code == "cancelled") and "stopped" or "raised"
    end
  until loop.final_state
  if loop.failure then
    process.on_fault(loop.failure)
  end
  return loop.final_state
end
