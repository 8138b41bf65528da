-- Collectives, and sends round a ring. After any failure a member opens the team again. What a call
-- gives says which call it is, in its rank's own bits: so a result names those it was made of.
local coord = require "coord"
local journal = require "journal"

local workload = {}

local CALLS, MOST_CALLS, BITS = 12, 15, 10
local SIZES = { 1, 5, 5, 1500, 20000 }

function workload.plan(plan)
  plan.patient, plan.steps = math.random(2) == 1, {}
  local passed, in_a_row = journal.one_of(SIZES), 0
  for number = 1, CALLS do
    local op = journal.one_of { "allreduce", "allreduce", "broadcast", "allgather", "pass" }
    op = op == "pass" and CALLS + in_a_row + 1 == MOST_CALLS and "allreduce" or op
    in_a_row = op == "pass" and in_a_row + 1 or 0
    plan.steps[number] = {
      op = op,
      elements = op == "pass" and passed or journal.one_of(SIZES),
      root = math.random(0, plan.count - 1),
    }
  end
  plan.steps[CALLS + 1] = { op = "allreduce", elements = 1 }
end

local function whole(x)
  assert(x:sum() == x[1] * #x and x[1] == x[#x], "the elements differ")
  return x[1]
end

local STEPS = {}

function STEPS.allreduce(team, x, _, options)
  team:allreduce(x, "sum", options)
  return whole(x)
end

function STEPS.broadcast(team, x, root, options)
  team:broadcast(x, root, options)
  return whole(x)
end

function STEPS.allgather(team, x, _, options)
  local sum = 0
  for i, part in ipairs(team:allgather(x, options)) do
    assert(whole(part) >> BITS * (i - 1) << BITS * (i - 1) == part[1], "the parts are not by rank")
    sum = sum + part[1]
  end
  return sum
end

function STEPS.pass(team, x)
  local taken = coord.tensor("i64", { #x })
  local sending = team:send((team.rank + 1) % team.size, x, { async = true })
  team:recv((team.rank - 1) % team.size, taken)
  sending:wait()
  return whole(taken)
end

function workload.run(w, plan)
  local team, number = coord.team("w"), 1
  local function open_again()
    team = coord.team("w")
  end
  for count = 1, MOST_CALLS do
    local step, mark = plan.steps[number], (w.attempt * 16 + count) << BITS * w.rank
    local timeout = not plan.patient and step.op ~= "pass" and math.random(5) == 1
    local options = { timeout = timeout and math.random() * 0.005 or nil }
    local ok = journal.call(step.op, { mark, number }, options, function()
      return STEPS[step.op](
        team,
        coord.tensor("i64", { step.elements }):fill(mark),
        step.root,
        options
      )
    end)
    number = ok and number + 1 or 1
    if not ok and not journal.call("open", {}, {}, open_again) then
      return
    end
    journal.pause()
    if count >= CALLS and not (ok and step.op == "pass") then
      return -- only a collective or an error tells a sender what became of its send
    end
  end
end

-- Opening such a team again leaves it as it is, so its members lose step in what they send.
local function is_beyond_repair(history, plan, call)
  for rank = 0, plan.count - 1 do
    if history:gone_for_good("w/" .. rank, call) then
      return true
    end
  end
  return false
end

local function check_result(history, plan, call, by_mark)
  local result, number = call.results[1], call.args[2]
  local only = call.op == "broadcast" and plan.steps[number].root
    or call.op == "pass" and (call.life.rank - 1) % plan.count
  for rank = 0, plan.count - 1 do
    local mark = result & ((1 << BITS) - 1) << BITS * rank
    local part = by_mark[mark]
    if only and rank ~= only then
      history:expect(mark == 0, call.to, "rank %d has no part in this", rank)
    else
      local any = call.op == "pass" and is_beyond_repair(history, plan, call)
      local fits = part
        and part.from < call.to
        and part.op == call.op
        and (any or part.args[2] == number)
      history:expect(fits, call.to, "this is not what rank %d gave to this call", rank)
      history:expect(part.life.epoch == call.life.epoch, call.to, "rank %d has restarted", rank)
      local agrees = call.op == "pass" or not part.results or part.results[1] == result
      history:expect(agrees, call.to, "rank %d has another result", rank)
    end
  end
end

-- A member is lost to the team only by ending, or by a failure of its own.
local function may_be_lost(history, call)
  for _, life in ipairs(history.lives) do
    for _, other in pairs(life.name == call.details.worker and life.calls or {}) do
      if other.code and other.from < call.to and other ~= call then
        return true
      end
    end
    if life.name == call.details.worker and history.ending(life) < call.to then
      return true
    end
  end
  return call.life.state == "lost"
end

function workload.check(history, plan)
  local by_mark = {}
  for _, call in ipairs(history.calls) do
    by_mark[call.args[1] or "open"] = call
  end
  for _, call in ipairs(history.calls) do
    if call.op == "open" then
      local lost = call.code == "peer_lost" and history:gone_for_good(call.details.worker, call)
      history:expect(lost or not call.code, call.to or call.from, "it could have been opened")
    elseif call.results then
      check_result(history, plan, call, by_mark)
    elseif call.code == "peer_lost" then
      history:expect(may_be_lost(history, call), call.to, "%s is not lost", call.details.worker)
    elseif call.code == "closed" then
      history:expect(is_beyond_repair(history, plan, call), call.to, "opening it again was no use")
    elseif call.code then
      local withdrawn = call.code == "timeout" or call.code == "stopped"
      history:expect(withdrawn, call.to, "a team whose members agree does not raise %s", call.code)
    end
  end
end

return workload
