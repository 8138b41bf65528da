-- The `run` that `main` and loaded scripts are given. docs/experiments.md is its reference.
local awaiting = require "coord.control.awaiting"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local evicting = require "coord.control.evicting"
local future = require "coord.runtime.future"
local groups = require "coord.control.groups"
local ops = require "coord.runtime.ops"
local panel = require "coord.control.panel"
local policies = require "coord.control.policies"
local queries = require "coord.supervisor.model"
local signals = require "coord.control.signals"
local spares = require "coord.control.spares"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"
local tasks = require "coord.runtime.tasks"

local handle = {}

---What a method acts for.
---@class coord.Caller
---@field run coord.Run
---@field load? coord.Load for a loaded script
---@field undo? function[] while that script's function runs
---@field keep? fun(kind: string, cancel: function): function? is told what it leaves running
---@field in_policy? boolean it must not wait for workers to end
---@field namespace? string a client's, which its groups share and its globs stay in

---@type table<string, fun(caller: coord.Caller, ...): ...>
local METHODS = {}

---@param selector string | string[]
---@param name string
---@return boolean whether it chooses the worker by its own name, or its group's
local function names_outright(selector, name)
  for _, part in ipairs(type(selector) == "table" and selector or { selector }) do
    if part == name or part == name:match("^[^/]*") then
      return true
    end
  end
  return false
end

---@param run coord.Run
---@param selector any a string, or a list of them
---@return coord.Error? hint for the first name in it that is no group's, if one is close to that
local function misspelling(run, selector)
  for _, part in ipairs(type(selector) == "table" and selector or { selector }) do
    local name = part:match("^[^/]*")
    if not part:find("[*?]") and not run.model.groups[name] and name ~= "main" then
      local nearest = engine.nearest(name, errors.names(run.model.groups))
      local text = "there is no group '%s'; did you mean '%s'?"
      return nearest and errors.new("not_found", text:format(name, nearest))
    end
  end
end

