-- `run:policy`: replacing the policies of a group, of the pool or of the run.
local budgets = require "coord.runtime.budget"
local errors = require "coord.runtime.errors"
local fields = require "coord.script.fields"
local fit = require "coord.supervisor.fit"
local policy = require "coord.policy"
local queries = require "coord.supervisor.model"
local tables = require "coord.runtime.tables"
local topologies = require "coord.policy.topologies"

local policies = {}

---Raises `limit` if a group of this size is a gang that the run's hosts could never hold.
---@param run coord.Run
---@param group { spec: { gang: any, torch: boolean | string }, name: string }
---@param spec coord.GroupSpec
---@param count integer
function policies.check_gang(run, group, spec, count)
  if not queries.is_gang(group) or run.open or not run.model.hosts[1] then
    return
  end
  local gang = {}
  for _, other in ipairs(queries.world(run.model, group)) do
    gang[other.name] =
      tables.pick(other.spec, "cpus gpus memory per_process", { count = other.count, spares = 0 })
  end
  gang[group.name] =
    tables.pick(spec, "cpus gpus memory per_process", { count = count, spares = 0 })
  if not fit.holds(gang, run.model.hosts) then
    local place = errors.place(errors.users_frames(debug.traceback()))
    local lack = fit.shortage(("the gang '%s'"):format(group.name), gang, run.model.hosts)
    errors.raise("limit", "%s%s", place and place .. ": " or "", lack)
  end
end

---Replaces all that are given, or raises and replaces none.
---@param caller coord.Caller
---@param owner table a group, or a coord.PolicyOwner
---@param given any the new policies, by kind
function policies.replace(caller, owner, given)
  local run, checked = caller.run, {}
  local stacks = (run.definitions[owner] or owner).policies
  errors.expect(given, "table", "the second argument of run:policy")
  for kind, code in pairs(given) do
    if not stacks[kind] then
      local hint = errors.hint(kind, errors.names(stacks))
      errors.raise("invalid", "there is no '%s' policy; %s", kind, hint)
    end
    checked[kind] = fields[kind](code, { kind })
  end
  if checked.gang then
    local spec = run.definitions[owner].spec
    policies.check_gang(
      run,
      { name = owner.name, spec = tables.copy(checked, { torch = spec.torch }) },
      spec,
      owner.count
    )
  end
  local put_in_force = checked.topology and topologies.prepare(run, owner, checked.topology)
  if put_in_force and (owner.retired or run.definitions[owner].policies ~= stacks) then
    errors.raise("not_found", "the group '%s' has ended while its topology was asked", owner.name)
  elseif put_in_force then
    put_in_force()
  end
  for kind, code in pairs(checked) do
    local remove = policy.push(stacks[kind], code)
    local function withdraw()
      if remove() then
        policy.changed(run, owner)
        return kind == "topology" and topologies.review(run, owner)
      end
    end
    budgets.loaded[code] = type(code) == "function" and caller.load or nil
    if kind == "topology" then -- like a size, it outlasts a load that has succeeded
      table.insert(caller.undo or {}, withdraw)
    elseif caller.keep then
      caller.keep("policy", withdraw)
    end
    run:record("policy", { group = owner.name, kind = kind })
  end
  policy.changed(run, owner)
end

return policies
