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

---@param self coord.ManagedLoop
---@param name string
---@param args any
---@return coord.Future answer
local function submit(self, name, args)
  local answer = future.new()
  table.insert(self.commands, { name = name, args = args, answer = answer })
  if name == "interrupt" and self.polling then
    tasks.cancel(self.polling)
  elseif self.wakeup then
    future.settle(self.wakeup, true)
  end
  return answer
end

---@param self coord.ManagedLoop
---@param ok boolean
---@param value any
local function answer(self, ok, value)
  future.settle(self.command.answer, ok, value)
  tasks.yield() -- so that it is sent before the next hook, which may compute for a long time
end

---@param value any
---@return number
local function count(value)
  return type(value or 0) == "number" and (value or 0) or 0 / 0
end

---The state machine's effects. Each may return the next event.
---@type table<string, fun(self: coord.ManagedLoop, argument: any): string?, number?, number?>
local effects = {}

function effects.state(_, state)
  ops.worker.report("state", state)
end

function effects.stats(_, stats)
  ops.worker.report("stats", stats)
end

function effects.reply(self)
  answer(self, true, self.value)
end

function effects.reply_error(self)
  local details = { traceback = self.error.traceback }
  answer(self, false, errors.new("remote", self.error.message, details))
end

function effects.refuse(self, refusal)
  answer(self, false, errors.new(refusal[1], refusal[2]))
end

function effects.fail(self)
  self.failure = self.error
end

function effects.result(self)
  if self.value ~= nil then
    ops.worker.report("result", self.value)
  end
end

function effects.take(self)
  self.command, self.value = table.remove(self.commands, 1), nil
  return self.command and self.command.name
end

function effects.wait(self, seconds)
  if seconds == 0 then
    tasks.yield()
  end
  -- A stop raises only in a wait, so a busy worker that is being stopped waits too.
  if not self.commands[1] and (seconds > 0 or engine.stopping()) then
    self.wakeup = future.new()
    future.gather({ self.wakeup }, 1, seconds)
  end
  return effects.take(self)
end

function effects.configure(self)
  local w, before, succeeded = self.w, self.w.config, false
  if self.command and self.command.args ~= nil then
    w.config = self.command.args
  end
  local _ <close> = setmetatable({}, {
    __close = function()
      if not succeeded then
        w.config = before
      end
    end,
  })
  self.value, succeeded = self.hooks.configure and self.hooks.configure(w, w.config), true
end

function effects.reconfigure(self)
  self.value = self.hooks.reconfigure and self.hooks.reconfigure(self.w, self.command.args)
end

function effects.poll(self)
  self.polling = tasks.current()
  local samples, batches = self.hooks.poll(self.w)
  if type(samples) == "table" then
    samples, batches = samples.samples, samples.batches
  end
  return (samples or batches) and "counted" or nil, count(samples), count(batches)
end

function effects.exit(self, state)
  self.value = self.hooks.exit and self.hooks.exit(self.w, state)
end

function effects.serve(self)
  for _, method in ipairs(errors.names(self.hooks.handlers or {})) do
    rpc.handle(method, self.hooks.handlers[method])
  end
  ops.rpc.serve { async = true }
  self.serving:resolve("pong")
end

function effects.invalid(_, message)
  errors.raise("invalid", "%s", message)
end

function effects.finish(self, state)
  self.final_state = state
end

---@param self coord.ManagedLoop
---@param list [string, any][]
local function carry_out(self, list)
  for i = 1, #list - 1 do
    effects[list[i][1]](self, list[i][2])
  end
  return effects[list[#list][1]](self, list[#list][2])
end

---Finishes the worker once each key has appeared and none of them, nor any below them, is left.
---@param self coord.ManagedLoop
---@param keys string[]
local function finish_when_gone(self, keys)
  local store, seen = require("coord").store, {}
  local function review()
    local gone = true
    for _, key in ipairs(keys) do
      local present = next(store:list(key)) ~= nil
      seen[key] = seen[key] or present
      gone = gone and seen[key] and not present
    end
    if gone then
      submit(self, "exit")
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
  local self, methods = { w = w, hooks = hooks, commands = {}, serving = future.new() }, {}
  function w.finish()
    submit(self, "exit")
  end
  function w.finish_when_gone(_, keys)
    finish_when_gone(self, type(keys) == "table" and keys or { keys })
  end
  for _, name in ipairs(COMMANDS) do
    methods[name] = function(args)
      return submit(self, name, args):wait()
    end
  end
  function methods.managed_ping()
    return self.serving:wait()
  end
  rpc.provide(methods)
  return self
end

---Runs the worker to its end.
---@param w coord.Worker
---@param hooks coord.Hooks
---@param manual? boolean
---@return string state
return function(w, hooks, manual)
  local self, step = new(w, hooks), engine.managed(manual, hooks.poll ~= nil)
  local ok, event, samples, batches
  repeat
    ok, event, samples, batches =
      xpcall(carry_out, errors.caught, self, step(event or "done", samples, batches))
    if self.polling then -- an interrupt cancels no wait outside `poll`
      self.polling.cancelled, self.polling = nil, nil
    end
    if not ok then
      self.error = errors.fault(errors.unpack(event))
      local code = self.error.code
      event = (code == "stopped" or code == "cancelled") and "stopped" or "raised"
    end
  until self.final_state
  if self.failure then
    process.on_fault(self.failure)
  end
  return self.final_state
end
