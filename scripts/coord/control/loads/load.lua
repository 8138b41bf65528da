-- One load of a script: the code of its that is running, and all that it has left in force. That
-- code runs within the policies' budgets, and its mistakes never end the run.
--
-- A load is "loading" until its function has returned, and then "loaded". Once it is "ending" it is
-- given no more events or calls, and once it has "ended" none of its tasks runs again.
local budgets = require "coord.runtime.budget"
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local rpc = require "coord.runtime.rpc"
local tables = require "coord.runtime.tables"
local tasks = require "coord.runtime.tasks"

-- The seconds that a load's code gets to finish what it is doing, before it is halted.
local GRACE = 1

---A callback of `run:on`, or a watch. A load shares it with the one that it is replacing, and only
---the last of its subscribers is called, so each event goes to exactly one of the two.
---@class coord.Subscription
---@field subject any the event, or the prefix
---@field subscribers fun(...)[]
---@field source { cancel: fun() }

---@class coord.Kept
---@field kind string such as "task" or "policy"
---@field cancel function
---@field subscription? coord.Subscription

---@class coord.Load
---@field run coord.Run
---@field name string
---@field path string
---@field began number
---@field state "loading" | "loaded" | "ending" | "ended"
---@field why? string it has ended
---@field previous? coord.Load the one that it is to replace, while it is loading
---@field handlers table<string, function> by method
---@field kept table<integer, coord.Kept> by serial number
---@field private serial integer
---@field private active table<coord.Task, true> the tasks that are running its code
local Load = { GRACE = GRACE }
Load.__index = Load

---@type table<string, coord.Load> the load that answers each method
local owners = {}

---@param run coord.Run
---@param name string
---@param path string
---@return coord.Load
function Load.new(run, name, path)
  local load = { run = run, name = name, path = path, began = engine.now(), state = "loading" }
  load.handlers, load.kept, load.serial, load.active = {}, {}, 0, {}
  return setmetatable(load, Load)
end

---@param fault? coord.Fault
---@return boolean
local function is_failure(fault)
  return fault ~= nil and fault.code ~= "stopped" and fault.code ~= "cancelled"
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

---The error that its code is ended with.
---@return coord.Error
function Load:ending()
  return errors.new("cancelled", ("the load '%s' has ended: %s"):format(self.name, self.why))
end

---Runs the load's code in the running task. What that code starts belongs to the load, even if it
---starts it through a module that it shares with `main`.
---@param within fun(code: function, ...): boolean, ... one of `budgets`
---@param code function
---@return boolean ok
---@return any ... its results, or a coord.Fault and what was raised
function Load:enter(within, code, ...)
  if self.state == "ended" then
    return false, errors.fault(self:ending()), self:ending()
  end
  local task = tasks.current()
  self.active[task], task.load = true, self
  local _ <close> = errors.finally(function()
    self.active[task], task.load = nil, nil
    if task.halted then -- a watch's task goes on, for the next load
      task.halted, task.cancelled = nil, nil
    end
    if self.why then
      self.run:notify("loads")
    end
  end)
  return within(code, ...)
end

---Has `cancel` called when the load ends, which is at once if it has ended already.
---@param kind string
---@param cancel function
---@param subscription? coord.Subscription
---@return function forget
function Load:keep(kind, cancel, subscription)
  local serial = self.serial + 1
  self.serial = serial
  if self.why then
    cancel()
  else
    self.kept[serial] = { kind = kind, cancel = cancel, subscription = subscription }
  end
  return function()
    self.kept[serial] = nil
  end
end

---What the methods of `run` act for, when the load calls them.
---@return coord.Caller
function Load:caller()
  local function keep(kind, cancel)
    return self:keep(kind, cancel)
  end
  return { run = self.run, load = self, keep = keep }
end

---`coord.spawn`. A handler that is finishing may still start tasks, until the load has ended.
---@param body function
---@return coord.Future
function Load:spawn(body, ...)
  local started = future.spawn(false, function(...)
    return return_or_raise(self:enter(budgets.run_closing, body, ...))
  end, ...)
  local forget = not self.why and self:keep("task", function()
    started:cancel()
  end)
  future.listen(started, function()
    local fault = future.fault(started)
    if fault and is_failure(fault) then
      console.say("a loaded task failed: %s", fault.message)
    end
    if forget then
      forget()
    end
  end)
  return started
end

---Raises `exists` if the method is answered by anything but the load that this one replaces.
---@private
---@param method string
function Load:check_free(method)
  local owner = owners[method]
  if rpc.is_handled(method) and not (owner and owner == self.previous) then
    local who = owner and ("the load '%s'"):format(owner.name) or "the experiment"
    errors.raise("exists", "%s has a handler for '%s' already", who, method)
  end
