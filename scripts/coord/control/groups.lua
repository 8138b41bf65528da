-- `run:start`, `run:scale` and `run:remove`: the groups of a live run, and their sizes.
local awaiting = require "coord.control.awaiting"
local errors = require "coord.runtime.errors"
local fields = require "coord.script.fields"
local future = require "coord.runtime.future"
local history = require "coord.pool.history"
local names = require "coord.runtime.names"
local notices = require "coord.control.notice"
local plan = require "coord.script.plan"
local policies = require "coord.control.policies"
local queries = require "coord.supervisor.model"
local resources = require "coord.supervisor.resources"
local tables = require "coord.runtime.tables"
local tasks = require "coord.runtime.tasks"
local topologies = require "coord.policy.topologies"
local torch = require "coord.policy.torch"

local groups = {}

---@param run coord.Run
---@param name any
---@return coord.Group
function groups.find(run, name)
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

---@param run coord.Run
---@param group { spec: { gang: any, torch: boolean | string }, count: integer, name: string }
---@param spec coord.GroupSpec
---@param count integer
local function check_size(run, group, spec, count)
  local fits = false
  if run.model.size + count - group.count > fields.MOST_WORKERS then
    errors.raise("limit", "a run has at most %d workers", fields.MOST_WORKERS)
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
  elseif count > group.count then
    policies.check_gang(run, group, spec, count)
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
    groups.find(run, other)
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
  run:check_going()
  if run.model.groups[name] and not run.model.groups[name].retired then
    errors.raise("exists", "there is a group '%s' already; run:scale changes its size", name)
  end
end

---@param caller coord.Caller
---@param name any
---@param given any its fields
function groups.start(caller, name, given)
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
  if spec.count > 0 then
    torch.check_open(run, { spec = spec, name = name })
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
  run:catch_up() -- one may have only just asked `coord.stopping()`
  for _, member in ipairs(table.move(group.members, count + 1, group.count, 1, {})) do
    heeding[#heeding + 1] = queries.heeds(member) and member or nil
  end
  run:stop(heeding, run.plan.notice)
  notices.await_told(run, heeding)
end

---Removes ranks in a task of its own, so that no cancellation leaves them stopped but counted.
---@param run coord.Run
---@param group coord.Group
---@param count integer
---@param schedules coord.Schedules
local function shrink(run, group, count, schedules)
  local definition = run.definitions[group]
  definition.shrinking = future.spawn(true, function()
    let_steps_end(run, group, count)
    definition.shrinking = nil
    run:check_going()
    if run.definitions[group] == definition then
      run:resize(group, count, schedules)
    end
  end)
  future.ignore(definition.shrinking)
  definition.shrinking:wait()
end

---PyTorch fixes a world's size at its start, so the ranks that are to stay in one start again.
---@param run coord.Run
---@param group coord.Group
---@param count integer
local function restart_world(run, group, count)
  local staying = {}
  for _, each in
    ipairs(count ~= group.count and group.spec.torch and queries.world(run.model, group) or {})
  do
    for _, member in ipairs(each.members) do
      local stays = member.launch and (each ~= group or member.rank < count)
      staying[#staying + 1] = stays and member.name or nil
    end
  end
  if staying[1] then
    local reason = "their torch world has " .. (count < group.count and "shrunk" or "grown")
    run:dispatch { type = "evict", workers = staying, reason = reason }
  end
end

---Of calls that overlap, the last decides the size.
---@param caller coord.Caller
---@param group coord.Group
---@param count integer
---@param deadline number
local function scale(caller, group, count, deadline)
  local run, definition = caller.run, caller.run.definitions[group]
  local call = (definition.scale_calls or 0) + 1
  definition.scale_calls = call
  run:await_host()
  check_size(run, group, definition.spec, count)
  local schedules = topologies.schedules_for(run, group, count)
  definition.last_scale = math.max(definition.last_scale or 0, call)
  local removed = {
    verb = "end",
    reached = function(member)
      return member.settled or member.rank < group.count
    end,
  }
  local function returning()
    return table.move(group.members, group.count + 1, math.min(count, #group.members), 1, {})
  end
  while definition.shrinking or awaiting.short_of(returning(), awaiting.ENDED)[1] do
    future.gather({ definition.shrinking }, definition.shrinking and 1 or 0, math.huge)
    awaiting.all(run, returning(), removed, deadline) -- a rank comes back once it has been reaped
  end
  run:check_going()
  if run.definitions[groups.find(run, group.name)] ~= definition then
    errors.raise("not_found", "the group '%s' has ended while it was being scaled", group.name)
  elseif definition.last_scale > call then
    return
  end
  check_size(run, group, definition.spec, count) -- again, since this may have waited
  local before = group.count
  table.insert(caller.undo or {}, function()
    scale({ run = run }, group, before, math.huge)
  end)
  if count < before and not group.spec.torch then
    shrink(run, group, count, schedules)
  else
    restart_world(run, group, count)
    run:resize(group, count, schedules)
  end
  awaiting.stopped(run, table.move(group.members, count + 1, before, 1, {}), deadline)
end

---@param caller coord.Caller
---@param name any
---@param count any
---@param options any
---@return coord.Future?
function groups.scale(caller, name, count, options)
  local group = groups.find(caller.run, name)
  count, options = fields.count(count, { "the count" }), errors.options(options, "run:scale")
  if group.spec.actor and count > 1 then
    errors.raise("invalid", "'%s' is an actor's, and has one worker: make more actors", name)
  end
  return future.maybe_async(options, scale, caller, group, count, awaiting.deadline(options))
end

---@param run coord.Run
---@param group coord.Group
local function remove(run, group)
  local rules = group.spec
  local function is_there()
    return group.spec == rules and run.model.groups[group.name] == group
  end
  while is_there() and group.count + group.unsettled > 0 do -- a later call may bring ranks back
    scale({ run = run }, group, 0, math.huge)
    awaiting.stopped(run, group.members, math.huge)
    tasks.yield()
  end
  if is_there() then
    run:order("reset", group.name)
    run:dispatch { type = "forget", group = group.name }
  end
end

---@param caller coord.Caller
---@param name any
---@param options any
---@return coord.Future?
function groups.remove(caller, name, options)
  local run = caller.run
  local group = groups.find(run, name)
  options = errors.options(options, "run:remove")
  if group.spec.actor then
    errors.raise("invalid", "'%s' is an actor's, which ends when its handles are dropped", name)
  end
  run:check_going()
  for _, other in ipairs(queries.groups_in(run.model, group.dependents)) do
    if group.standings.awaited > 0 then -- they would otherwise start without what they wait for
      run:stop(tables.map(other.members, function(member)
        return queries.is_free(member) and member
      end))
    end
  end
  local removal = future.spawn(true, remove, run, group) -- so that none is left half removed
  future.ignore(removal)
  return (options.async or not caller.in_policy) and removal:wait(options) or nil
end

return groups
