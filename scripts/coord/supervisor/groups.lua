-- Adding, resizing, failing and forgetting groups.
local agenda = require "coord.supervisor.agenda"
local fifo = require "coord.runtime.fifo"
local linked = require "coord.runtime.linked"
local queries = require "coord.supervisor.model"
local spares = require "coord.supervisor.spares"
local step = require "coord.supervisor.step"
local stops = require "coord.supervisor.stops"
local workers = require "coord.supervisor.workers"

local groups = {}

---Enters a group in the model's indexes, or takes it out.
---@param model coord.Model
---@param group coord.Group
---@param action "add" | "remove"
local function index(model, group, action)
  local world = type(group.spec.torch) == "string" and group.spec.torch or nil
  for sets, key in pairs { [model.worlds] = world, [model.namespaces] = group.namespace } do
    local set = sets[key] or linked.new()
    set[action](set, group.name)
    sets[key] = set.size > 0 and set or nil
  end
end

---Adds a group with no workers, or gives new rules to a name that has been retired.
---@param model coord.Model
---@param name string
---@param spec coord.GroupRules
---@param namespace? string
function groups.add(model, name, spec, namespace)
  local group = model.groups[name]
  if group then
    index(model, group, "remove")
  else
    model.made = model.made + 1
    group = {
      name = name,
      number = model.made,
      spec = spec,
      count = 0,
      members = {},
      unsettled = 0,
      pending = 0,
      running = 0,
      standings = { awaited = 0, hopeless = 0 },
      restarts = 0,
      spent = fifo.new(),
      queue = fifo.new(),
      declined = {},
      dependents = linked.new(),
      spares = { list = {}, failures = 0 },
    }
    model.groups[name] = group
    table.insert(model.order, group)
  end
  group.spec, group.retired, group.namespace = spec, nil, namespace
  group.spares.failures, model.least_priority = 0, math.min(model.least_priority, spec.priority)
  index(model, group, "add")
end

---@param model coord.Model
---@param group coord.Group
---@param rules { gang: boolean, priority: number, elastic: boolean? }
function groups.set_rules(model, group, rules)
  group.spec.gang, group.spec.priority = rules.gang, rules.priority
  group.spec.elastic = (group.spec.elastic or rules.elastic) and not group.spec.torch
  model.least_priority = math.min(model.least_priority, rules.priority)
  agenda.review(model, group)
end

---@param model coord.Model
---@param group coord.Group
---@param rank integer
---@return coord.Member
local function add_member(model, group, rank)
  local member = {
    name = ("%s/%d"):format(group.name, rank),
    group = group,
    rank = rank,
    attempt = 0,
    state = "new",
    since = model.now,
    settled = true,
    ports = {},
    gpus = {},
    signals = {},
  }
  group.members[rank + 1], model.members[member.name] = member, member
  return member
end

---Changes a group's size. The ranks that it gains must have no process.
---@param model coord.Model
---@param group coord.Group
---@param count integer
function groups.resize(model, group, count)
  local before = group.count
  group.count, model.size = count, model.size + count - before
  group.failure = count <= before and group.failure or nil
  for rank = count, before - 1 do
    stops.stop(model, group.members[rank + 1], model.notice)
    workers.update_standing(model, group.members[rank + 1])
  end
  for _, each in ipairs(group.spec.torch and queries.world(model, group) or {}) do
    if each.launch and count > before then
      each.launch.outgrown = true
    end
  end
  agenda.changed(model)
  step.emit(model, "order", "group", group.name, count)
  for rank = before, count - 1 do
    workers.expect(model, group.members[rank + 1] or add_member(model, group, rank))
  end
  spares.review(model, group)
end

---Drops all that the model has of a group whose count is 0, and whose workers have all ended.
---@param model coord.Model
---@param group coord.Group
function groups.forget(model, group)
  assert(group.count == 0 and group.unsettled == 0, "only an empty group is forgotten")
  step.emit(model, "order", "group", group.name, 0, true)
  index(model, group, "remove")
  agenda.forget(model, group)
  agenda.wake_all(model, group.dependents)
  for _, member in ipairs(group.members) do
    model.members[member.name] = nil
  end
  model.groups[group.name], group.members, group.retired = nil, {}, true
  model.forgotten = model.forgotten + 1
  if 2 * model.forgotten > #model.order then
    local kept = {}
    for _, each in ipairs(model.order) do
      kept[#kept + 1] = model.groups[each.name] == each and each or nil
    end
    model.order, model.forgotten = kept, 0
  end
end

---A pool is shared, so there a failure that is not mended ends only the group and its torch world.
---@param model coord.Model
---@param group coord.Group
---@param account string
---@param worker? string
function groups.fail_in_pool(model, group, account, worker)
  local message = ("group '%s' has failed: %s"):format(group.name, account)
  local failure = { message = message, worker = worker }
  step.emit(model, "say", message)
  for _, each in ipairs(queries.world(model, group)) do
    each.failure = each.failure or failure
    for _, member in ipairs(each.members) do
      stops.stop(model, member, 0)
    end
    step.emit(model, "group_failed", each, failure)
  end
end

---A group's policy has failed, or a function that was to make its workers' commands.
---@param model coord.Model
---@param group coord.Group
---@param fault coord.Fault
---@param host string the coordinator's
function groups.fail(model, group, fault, host)
  if not model.is_pool then
    return step.fail(model, { fault = fault, host = host })
  end
  for _, member in ipairs(group.members) do
    if member.state == "pending" then
      local ending = { reason = "start", phrase = "could not be started", fault = fault }
      workers.end_unstarted(model, member, "error", ending)
    end
  end
  groups.fail_in_pool(model, group, fault.message)
end

return groups
