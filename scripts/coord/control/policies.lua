-- `run:policy`: replacing the policies of a group, or the queue policy of the pool.
local budgets = require "coord.runtime.budget"
local errors = require "coord.runtime.errors"
local fields = require "coord.script.fields"
local topologies = require "coord.policy.topologies"

local policies = {}

---Replaces all that are given, or raises and replaces none.
---@param caller coord.Caller
---@param owner coord.Group | coord.Pool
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
  local put_in_force = checked.topology and topologies.prepare(run, owner, checked.topology)
  if put_in_force and (owner.retired or run.definitions[owner].policies ~= stacks) then
    errors.raise("not_found", "the group '%s' has ended while its topology was asked", owner.name)
  elseif put_in_force then
    put_in_force()
  end
  for kind, code in pairs(checked) do
    local stack = stacks[kind]
    local function withdraw()
      for depth = #stack, 2, -1 do
        if stack[depth] == code then
          table.remove(stack, depth)
          run:dispatch { type = "policy_changed" }
          return kind == "topology" and topologies.review(run, owner)
        end
      end
    end
    table.insert(stack, code)
    budgets.loaded[code] = caller.load
    if kind == "topology" then -- like a size, it outlasts a load that has succeeded
      table.insert(caller.undo or {}, withdraw)
    elseif caller.keep then
      caller.keep("policy", withdraw)
    end
    run:record("policy", { group = owner.name, kind = kind })
  end
  run:dispatch { type = "policy_changed" }
end

return policies
