-- Asking the user's policies, within their budgets.
local blame = require "coord.diagnose.blame"
local budgets = require "coord.runtime.budget"
local console = require "coord.rundir.console"
local errors = require "coord.runtime.errors"
local process = require "coord.runtime.process"
local restart = require "coord.restart"

local policy = {}

---A built-in policy never waits or fails, so it is called with no budget.
---@param code function
---@return boolean
function policy.is_built_in(code)
  return debug.getinfo(code, "S").source:find("^=%[coord%.") ~= nil
end

---Fails the run, or in a pool only the group, for a fault in one of the group's functions.
---@param run coord.Run
---@param group coord.Group
---@param fault coord.Fault
function policy.fail_group(run, group, fault)
  local host = process.self.host
  run:dispatch { type = "group_failed", group = group.name, fault = fault, host = host }
end

---Asks the policy in force. One that fails gives way to the one that it replaced; if there is none
---the group fails, and nothing is returned.
---@param run coord.Run
---@param owner coord.Group | coord.Pool
---@param kind "restart" | "placement" | "queue"
---@param check fun(...): ... returns what is used of its answer, or raises
---@param arguments fun(): ... makes them afresh for each policy that is asked
---@return any ...
function policy.ask(run, owner, kind, check, arguments)
  local stack = (run.definitions[owner] or owner).policies[kind]
  while true do
    local depth, code = #stack, stack[#stack]
    if policy.is_built_in(code) then
      return check(code(arguments()))
    end
    local outcome = table.pack(budgets.call(code, check, arguments()))
    if outcome[1] then
      return table.unpack(outcome, 2, outcome.n)
    end
    local fault = outcome[2]
    local message = ("the %s policy of '%s' failed: %s"):format(kind, owner.name, fault.message)
    if depth == 1 then ---@cast owner coord.Group
      return policy.fail_group(run, owner, { message = message, traceback = fault.traceback })
    elseif code == stack[depth] then
      table.remove(stack, depth)
      console.say("%s; going back to the one before it", message)
      run:record("policy_failed", { group = owner.name, kind = kind, message = fault.message })
    end
  end
end

---@param action any
---@param options any
---@return string action
---@return number delay
local function check_restart(action, options)
  if type(action) ~= "string" or not restart[action] then
    local hint = errors.hint(action, errors.names(restart))
    errors.raise("invalid", "it returned %s; %s", errors.show(action), hint)
  end
  for name in pairs(type(options) == "table" and options or {}) do
    if name ~= "delay" then
      local hint = errors.hint(name, { "delay" })
      errors.raise("invalid", "it returned the option '%s'; %s", name, hint)
    end
  end
  local delay = options == nil and 0 or type(options) == "table" and (options.delay or 0)
  if type(delay) ~= "number" or not (delay >= 0 and delay < math.huge) then
    errors.raise("invalid", "its second result is { delay = seconds }, or nothing")
  end
  return action, delay --[[@as number]]
end

---Asks a group's restart policy what follows from a failure.
---@param run coord.Run
---@param asked coord.Restart
---@return coord.Event decided
function policy.ask_restart(run, asked)
  local member, ending = assert(asked.cause), assert(asked.ending)
  local event = { type = "decided", restart = asked.id, message = blame.message(ending) }
  if member.restart == asked then
    event.action, event.delay = policy.ask(run, member.group, "restart", check_restart, function()
      return {
        worker = member.name,
        group = member.group.name,
        rank = member.rank,
        attempt = member.attempt,
        exit_code = ending.exit_code,
        signal = ending.signal,
        reason = ending.reason,
        message = event.message,
        restarts = member.group.restarts,
      }
    end)
  end
  return event
end

return policy
