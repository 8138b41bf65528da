-- The `run` that `main` and loaded scripts are given. docs/experiments.md is its reference.
local awaiting = require "coord.control.awaiting"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local fields = require "coord.script.fields"
local future = require "coord.runtime.future"
local history = require "coord.pool.history"
local resources = require "coord.supervisor.resources"
local signals = require "coord.control.signals"
local names = require "coord.runtime.names"
local notices = require "coord.control.notice"
local ops = require "coord.runtime.ops"
local panel = require "coord.control.panel"
local plan = require "coord.script.plan"
local policies = require "coord.control.policies"
local queries = require "coord.supervisor.model"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"
local tasks = require "coord.runtime.tasks"
local topologies = require "coord.policy.topologies"
local torch = require "coord.policy.torch"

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

---@param run coord.Run
---@param name any
---@return coord.Group
local function find_group(run, name)
  local group = run.model.groups[name or false]
  if not group or group.retired then
    errors.raise(
      "not_found",
      "there is no group '%s'; %s",
      name,
      errors.hint(name, errors.names(run.model.groups))
    )
  end
  return group
end

---@param options { timeout: number? }
---@return number
local function deadline_of(options)
  return engine.now() + (options.timeout or math.huge)
end

---@param run coord.Run
local function check_going(run)
  if run.model.outcome or run.model.restart then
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
    if run.model.restart or (run.model.outcome and run.model.outcome.status == "failed") then
      check_going(run)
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
  local run, list = caller.run, tables.list()
  run:await_host()
  run:catch_up()
  for i, host in ipairs(run.model.hosts) do
    list[i] = host:view()
  end
  return list
end

---@param run coord.Run
---@param group { spec: { torch: boolean | string }, count: integer, name: string }
---@param spec coord.GroupSpec
---@param count integer
local function check_size(run, group, spec, count)
  local fits = false
  if run.model.size + count - group.count > fields.MOST_WORKERS then
    errors.raise("limit", "a run has at most %d workers", fields.MOST_WORKERS)
  end
  if count > group.count then
    torch.check_open(run, group)
  end
  local together = math.max(math.min(spec.per_process, count - group.count), 1)
  for _, host in ipairs(run.model.hosts) do
    fits = fits or resources.new(host):has_room(spec, together)
  end
  if count > 0 and run.model.hosts[1] and not fits and not run.open then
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
end

---@param run coord.Run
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
  tables.copy(declared[given.like or false] or {}, merged)
  if given.run or given.cmd or given.worker or given.external then
    merged.run, merged.cmd, merged.worker, merged.external = nil, nil, nil, nil
  end
  tables.copy(given, merged)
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
    for other, group in pairs(run.model.groups) do
      specs[other] = run.definitions[group].spec
    end
    specs[name] = spec
    plan.check_world(specs, name, { name, "after" })
  end
  return spec
end

---@param run coord.Run
---@param name string for a new group
local function check_free(run, name)
  check_going(run)
  if run.model.groups[name] and not run.model.groups[name].retired then
    errors.raise("exists", "there is a group '%s' already; run:scale changes its size", name)
  end
end

function METHODS.start(caller, name, given)
  local run = caller.run
  errors.expect(name, "string", "a group's name")
  errors.expect(given, "table", "a group's fields")
  run:await_host()
  check_free(run, name)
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
  check_size(run, { spec = spec, count = 0, name = name }, spec, spec.count)
  local schedules = topologies.schedules(run, spec.topology, spec.count)
  check_free(run, name) -- a user's topology may have waited
  local group = run:add_group(name, spec, { route = route, namespace = caller.namespace })
  local rules = group.spec
  run:resize(group, spec.count, schedules)
  table.insert(caller.undo or {}, function()
    repeat -- a call of `scale` that was waiting may bring ranks back
      run:resize(group, 0)
      awaiting.stopped(run, group.members, math.huge)
    until group.count == 0 or group.spec ~= rules
    return group.spec == rules and history.retire(run, group)
  end)
end

---Ranks that are to be removed stay in their barriers until they have finished their last step.
---@param run coord.Run
---@param group coord.Group
---@param count integer
local function let_steps_end(run, group, count)
  local heeding = {}
  for _, member in ipairs(table.move(group.members, count + 1, group.count, 1, {})) do
    heeding[#heeding + 1] = queries.heeds(member) and member or nil
  end
  run:stop(heeding, run.plan.notice)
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
  local rules, spec = group.spec, run.definitions[group].spec
  check_size(run, group, spec, count)
  local schedules = topologies.schedules_for(run, group, count)
  local function returning()
    return table.move(group.members, group.count + 1, math.min(count, #group.members), 1, {})
  end
  while awaiting.short_of(returning(), awaiting.ENDED)[1] do
    awaiting.all(run, returning(), removed, math.huge) -- a rank comes back once it has been reaped
  end
  check_going(run)
  local grows = count > group.count
  check_size(run, group, spec, count) -- again, since this may have waited
  let_steps_end(run, group, count)
  check_going(run)
  if find_group(run, name).spec ~= rules then
    errors.raise("not_found", "the group '%s' has ended while it was being scaled", name)
  elseif count > group.count and not grows then
    return -- a later call has made it smaller still
  end
  local before = group.count
  run:resize(group, count, schedules)
  table.insert(caller.undo or {}, function()
    METHODS.scale({ run = run }, name, before)
  end)
  awaiting.stopped(run, table.move(group.members, count + 1, before, 1, {}), math.huge)
end

function METHODS.stop(caller, selector, options)
  options = errors.options(options, "run:stop")
  local run, deadline = caller.run, deadline_of(options)
  local members = select_members(caller, selector)
  run:stop(members, run.plan.notice)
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
  local is_queue = name == "pool" and not run.model.groups.pool
  policies.replace(
    caller,
    is_queue and require("coord.pool").of(run) or find_group(run, name),
    given
  )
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
