-- Asking a group's policies.
local budgets = require "coord.runtime.budget"
local console = require "coord.rundir.console"
local failure = require "coord.supervisor.failure"

local policy = {}

---Asks a group's policy. One that fails gives way to the one it replaced; if there is none the
---group fails, and nothing is returned.
---@param run coord.State
---@param group coord.Group
---@param kind "restart" | "placement" | "queue"
---@param check fun(...): ...
---@param arguments fun(): ... makes them afresh for each policy that is asked
---@return any ...
function policy.ask(run, group, kind, check, arguments)
  local stack = group.policies[kind]
  while true do
    local depth, code = #stack, stack[#stack]
    if debug.getinfo(code, "S").source:find("^=%[coord%.") then
      return check(code(arguments()))
    end
    local outcome = table.pack(budgets.call(code, check, arguments()))
    if outcome[1] then
      return table.unpack(outcome, 2, outcome.n)
    end
    local fault = outcome[2]
    local message = ("the %s policy of '%s' failed: %s"):format(kind, group.name, fault.message)
    if depth == 1 then
      return failure.of_group(run, group, { message = message, traceback = fault.traceback })
    elseif code == stack[depth] then
      table.remove(stack, depth)
      console.say("%s; going back to the one before it", message)
      run:record("policy_failed", { group = group.name, kind = kind, message = fault.message })
    end
  end
end

return policy
