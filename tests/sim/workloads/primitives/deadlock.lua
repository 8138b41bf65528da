-- Each worker waits for one other, at a barrier of the two, and then goes to those waiting for it.
-- A cycle with no timeout in it must be broken with `deadlock`, and nothing else may raise that.
local coord = require "coord"
local journal = require "journal"

local workload = {}

function workload.plan(plan)
  plan.lost_after, plan.span, plan.partners, plan.timeouts = 1, 0.6, {}, {}
  for rank = 0, plan.count - 1 do
    plan.partners[rank] = math.random(6) > 1 and (rank + math.random(plan.count - 1)) % plan.count
    plan.timeouts[rank] = math.random(6) == 1 and math.random() * 5 or nil
  end
end

local function meet(plan, rank, timeout)
  local members = { "w/" .. rank, "w/" .. plan.partners[rank] }
  local barrier = coord.barrier("pair " .. rank, { members = members })
  journal.call("wait", members, { timeout = timeout }, function(options)
    return barrier:wait(options)
  end)
end

function workload.run(w, plan)
  coord.sleep(math.random() ^ 4)
  if plan.partners[w.rank] then
    meet(plan, w.rank, plan.timeouts[w.rank])
  end
  for rank = 0, plan.count - 1 do
    if plan.partners[rank] == w.rank then
      meet(plan, rank, nil)
    end
  end
end

-- Whether the worker was waiting for one in the cycle, with no timeout, while `call` was. Those
-- who are told first may release the others.
local function held_up(history, name, cycle, call)
  local broken = call.to
  for _, wait in ipairs(history.calls) do
    broken = wait.code == "deadlock" and wait.to > call.from and math.min(broken, wait.to) or broken
  end
  for _, wait in ipairs(history.calls) do
    local overlaps = wait.from < call.to and (wait.to or wait.life.seen) > call.from
    local passed = wait.results and wait.to < broken
    if wait.life.name == name and overlaps and not wait.timeout and not passed then
      local other = wait.args[wait.args[1] == name and 2 or 1]
      if (table.concat(cycle, " ") .. " "):find(other .. " ", 1, true) then
        return true
      end
    end
  end
  return false
end

function workload.check(history)
  for _, call in ipairs(history.calls) do
    for _, name in ipairs(call.code == "deadlock" and call.details.cycle or {}) do
      local certain = held_up(history, name, call.details.cycle, call)
      history:expect(certain, call.to, "%s could still have gone on", name)
    end
    if call.code == "peer_lost" then
      local lost = call.details.worker
      history:expect(history:gone_for_good(lost, call), call.to, "%s will be back", lost)
    end
  end
end

return workload
