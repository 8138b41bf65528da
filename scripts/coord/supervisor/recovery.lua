-- What follows a failure: the group's restart policy decides, within the group's budget.
local blame = require "coord.diagnose.blame"
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local failure = require "coord.supervisor.failure"
local lifecycle = require "coord.supervisor.lifecycle"
local ops = require "coord.runtime.ops"
local policy = require "coord.supervisor.policy"
local restart = require "coord.restart"
local survey = require "coord.diagnose.survey"
local torch = require "coord.supervisor.torch"

local recovery = {}

---Ends `main` and all it has started, and begins again once `reap` has returned.
---@type fun(run: coord.State, reap: fun())
recovery.restart_run = nil

---@param action any
---@param options any
---@return string action
---@return number delay
local function check_answer(action, options)
  if type(action) ~= "string" or not restart[action] then
    errors.raise(
      "invalid",
      "it returned %s; %s",
      errors.show(action),
      errors.hint(action, errors.names(restart))
    )
  end
  for name in pairs(type(options) == "table" and options or {}) do
    if name ~= "delay" then
      errors.raise(
        "invalid",
        "it returned the option '%s'; %s",
        name,
        errors.hint(name, { "delay" })
      )
    end
  end
  local delay = options == nil and 0 or type(options) == "table" and (options.delay or 0)
  if type(delay) ~= "number" or not (delay >= 0 and delay < math.huge) then
    errors.raise("invalid", "its second result is { delay = seconds }, or nothing")
  end
  return action, delay --[[@as number]]
end

---Takes one restart from the group's budget, if there is one.
---@param group coord.Group
---@return integer? used with this one
local function spend(group)
  local budget, spent, now = group.spec.max_restarts, group.spent, engine.now()
  while spent:peek() and now - spent:peek() > budget.per do
    spent:drop()
  end
  if spent:size() + 1 > budget.count then
    return nil
  end
  spent:push(now)
  group.restarts = group.restarts + 1
  return spent:size()
end

---Stops the workers, and waits until every one has been reaped. They stay unsettled, under `hold`.
---@param run coord.State
---@param members coord.Member[]
---@param hold table
local function reap(run, members, hold)
  for _, member in ipairs(members) do
    member.held = hold
    lifecycle.unsettle(run, member)
    lifecycle.stop_process(run, member, 0)
  end
  for _, member in ipairs(members) do
    run:await("exit", function()
      return not member.launch or member.held ~= hold
    end)
  end
end

---@param run coord.State
---@param members coord.Member[]
---@param hold table
---@param delay number
local function revive(run, members, hold, delay)
  for _, member in ipairs(members) do
    if member.held == hold then
      lifecycle.expect(run, member, true)
    end
  end
  if delay > 0 then
    ops.worker.sleep(delay)
  end
  for _, member in ipairs(members) do
    if member.held == hold then
      member.held = nil
      lifecycle.offer(run, member)
    end
  end
end

---@type table<string, fun(run: coord.State, member: coord.Member, delay: number)>
local RESTARTS = {}

---Workers that share a process restart together.
function RESTARTS.worker(run, member, delay)
  local home, members, hold = member.process, {}, { shared = true }
  if not (home and home.members[2]) then
    return revive(run, { member }, member.held, delay)
  end
  for _, each in ipairs(home.members) do
    local stays = each.process == home and not each.dismissed and each.rank < each.group.count
    members[#members + 1] = stays and each or nil
  end
  reap(run, members, hold)
  run:await("exit", function()
    return home.living == 0
  end)
  revive(run, members, hold, delay)
end

function RESTARTS.group(run, member, delay)
  local groups, hold = torch.groups(run, member.group), { shared = true }
  local members, attempt = {}, 0
  for _, group in ipairs(groups) do
    for rank = 1, group.count do
      local each = group.members[rank]
      members[#members + 1] = not each.dismissed and each or nil
      attempt = math.max(attempt, each.attempt)
    end
    group.reaping = hold
  end
  reap(run, members, hold)
  for _, group in ipairs(groups) do
    for _, each in ipairs(group.members) do -- those that were being stopped or removed already
      run:await("exit", function()
        return not (each.dismissed and each.launch)
      end)
    end
  end
  for _, group in ipairs(groups) do
    group.reaping = group.reaping ~= hold and group.reaping or nil
    run:order_engine("reset", group.name)
  end
  run:notify("placement")
  for _, each in ipairs(members) do
    each.attempt = each.held == hold and attempt or each.attempt -- they start again as one
  end
  revive(run, members, hold, delay)
end

function RESTARTS.run(run, _, delay)
  local members, hold = run:everyone(), { shared = true }
  recovery.restart_run(run, function()
    reap(run, members, hold)
    for _, member in ipairs(members) do
      lifecycle.stop(run, member, 0)
    end
    run:await("run", function()
      return run.outcome
    end, delay)
  end)
end

---Settles a worker, and those that failed with it.
---@param run coord.State
---@param member coord.Member
---@param excused? boolean
local function settle_all(run, member, excused)
  local hold = member.held
  for _, each in ipairs(hold and hold.members or { member }) do
    if each.held == hold then
      each.excused = excused
      lifecycle.settle(run, each)
    end
  end
end

---@param run coord.State
---@param member coord.Member
---@param note? string
local function give_up(run, member, note)
  if run.is_pool then
    settle_all(run, member, true)
    return failure.of_worker(run, member, note)
  end
  local ending = member.ending --[[@as coord.Ending]]
  -- Whom the missing were waiting for can be asked only before they are stopped.
  local waits = ending.fault and ending.fault.missing and survey.take(run).waits or nil
  run:conclude { status = "failed", first = ending, waits = waits, note = note }
  settle_all(run, member)
end

---@param run coord.State
---@param member coord.Member
function recovery.on_failure(run, member)
  local group, ending, hold = member.group, member.ending, member.held
  if not hold or hold.shared or not ending then
    return
  end
  local action, delay = policy.ask(run, group, "restart", check_answer, function()
    return {
      worker = member.name,
      group = group.name,
      rank = member.rank,
      attempt = member.attempt,
      exit_code = ending.exit_code,
      signal = ending.signal,
      reason = ending.reason,
      message = blame.message(ending),
      restarts = group.restarts,
    }
  end)
  if member.held ~= hold then
    return -- a stop, or a restart of its whole group, has overtaken this
  elseif not action or action == "never" or run.outcome or #run.hosts == 0 then
    return give_up(run, member)
  elseif action == "ignore" then
    console.say(
      "%s\n  the run goes on without %s",
      blame.account(ending),
      ending.with and "them" or "it"
    )
    return settle_all(run, member, true)
  end
  action = action == "worker" and group.spec.torch and "group" or action -- no rank joins late
  action = action == "run" and run.is_pool and "group" or action -- the rest is other clients'
  local used, allowed = spend(group), group.spec.max_restarts.count
  if not used then
    return give_up(
      run,
      member,
      ("group '%s' has used up its max_restarts of %g"):format(group.name, allowed)
    )
  end
  local shares = member.process and member.process.members[2]
  local what = action == "worker" and (shares and "its process" or "it")
    or action == "group" and "its group"
    or "the run"
  console.say(
    "%s\n  restarting %s%s (%s)",
    blame.account(ending),
    what,
    delay > 0 and (" in %g s"):format(delay) or "",
    allowed < math.huge and ("%d of %g"):format(used, allowed)
      or ("restart %d"):format(group.restarts)
  )
  run:record(
    "restart",
    { worker = member.name, action = action, delay = delay, message = blame.message(ending) }
  )
  RESTARTS[action](run, member, delay)
end

return recovery
