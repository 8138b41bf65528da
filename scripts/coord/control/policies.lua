-- `run:policy`: replacing the policies of a group, or the queue policy of the pool.
local budgets = require "coord.runtime.budget"
local errors = require "coord.runtime.errors"
local fields = require "coord.script.fields"

local policies = {}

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
  for kind, code in pairs(checked) do
    local stack = stacks[kind]
    local function withdraw()
      for depth = #stack, 2, -1 do
        if stack[depth] == code then
          table.remove(stack, depth)
          return run:dispatch { type = "policy_changed" }
        end
      end
    end
    table.insert(stack, code)
    budgets.loaded[code] = caller.load
    if caller.keep then
      caller.keep("policy", withdraw)
    end
    run:record("policy", { group = owner.name, kind = kind })
  end
  run:dispatch { type = "policy_changed" }
end

return policies
