-- Asking the user's policies, within their budgets.
local blame = require "coord.diagnose.blame"
local budgets = require "coord.runtime.budget"
local console = require "coord.rundir.console"
local errors = require "coord.runtime.errors"
local process = require "coord.runtime.process"
local restart = require "coord.restart"
local tables = require "coord.runtime.tables"

local policy = {}

---For each stack of policies, a mark for each that `run:policy` has put on it, by depth. A policy
---can be on a stack twice, so it does not identify its own place.
---@type table<any[], table<integer, table>>
local marks = setmetatable({}, { __mode = "k" })

---@param stack any[]
---@param depth integer
local function remove(stack, depth)
  table.move(marks[stack] or {}, depth + 1, #stack + 1, depth)
  table.remove(stack, depth)
end

---Puts a policy in force, above those that it replaces.
---@param stack any[]
---@param code any
---@return fun(): boolean withdraw returns false if the policy has gone already
function policy.push(stack, code)
  local mark = {}
  table.insert(stack, code)
  marks[stack] = marks[stack] or {}
  marks[stack][#stack] = mark
  return function()
    local depth = tables.find(marks[stack], mark)
    if depth then
      remove(stack, depth)
    end
    return depth ~= nil
  end
end

---Whose policies they are: a group's, the pool's, or the run's own.
---@class coord.PolicyOwner
---@field name string
---@field policies table<string, any[]> by kind; the one in force is last
---@field declared? integer how many of each kind it began with, if not one
---@field refusal? string why its policy's last answer was refused

---Raises, in the check of an answer, that it names something which cannot be used. Unlike any other
---mistake in a declared policy, that fails nothing.
---@param format string
function policy.refuse(format, ...)
  error(errors.new("invalid", format:format(...), { refused = true }), 0)
end

---@param run coord.Run
---@param group coord.Group
---@param kind string
---@return any
function policy.in_force(run, group, kind)
  local stack = run.definitions[group].policies[kind]
  return stack[#stack]
end

---@param run coord.Run
---@param blocks coord.Member[][]
---@return coord.Group? group the first whose gang function places these processes
function policy.gang_function_of(run, blocks)
  for _, block in ipairs(blocks) do
    local first = block[1]
    if not first.spare and type(policy.in_force(run, first.group, "gang")) == "function" then
      return first.group
    end
  end
end

---Tells the supervisor that an owner's policies have changed.
---@param run coord.Run
---@param owner coord.Group | coord.PolicyOwner
function policy.changed(run, owner)
  if run.model.groups[owner.name] ~= owner then
    return run:dispatch { type = "policy_changed" }
  end
  local group = owner --[[@as coord.Group]]
  local event = { type = "set_rules", group = group.name }
  event.gang = policy.in_force(run, group, "gang") ~= false
  event.priority = policy.in_force(run, group, "priority")
  event.elastic = tables.find(run.definitions[group].policies.restart, restart.elastic) ~= nil
  run:dispatch(event)
end

---Fails the run, or in a pool only the group, for a fault in one of the group's functions.
---@param run coord.Run
---@param group coord.Group
---@param fault coord.Fault
function policy.fail_group(run, group, fault)
  local host = process.self.host
  run:dispatch { type = "group_failed", group = group.name, fault = fault, host = host }
end

---Asks the policy in force, with the run as its last argument. One that fails gives way to the one
---that it replaced. If there is none the group fails, unless only its answer was refused, and
---nothing is returned.
---@param run coord.Run
---@param owner coord.Group | coord.PolicyOwner
---@param kind "restart" | "placement" | "gang" | "preempt" | "queue"
---@param check fun(...): ... returns what is used of its answer, or raises
---@param arguments fun(): ... makes them afresh for each policy that is asked
---@return any ...
function policy.ask(run, owner, kind, check, arguments)
  local holder = run.definitions[owner] or owner --[[@as coord.PolicyOwner]]
  local stack = holder.policies[kind]
  while type(stack[#stack]) == "function" do
    local depth, code, given = #stack, stack[#stack], table.pack(arguments())
    given[given.n + 1] = run.handle
    local outcome = table.pack(budgets.call(code, check, table.unpack(given, 1, given.n + 1)))
    if outcome[1] then
      holder.refusal = not outcome[2] and holder.refusal or nil
      return table.unpack(outcome, 2, outcome.n)
    end
    local fault, whose = outcome[2], holder == run.own and "" or (" of '%s'"):format(owner.name)
    local message = ("the %s policy%s failed: %s"):format(kind, whose, fault.message)
    if fault.refused and depth <= (holder.declared or 1) then
      if not holder.refusal then
        console.say(
          "the %s policy%s gave an answer that is refused: %s",
          kind,
          whose,
          fault.message
        )
        run:record("policy_failed", { group = owner.name, kind = kind, message = fault.message })
      end
      holder.refusal = fault.message
      return
    elseif depth == 1 then ---@cast owner coord.Group
      return policy.fail_group(run, owner, { message = message, traceback = fault.traceback })
    elseif code == stack[depth] then
      remove(stack, depth)
      console.say("%s; going back to the one before it", message)
      run:record("policy_failed", { group = owner.name, kind = kind, message = fault.message })
      policy.changed(run, owner)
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
  local culprit = run.model.members[ending.worker] or member
  local event = { type = "decided", restart = asked.id, message = blame.message(ending) }
  if member.restart == asked then
    event.action, event.delay = policy.ask(run, member.group, "restart", check_restart, function()
      return {
        worker = culprit.name,
        group = culprit.group.name,
        rank = culprit.rank,
        attempt = culprit.attempt,
        host = ending.host,
        exit_code = ending.exit_code,
        signal = ending.signal,
        reason = ending.reason,
        message = event.message,
        stack = ending.stack,
        restarts = member.group.restarts,
      }
    end)
  end
  return event
end

return policy
