-- A managed worker: a loop that calls `poll`, and obeys the controller between two calls of it.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local rpc = require "coord.runtime.rpc"
local tasks = require "coord.runtime.tasks"

-- After a poll that did nothing there is a pause, which grows for as long as they say so.
local LEAST_PAUSE, LONGEST_PAUSE, PAUSE_GROWTH = 0.001, 0.02, 1.1
local REPORT_EVERY = 1

---@class coord.Hooks
---@field configure? fun(w: coord.Worker, config: any): any
---@field reconfigure? fun(w: coord.Worker, args: any): any
---@field poll? fun(w: coord.Worker): any, any
---@field exit? fun(w: coord.Worker, state: string): any
---@field handlers? table<string, function>

---@class coord.Managed
---@field w coord.Worker
---@field hooks coord.Hooks
---@field state string
---@field configured boolean
---@field orders { command: string, args: any, done: coord.Future }[]
---@field up coord.Future ready once it takes commands
---@field wakeup? coord.Future
---@field polling? coord.Task
---@field totals { samples: number, batches: number, polling: number }
---@field reported { at: number, samples: number, batches: number, polling: number }
---@field began number
---@field pause number
local Managed = {}
Managed.__index = Managed

---The states in which each command is allowed; the others are allowed in any.
local NEEDS = {
  configure = { ready = true, paused = true },
  reconfigure = { ready = true, paused = true },
  start = { ready = true, paused = true, running = true },
  pause = { running = true },
}

---@param state string
function Managed:enter(state)
  self.state = state
  ops.worker.report("state", state)
end

---What each command does; it is given the command's arguments.
local COMMANDS = {}

---@param self coord.Managed
---@param config any
---@return any
function COMMANDS.configure(self, config)
  local before = self.w.config
  if config ~= nil then
    self.w.config = config
  end
  local _ <close> = setmetatable({}, {
    __close = function(_, problem)
      if problem then
        self.w.config = before
      end
    end,
  })
  local value = self.hooks.configure and self.hooks.configure(self.w, self.w.config)
  self.configured = true
  return value
end

---@param self coord.Managed
---@param args any
---@return any
function COMMANDS.reconfigure(self, args)
  return self.hooks.reconfigure and self.hooks.reconfigure(self.w, args)
end

---@param self coord.Managed
function COMMANDS.start(self)
  self:enter("running")
end

---@param self coord.Managed
function COMMANDS.pause(self)
  self:report(engine.now())
  self:enter("paused")
end

---@param self coord.Managed
function COMMANDS.exit(self)
  self.state = "completed"
end

---@param self coord.Managed
function COMMANDS.interrupt(self)
  self.state = "interrupted"
end

---Carries out a command; its failure is the controller's to see, and the worker lives on.
---@param order { command: string, args: any, done: coord.Future }
function Managed:obey(order)
  local command, needs = order.command, NEEDS[order.command]
  local refusal = needs and not needs[self.state] and ("it is " .. self.state)
    or command == "start" and not self.configured and "it has not been configured"
  if refusal then
    return order.done:fail(errors.new("invalid", ("cannot %s: %s"):format(command, refusal)))
  end
  local ok, value = xpcall(COMMANDS[command], errors.caught, self, order.args)
  if ok then
    return order.done:resolve(value)
  end
  local fault = errors.fault(value.problem, value.traceback)
  order.done:fail(errors.new("remote", fault.message, { traceback = fault.traceback }))
end

---@param command string
---@param args any
---@return coord.Future
function Managed:order(command, args)
  local done = future.new()
  table.insert(self.orders, { command = command, args = args, done = done })
  if command == "interrupt" and self.polling then
    tasks.cancel(self.polling)
  elseif self.wakeup then
    future.settle(self.wakeup, true)
  end
  return done
end

---Reports the totals, and the rates since the last report.
---@param now number
function Managed:report(now)
  local totals, last = self.totals, self.reported
  local span = math.max(now - last.at, 1e-9)
  ops.worker.report("stats", {
    samples = totals.samples,
    batches = totals.batches,
    polling_seconds = totals.polling,
    waiting_seconds = now - self.began - totals.polling,
    samples_per_second = (totals.samples - last.samples) / span,
    batches_per_second = (totals.batches - last.batches) / span,
    polling_share = (totals.polling - last.polling) / span,
  })
  self.reported =
    { at = now, samples = totals.samples, batches = totals.batches, polling = totals.polling }
end

