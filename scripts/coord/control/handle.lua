-- The `run` that `main` and loaded scripts are given. docs/experiments.md is its reference.
local awaiting = require "coord.control.awaiting"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local events = require "coord.supervisor.events"
local fields = require "coord.script.fields"
local future = require "coord.runtime.future"
local history = require "coord.pool.history"
local hosts = require "coord.agent.host"
local lifecycle = require "coord.supervisor.lifecycle"
local names = require "coord.runtime.names"
local notices = require "coord.supervisor.notice"
local ops = require "coord.runtime.ops"
local panel = require "coord.control.panel"
local plan = require "coord.script.plan"
local state = require "coord.supervisor.state"
local sys = require "coord.sys"
local topology = require "coord.topology"
local torch = require "coord.supervisor.torch"

local handle = {}

---What a method acts for.
---@class coord.Caller
---@field run coord.State
---@field guard? fun(code: function, give_up: function): function for a loaded script
---@field undo? function[] while that script's function runs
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

---@param caller coord.Caller
---@param selector any
---@return coord.Member[]
local function select_members(caller, selector)
  local run, members, own = caller.run, {}, caller.namespace
  local chosen, found = pcall(ops.worker.select, selector)
  if not chosen then
    local unknown = errors.is(found, "not_found")
      and found.message:match("^there is no group or worker '([^/']*)")
    local nearest = unknown and engine.nearest(unknown, errors.names(run.groups))
    found = nearest
        and errors.new(
          "not_found",
          ("there is no group '%s'; did you mean '%s'?"):format(unknown, nearest)
        )
      or found
    error(found, 0)
  end
  for _, name in ipairs(found) do
    local member = run.members[name]
    if member and (not own or member.group.namespace == own or names_outright(selector, name)) then
      members[#members + 1] = member
    end
  end
  return members
end

---@param members coord.Member[]
---@return table[]
local function views(members)
  local list = setmetatable({}, engine.list_meta)
  for i, member in ipairs(members) do
    list[i] = state.view(member)
  end
  return list
end

---@param run coord.State
---@param name any
---@return coord.Group
local function find_group(run, name)
  local group = run.groups[name or false]
  if not group or group.retired then
    errors.raise(
      "not_found",
      "there is no group '%s'; %s",
      name,
      errors.hint(name, errors.names(run.groups))
    )
  end
  return group
end

---@param options { timeout: number? }
---@return number
local function deadline_of(options)
  return engine.now() + (options.timeout or math.huge)
end

---@param run coord.State
local function check_going(run)
  if run.outcome or run.restarting then
    future.raise(errors.new("stopped", "the run is being stopped"))
  end
end

function METHODS.wait(caller, selector, options)
  selector = selector or "*"
  options = errors.options(options, "run:wait", "ready")
  local run, deadline = caller.run, deadline_of(options)
  local goal = options.ready and awaiting.READY or awaiting.ENDED
  return future.maybe_async(options, function()
    local members = select_members(caller, selector)
    repeat -- a restart or a new rank may come while the others are waited for
      awaiting.all(run, members, goal, deadline)
      members = select_members(caller, selector)
    until not awaiting.short_of(members, goal)[1]
    if run.restarting or (run.outcome and run.outcome.status == "failed") then
      check_going(run)
    end
    return views(members)
  end)
end

function METHODS.workers(caller, selector)
  local members = select_members(caller, selector or "*")
  events.catch_up(caller.run)
  return views(members)
end

function METHODS.hosts(caller)
  local run, list = caller.run, setmetatable({}, engine.list_meta)
  run:await_host()
  events.catch_up(run)
  for i, host in ipairs(run.hosts) do
    list[i] = host:view()
  end
  return list
end

---@param run coord.State
---@param group { spec: coord.GroupSpec, count: integer, name: string }
---@param count integer
---@return table<integer, integer[][][]> schedules
local function check_size(run, group, count)
  local spec, fits = group.spec, false
  if run.size + count - group.count > fields.MOST_WORKERS then
    errors.raise("limit", "a run has at most %d workers", fields.MOST_WORKERS)
  end
  if count > group.count then
    torch.check_open(run, group)
  end
  local together = math.max(math.min(spec.per_process, count - group.count), 1)
  for _, host in ipairs(run.hosts) do
    fits = fits or hosts.new(host):has_room(spec, together)
  end
  if count > 0 and run.hosts[1] and not fits and not run.open then
    errors.raise(
      "limit",
      "a worker of '%s' needs %g CPUs and %g GPUs%s, and no host has that much%s",
      group.name,
      spec.cpus,
      spec.gpus,
      spec.memory and (" with %s of memory"):format(names.size(spec.memory)) or "",
      together > 1 and (" for the %d of a process"):format(together) or ""
    )
  end
  return topology.schedules(spec.topology.rounds, count, spec.topology.peers)
end

---@param run coord.State
---@param name string
---@param given table
---@return coord.GroupSpec
local function spec_for(run, name, given)
  local merged, declared = {}, run.plan.declared.groups or {}
  if given.like ~= nil and not declared[given.like] then
    errors.raise(
      "not_found",
      "`like` names no declared group: %s",
      errors.hint(given.like, errors.names(declared))
    )
  end
  for field, value in pairs(declared[given.like or false] or {}) do
    local replaced = (field == "run" or field == "cmd" or field == "worker" or field == "external")
      and (given.run or given.cmd or given.worker or given.external)
    merged[field] = value
    if replaced then
      merged[field] = nil
    end
  end
  for field, value in pairs(given) do
    merged[field] = value
  end
  merged.like = nil
  -- A group that is declared only to be copied has a count of 0, which is not meant for the copy.
  merged.count = given.count or (merged.count ~= 0 and merged.count or nil)
  local spec = fields.group(name, merged, { name })
  plan.check_group(spec, run.plan.folder, { name })
  for _, other in ipairs(spec.after) do
    find_group(run, other)
  end
  if type(spec.torch) == "string" and spec.after[1] then
    local specs = {}
    for other, group in pairs(run.groups) do
      specs[other] = group.spec
    end
    specs[name] = spec
    plan.check_world(specs, name, { name, "after" })
  end
  return spec
end

function METHODS.start(caller, name, given)
  local run = caller.run
  errors.expect(name, "string", "a group's name")
  errors.expect(given, "table", "a group's fields")
  run:await_host()
  check_going(run)
  if run.groups[name] and not run.groups[name].retired then
    errors.raise("exists", "there is a group '%s' already; run:scale changes its size", name)
  end
  local spec = spec_for(run, name, given)
  local code = spec.run or spec.worker
  local route = code and run.plan.route_to(code)
  if code and not route then
    errors.raise(
      "invalid",
      "a worker evaluates only the top level of the script, so the `run` or `worker` of '%s' "
        .. "must be made there; pass what it needs as `config`",
      name
    )
  end
  local schedules = check_size(run, { spec = spec, count = 0, name = name }, spec.count)
  local group = lifecycle.add_group(run, name, spec, route, caller.namespace)
  lifecycle.resize(run, group, spec.count, schedules)
  table.insert(caller.undo or {}, function()
    lifecycle.resize(run, group, 0, {})
    awaiting.stopped(run, group.members, math.huge)
    return group.spec == spec and history.retire(run, group)
  end)
end

---Ranks that are to be removed stay in their barriers until they have finished their last step.
---@param run coord.State
---@param group coord.Group
---@param count integer
local function let_steps_end(run, group, count)
  local heeding = {}
  for _, member in ipairs(table.move(group.members, count + 1, group.count, 1, {})) do
    if member.launch and member.heeding == member.launch then
      lifecycle.stop(run, member, run.plan.notice)
      table.insert(heeding, member)
    end
  end
  notices.await_told(run, heeding)
end

function METHODS.scale(caller, name, count)
  local run = caller.run
  local group = find_group(run, name)
  count = fields.count(count, { "the count" })
  run:await_host()
  local removed = {
    verb = "end",
    reached = function(member)
      return member.settled or member.rank < group.count
    end,
  }
  repeat -- a rank comes back only once its last process has been reaped
    local leaving =
      table.move(group.members, group.count + 1, math.min(count, #group.members), 1, {})
    awaiting.all(run, leaving, removed, math.huge)
    leaving = table.move(group.members, group.count + 1, math.min(count, #group.members), 1, {})
  until not awaiting.short_of(leaving, awaiting.ENDED)[1]
  check_going(run)
  local schedules = check_size(run, group, count)
  let_steps_end(run, group, count)
  check_going(run)
  local before = group.count
  lifecycle.resize(run, group, count, schedules)
  table.insert(caller.undo or {}, function()
    METHODS.scale({ run = run }, name, before)
  end)
  awaiting.stopped(run, table.move(group.members, count + 1, before, 1, {}), math.huge)
end

function METHODS.stop(caller, selector, options)
  options = errors.options(options, "run:stop")
  local run, deadline = caller.run, deadline_of(options)
  local members = select_members(caller, selector)
  for _, member in ipairs(members) do
    lifecycle.stop(run, member, run.plan.notice)
  end
  return future.maybe_async(options, awaiting.stopped, run, members, deadline)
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
  error(
    errors.new(
      "invalid",
      ("there is no signal %s; %s"):format(
        errors.show(name),
        errors.hint("SIG" .. tostring(name):gsub("^SIG", ""), known)
      )
    ),
    0
  )
end

function METHODS.signal(caller, selector, name)
  local number, signalled = signal_number(name), {}
  for _, member in ipairs(select_members(caller, selector)) do
    if member.launch and not member.group.spec.external and not signalled[member.launch] then
      member.sent, signalled[member.launch] = number, true
      caller.run:order_engine("signal", member.host.number, member.launch, number, false)
    end
  end
end

function METHODS.finish(caller, result)
  local run = caller.run
  if run.is_pool and caller.namespace then
    errors.raise(
      "denied",
      'one client cannot finish a pool, which others share: run.stop("*") ends its own workers, '
        .. "and `coord stop` ends the pool"
    )
  elseif result ~= nil and not run.outcome then
    ops.worker.report("result", result)
  end
  run.finished = run.finished or not run.outcome
  run:conclude { status = "completed" }
end

function METHODS.interrupt(caller)
  events.on_signal(caller.run, state.SIGTERM)
end

function METHODS.control(caller, selector, command, args, options)
  options = errors.options(options, "run:control", "each")
  errors.expect(command, "string", "a command")
  errors.expect(options.each or {}, "table", "`each`")
  local members, chosen = select_members(caller, selector), {}
  for _, member in ipairs(options.each and members or {}) do
    chosen[member.name] = true
  end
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
      errors.hint(event, state.EVENTS)
    )
  end
  errors.expect(callback, "function", "a callback")
  table.insert(run.listeners[event], listener)
  local function cancel()
    run:unlisten(event, listener)
  end
  listener.callback = caller.guard and caller.guard(callback, cancel) or callback
  table.insert(caller.undo or {}, cancel)
  return { cancel = cancel }
end

function METHODS.policy(caller, name, policies)
  local run, checked = caller.run, {}
  local group = name == "pool" and not run.groups.pool and require("coord.pool").of(run)
    or find_group(run, name)
  errors.expect(policies, "table", "the second argument of run:policy")
  for kind, code in pairs(policies) do
    if not group.policies[kind] then
      errors.raise(
        "invalid",
        "there is no '%s' policy; %s",
        kind,
        errors.hint(kind, errors.names(group.policies))
      )
    end
    checked[kind] = fields[kind](code, { kind })
  end
  for kind, code in pairs(checked) do
    local stack = group.policies[kind]
    table.insert(stack, code)
    table.insert(caller.undo or {}, function()
      for depth = #stack, 2, -1 do
        if stack[depth] == code then
          return table.remove(stack, depth)
        end
      end
    end)
    run:record("policy", { group = name, kind = kind })
  end
  run:notify("placement")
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
      return method(caller, ...)
    end
  end
  return errors.spell_checked(made, "run")
end

return handle