---@param caller coord.Caller
---@param selector any
---@return coord.Member[]
local function select_members(caller, selector)
  local run, members, own = caller.run, {}, caller.namespace
  local chosen, found = pcall(ops.worker.select, selector)
  if not chosen then
    error(errors.is(found, "not_found") and misspelling(run, selector) or found, 0)
  end
  for _, name in ipairs(found) do
    local member = run.model.members[name]
    if member and (not own or member.group.namespace == own or names_outright(selector, name)) then
      members[#members + 1] = member
    end
  end
  return members
end

---@param members coord.Member[]
---@return table[]
local function views(members)
  return tables.list(tables.map(members, queries.view))
end

---Like `select_members`, but it leaves out the groups that have been removed since.
---@param caller coord.Caller
---@param selector string | string[]
---@return coord.Member[]
local function select_again(caller, selector)
  local parts = tables.map(type(selector) == "table" and selector or { selector }, function(part)
    return (part:find("[*?,]") or caller.run.model.groups[part:match("^[^/]*")]) and part
  end)
  return parts[1] and select_members(caller, parts) or {}
end

function METHODS.wait(caller, selector, options)
  selector = selector or "*"
  options = errors.options(options, "run:wait", "ready")
  local run, deadline = caller.run, awaiting.deadline(options)
  local goal = options.ready and awaiting.READY or awaiting.ENDED
  return future.maybe_async(options, function()
    local members = select_members(caller, selector)
    repeat -- a restart or a new rank may come while the others are waited for
      awaiting.all(run, members, goal, deadline)
      members = select_again(caller, selector)
    until not awaiting.short_of(members, goal)[1]
    if run.model.restart or (run.model.outcome and run.model.outcome.status == "failed") then
      run:check_going()
    end
    return views(members)
  end)
end

function METHODS.workers(caller, selector)
  local members = select_members(caller, selector or "*")
  caller.run:catch_up()
  return views(members)
end

function METHODS.hosts(caller)
  local run, list, trial = caller.run, tables.list(), tasks.current().trial
  if not trial then
    run:await_host()
    run:catch_up()
  end
  for i, host in ipairs(run.model.hosts) do
    list[i] = (trial and trial:state(host) or host):view()
  end
  return list
end

METHODS.start, METHODS.scale, METHODS.remove = groups.start, groups.scale, groups.remove

function METHODS.stop(caller, selector, options)
  options = errors.options(options, "run:stop")
  local run, deadline = caller.run, awaiting.deadline(options)
  local members = select_members(caller, selector)
  run:stop(members, run.plan.notice)
  return future.maybe_async(options, awaiting.stopped, run, members, deadline)
end

function METHODS.restart(caller, selector, options)
  return evicting.restart(caller, select_members(caller, selector), options)
end

METHODS.drain, METHODS.undrain = evicting.drain, evicting.undrain

function METHODS.spares(caller, name)
  return spares.views(groups.find(caller.run, name))
end

---@param name any
---@return integer
local function signal_number(name)
  local known = {}
  for number = 1, 31 do
    known[number] = sys.signal_name(number)
    if name == number or known[number] == "SIG" .. tostring(name):upper():gsub("^SIG", "") then
      return number
    end
  end
  local hint = errors.hint("SIG" .. tostring(name):gsub("^SIG", ""), known)
  error(errors.new("invalid", ("there is no signal %s; %s"):format(errors.show(name), hint)), 0)
end

function METHODS.signal(caller, selector, name)
  local number, signalled = signal_number(name), {}
  for _, member in ipairs(select_members(caller, selector)) do
    if member.launch and not member.group.spec.external and not signalled[member.launch] then
      signalled[member.launch] = true
      caller.run:dispatch { type = "signal", worker = member.name, signal = number }
    end
  end
end

function METHODS.finish(caller, result)
  local run = caller.run
  if run.model.is_pool and caller.namespace then
    errors.raise(
      "denied",
      'one client cannot finish a pool, which others share: run.stop("*") ends its own workers, '
        .. "and `coord stop` ends the pool"
    )
  elseif result ~= nil and not run.model.outcome then
    ops.worker.report("result", result)
  end
  run.finished = run.finished or not run.model.outcome
  run:dispatch { type = "conclude", status = "completed" }
end

function METHODS.interrupt(caller)
  signals.take(caller.run, queries.SIGTERM)
end

function METHODS.control(caller, selector, command, args, options)
  options = errors.options(options, "run:control", "each")
  errors.expect(command, "string", "a command")
  errors.expect(options.each or {}, "table", "`each`")
  local members = select_members(caller, selector)
  local chosen = options.each and tables.set(tables.pluck(members, "name"))
  for name in pairs(options.each or {}) do
    if not chosen[name] then
      errors.raise(
        "invalid",
        "`each` names %s, which the selector does not choose",
        errors.show(name)
      )
    end
  end
  return future.maybe_async(options, panel.control, caller.run, members, command, args, options)
end

function METHODS.on(caller, event, callback)
  local run, listener = caller.run, { callback = callback }
  if not run.listeners[event or false] then
    errors.raise(
      "invalid",
      "there is no event %s; %s",
      errors.show(event),
      errors.hint(event, errors.names(run.listeners))
    )
  end
  errors.expect(callback, "function", "a callback")
  if caller.load then
    return caller.load:subscribe("callback", event, callback, function(deliver)
      return METHODS.on({ run = run }, event, deliver)
    end)
  end
  table.insert(run.listeners[event], listener)
  local function cancel()
    run:unlisten(event, listener)
  end
  table.insert(caller.undo or {}, cancel)
  return { cancel = cancel }
end

function METHODS.policy(caller, name, given)
  local run = caller.run
  local is_free = not run.model.groups[name or false]
  local owner = is_free and name == "pool" and require("coord.pool").of(run)
    or (name == "run" and (is_free or type(given) == "table" and given.preempt)) and run.own
    or groups.find(run, name)
  if owner == run.own and caller.namespace and run.model.is_pool then
    errors.raise(
      "denied",
      "one client cannot set the preemption policy of a pool, which others share"
    )
  end
  policies.replace(caller, owner, given)
end

---@param caller coord.Caller
---@return table run
function handle.new(caller)
  ---@type table<string, string | function>
  local made = { name = caller.run.plan.name, dir = caller.run.directory.path }
  for name, method in pairs(METHODS) do
    made[name] = function(self, ...)
      if self ~= made then
        errors.raise("invalid", "%s is a method: write run:%s(...)", name, name)
      end
      local load = not caller.load and tasks.current().load -- as when its policy is given `run`
      return method(load and tables.copy(caller, load:caller()) or caller, ...)
    end
  end
  return errors.spell_checked(made, "run")
end

return handle