function Managed:poll()
  local start, task = engine.now(), tasks.current()
  self.polling = task
  local samples, batches = self.hooks.poll(self.w)
  self.polling, task.cancelled = nil, nil
  if type(samples) == "table" then
    samples, batches = samples.samples, samples.batches
  end
  self.pause = samples == 0 and math.min(self.pause * PAUSE_GROWTH, LONGEST_PAUSE) or LEAST_PAUSE
  samples, batches = samples or 0, batches or 0
  if
    type(samples) ~= "number"
    or type(batches) ~= "number"
    or not (samples >= 0 and batches >= 0)
  then
    errors.raise(
      "invalid",
      "poll returns the numbers of samples and batches that it did, or nothing"
    )
  end
  local totals, now = self.totals, engine.now()
  totals.samples, totals.batches = totals.samples + samples, totals.batches + batches
  totals.polling = totals.polling + (now - start)
  if now - self.reported.at >= REPORT_EVERY then
    self:report(now)
  end
  if samples == 0 and batches == 0 then
    self:rest(self.pause)
  else
    tasks.yield()
    if engine.stopping() then
      self:rest(0) -- raises once the notice is over
    end
  end
end

---@param seconds number
function Managed:rest(seconds)
  if #self.orders == 0 then
    self.wakeup = future.new()
    future.gather({ self.wakeup }, 1, seconds)
    self.wakeup = nil
  end
end

---@param manual boolean
function Managed:live(manual)
  for _, method in ipairs(errors.names(self.hooks.handlers or {})) do
    rpc.handle(method, function(...)
      self.up:wait() -- a call that comes early finds the worker configured
      return self.hooks.handlers[method](...)
    end)
  end
  self:enter("ready")
  if not manual then
    COMMANDS.configure(self)
    COMMANDS.start(self)
  end
  ops.rpc.serve { async = true }
  self.up:resolve("pong")
  while self.state ~= "completed" and self.state ~= "interrupted" do
    if self.orders[1] then
      self:obey(table.remove(self.orders, 1))
    elseif self.state == "running" and self.hooks.poll then
      self:poll()
    else
      self:rest(math.huge)
    end
  end
end

---Has the worker finish once each key has appeared and none, nor any below them, is left.
---@param keys string[]
function Managed:finish_when_gone(keys)
  local store, seen = require("coord").store, {}
  local function review()
    local gone = true
    for _, key in ipairs(keys) do
      local present = next(store:list(key)) ~= nil
      seen[key] = seen[key] or present
      gone = gone and seen[key] and not present
    end
    if gone then
      self:order("exit")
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
---@return coord.Managed
local function new(w, hooks)
  local now = engine.now()
  local self = setmetatable({
    w = w,
    hooks = hooks,
    state = "starting",
    configured = false,
    orders = {},
    up = future.new(),
    began = now,
    pause = LEAST_PAUSE,
    totals = { samples = 0, batches = 0, polling = 0 },
    reported = { at = now, samples = 0, batches = 0, polling = 0 },
  }, Managed)
  function w.finish()
    self:order("exit")
  end
  function w.finish_when_gone(_, keys)
    self:finish_when_gone(type(keys) == "table" and keys or { keys })
  end
  local methods = {}
  for command in pairs(COMMANDS) do
    methods[command] = function(args)
      return self:order(command, args):wait()
    end
  end
  function methods.managed_ping() -- answered also while `poll` waits
    return self.up:wait()
  end
  rpc.provide(methods)
  return self
end

---Runs the worker to its end. The exit hook runs however that comes.
---@param w coord.Worker
---@param hooks coord.Hooks
---@param manual boolean
---@return string state
return function(w, hooks, manual)
  local self = new(w, hooks)
  local living = future.spawn(false, self.live, self, manual)
  local waiter = tasks.current()
  future.listen(living, function()
    tasks.wake(waiter)
  end)
  tasks.suspend() -- a stop ends the loop's wait, and not this one
  local fault = future.fault(living)
  local interrupted = fault and (fault.code == "stopped" or fault.code == "cancelled")
  self.state = interrupted and "interrupted" or fault and "error" or self.state
  for _, order in ipairs(self.orders) do
    local ending = order.command == "interrupt" or order.command == "exit"
    future.settle(order.done, ending, not ending and errors.new("stopped", "it is ending") or nil)
  end
  self:report(engine.now())
  local ok, result = xpcall(hooks.exit or function() end, errors.caught, w, self.state)
  if self.state == "error" or not ok then
    process.on_fault(
      self.state == "error" and fault or errors.fault(result.problem, result.traceback)
    )
  elseif result ~= nil then
    ops.worker.report("result", result)
  end
  tasks.yield() -- the answers to the last commands go out
  return self.state
end
