-- Gossip in each mode. No mix may hang, whoever dies; every result is a mean of what the workers
-- began with; and where nobody dies, lock step gives just what a loop over the rounds does.
local coord = require "coord"
local journal = require "journal"

local workload = {}

local ROUNDS = 10

function workload.plan(plan)
  plan.mode = journal.one_of { "gala", "sync", "push_sum" }
  plan.staleness = plan.mode == "sync" and 0 or math.random(0, 2)
  plan.topology = journal.one_of { "ring", "biring", "complete", "exponential" }
  plan.elements = journal.one_of { 2, 2, 1500 }
  plan.uneven = plan.mode ~= "sync" or math.random(3) == 1
end

function workload.run(w, plan)
  local gossip = coord.gossip("gossip", { mode = plan.mode, staleness = plan.staleness })
  local x = coord.tensor("f64", { plan.elements }):fill(w.rank + 1)
  local round, rounds = 0, plan.uneven and math.random(ROUNDS // 2, ROUNDS) or ROUNDS
  while round < rounds do
    local options = math.random(4) == 1 and journal.briefly() or {}
    local ok = journal.call("mix", { round, (select(2, w:peers(round))) }, options, function()
      return gossip:mix(x, options)
    end, function(merged)
      assert(x[1] == x[#x], "the elements were mixed differently")
      return merged, x[1]
    end)
    round = round + (ok and 1 or 0)
    journal.pause()
  end
  if math.random(2) == 1 then
    journal.method(gossip, "leave", {}, {})
  end
end

local function check_lock_step(history, plan)
  local rounds = { [0] = {} } -- what each rank has before each round
  for rank = 0, plan.count - 1 do
    rounds[0][rank] = rank + 1
  end
  for round = 0, ROUNDS - 1 do
    rounds[round + 1] = {}
    for _, call in ipairs(history.calls) do
      if call.op == "mix" and call.results and call.args[1] == round then
        local sum = rounds[round][call.life.rank]
        for _, peer in ipairs(call.args[2]) do
          sum = sum + rounds[round][peer]
        end
        local mean = sum / (1 + #call.args[2])
        history:expect(math.abs(call.results[2] - mean) < 1e-9, call.to, "the mean is %.17g", mean)
        rounds[round + 1][call.life.rank] = mean
      end
    end
  end
end

function workload.check(history, plan)
  local undisturbed, held = true, {}
  for _, life in ipairs(history.lives) do
    undisturbed = undisturbed and life.state == "completed" and not life.faults.stop
  end
  for _, call in ipairs(history.calls) do
    local life = call.life
    if call.op == "mix" and call.results then
      local merged, value = table.unpack(call.results)
      local within = value > 1 - 1e-9 and value < plan.count + 1e-9
      history:expect(within, call.to, "this is no mean of the first values")
      local kept = math.abs(value - (held[life] or life.rank + 1)) < 1e-9
      history:expect(merged or kept, call.to, "it did not merge, and yet it changed")
      held[life] = value
    elseif call.code then
      local withdrawn = call.code == "timeout" or call.code == "cancelled" or call.code == "stopped"
      history:expect(withdrawn, call.to, "gossip does not raise %s", call.code)
    end
  end
  if undisturbed and not plan.uneven then
    check_lock_step(history, plan)
  end
end

return workload
