-- What a worker put before it set a flag is there for whoever sees the flag, also if the worker
-- waited for none of those calls, and if it has died since.
local coord = require "coord"
local journal = require "journal"
local values = require "values"

local workload = {}

local ROUNDS = 8

function workload.run(w, plan)
  local flags = coord.flags("flags", { rows = plan.count, cols = ROUNDS })
  local buffer = coord.buffer("buffer", { slots = plan.count * ROUNDS })
  local counters = coord.counters("counters", { size = plan.count * ROUNDS })
  local soon = { async = true }
  for round = 0, ROUNDS - 1 do
    local slot, label = w.rank * ROUNDS + round, values.label()
    journal.call("put", { slot, label }, {}, function()
      values.lend(label, function(value)
        buffer:put(slot, value, soon)
      end)
      counters:add(slot, 1, soon)
      flags:set(w.rank, round, soon)
    end)
    local other = (w.rank + math.random(plan.count - 1)) % plan.count
    local patient = { from = "w/" .. other }
    if journal.method(flags, "wait", { other, round }, patient) then
      journal.method(buffer, "get", { other * ROUNDS + round }, { timeout = 0 }, values.read)
      journal.method(counters, "get", { other * ROUNDS + round }, {}, function(count)
        return count > 0
      end)
    end
    journal.pause()
  end
end

-- Whether some put into the slot can explain the answer.
local function explained(history, get)
  for _, put in ipairs(history.calls) do
    if put.op == "put" and put.args[1] == get.args[1] and put.from < get.to then
      local lost = get.code == "peer_lost" and values.lost(history, put.args[2], get)
      if lost or get.results and get.results[1] == put.args[2] then
        return true
      end
    end
  end
  return false
end

function workload.check(history)
  for _, call in ipairs(history.calls) do
    if call.op == "get" and call.to and not (call.results and call.results[1] == true) then
      history:expect(explained(history, call), call.to, "the flag was set, and this is not there")
    end
  end
end

return workload