end

---Has a handler answer calls, unless one of the previous load's does so for now.
---@private
---@param method string
function Load:register(method)
  self:check_free(method)
  if not rpc.is_handled(method) then
    local _ <close> = tasks.acting_for(nil)
    rpc.handle(method, self.handlers[method])
    owners[method] = self
  end
  self:keep("handler", function()
    if owners[method] == self then
      owners[method] = nil
      rpc.replace(method, false)
    end
  end)
end

---`coord.handle`. While the load's function runs, the handler is only noted.
---@param method string
---@param handler function
function Load:handle(method, handler)
  if self.why then
    return
  elseif self.handlers[method] then
    errors.raise("exists", "the load '%s' has a handler for '%s' already", self.name, method)
  end
  self:check_free(method)
  self.handlers[method] = function(...)
    return return_or_raise(self:enter(budgets.run, handler, ...))
  end
  if self.state == "loaded" then
    self:register(method)
  end
end

---Registers the handlers that were noted. It raises if one of their names has been taken since.
function Load:register_handlers()
  for _, method in ipairs(errors.names(self.handlers)) do
    self:register(method)
  end
end

---Takes the previous load's methods over. It neither waits nor raises.
function Load:take_over()
  for method, handler in pairs(self.handlers) do
    owners[method] = self
    rpc.replace(method, handler)
  end
  self.state, self.previous = "loaded", nil
end

---The first like subscription of the previous load's that has not been taken over yet.
---@private
---@param kind string
---@param subject any
---@return coord.Subscription?
function Load:inherit(kind, subject)
  local first, found = math.huge, nil
  for serial, kept in pairs(self.previous and self.previous.kept or {}) do
    local shared = serial < first and kept.kind == kind and kept.subscription
    if shared and shared.subject == subject and not shared.subscribers[2] then
      first, found = serial, shared
    end
  end
  return found
end

---`run:on` and `store:watch`. An error in the callback is shown, and removes it.
---@param kind "callback" | "watch"
---@param subject any
---@param callback function
---@param open fun(deliver: function): { cancel: fun() } subscribes as `main` would
---@return { cancel: fun() }
function Load:subscribe(kind, subject, callback, open)
  local shared = self:inherit(kind, subject)
  local subscribers = shared and shared.subscribers or {}
  local subscriber, forget
  local function cancel()
    local place = tables.find(subscribers, subscriber)
    if place then
      table.remove(subscribers, place)
      if shared and not subscribers[1] then
        shared.source.cancel()
      end
    end
    return forget and forget()
  end
  function subscriber(...)
    local ok, fault = self:enter(budgets.run, callback, ...)
    if not ok and is_failure(fault) and tables.find(subscribers, subscriber) then
      console.say("a loaded callback failed, and is removed: %s", fault.message)
      cancel()
    end
  end
  local function deliver(...)
    return subscribers[1] and subscribers[#subscribers](...)
  end
  table.insert(subscribers, subscriber)
  shared = shared or { subject = subject, subscribers = subscribers, source = open(deliver) }
  forget = self:keep(kind, cancel, shared)
  return { cancel = cancel }
end

---Withdraws all that the load has left in force, and cancels its tasks. It does not wait.
---@param why string
function Load:withdraw(why)
  if self.why then
    return
  end
  local kept = self.kept
  self.state, self.why, self.kept, self.previous = "ending", why, {}, nil
  local serials = tables.sorted_keys(kept)
  for i = #serials, 1, -1 do
    kept[serials[i]].cancel()
  end
end

---Withdraws the load, and waits until its code has finished or has been halted.
---@param why string
function Load:finish(why)
  local function idle()
    return next(self.active) == nil
  end
  self:withdraw(why)
  self.run:await("loads", idle, GRACE)
  self.state = "ended"
  for task in pairs(self.active) do
    budgets.halt(task, self:ending())
  end
  self.run:await("loads", idle, GRACE) -- its tasks do not run while `main` computes
end

---A row of `coord loads`.
---@return table
function Load:view()
  local counts = { task = 0, callback = 0, watch = 0, policy = 0 }
  for _, kept in pairs(self.kept) do
    counts[kept.kind] = (counts[kept.kind] or 0) + 1
  end
  return {
    name = self.name,
    path = self.path,
    state = self.state,
    seconds = engine.now() - self.began,
    tasks = counts.task,
    callbacks = counts.callback,
    watches = counts.watch,
    policies = counts.policy,
    handlers = tables.list(errors.names(self.handlers)),
  }
end

return Load
