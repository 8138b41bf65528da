-- Queries flow while the seed kills, stalls and cuts off the service's processes and swaps its
-- policies. Each must end once, with its own output; and afterwards the service must be whole.
local coord = require "coord"
local rig = require "rig"
local serving = require "serving"
local sim = require "coord.sim"

local NODES, QUERIES, SECONDS = 2, 300, 1
local POLICIES = { "fcfs", "sjf", "edf", "abacus", "clock", rig.STEPWISE, rig.STEPWISE }
local OUTCOMES = { on_time = true, late = true, dropped = true, failed = true }

local function one_of(list)
  return list[math.random(#list)]
end

-- Says whether the balancer is among the victims.
local function make_trouble(run)
  local front_hit = false
  for _ = 1, math.random(0, 4) do
    local kind = one_of { "kill", "kill", "stall", "partition", "crash" }
    local fault = { kind = kind, at = coord.now() + SECONDS * math.random() }
    if kind == "kill" or kind == "stall" then
      fault.worker =
        one_of(run:workers(one_of { "node", "node", "worker", "worker", "balancer" })).name
      front_hit = front_hit or fault.worker == "balancer/0" and kind == "kill"
    else
      fault.host = "host1"
    end
    fault.seconds = (kind == "stall" or kind == "partition") and 0.6 * math.random() or nil
    sim.fault(fault)
  end
  return front_hit
end

local function send_all()
  local calls = {}
  for number = 1, QUERIES do
    coord.sleep(2 * math.random() * SECONDS / QUERIES)
    calls[number] = rig.ask("balancer/0", one_of(rig.NAMES), number, one_of { 0.01, 0.05, 0.5 })
    if math.random(40) == 1 then
      serving.set_policy(one_of(POLICIES))
      serving.set_routing(one_of { "random", "weighted", "least_loaded" })
    end
  end
  return calls
end

local function check_answers(calls, front_hit)
  local counts = { on_time = 0, late = 0, dropped = 0, failed = 0 }
  coord.wait(calls, { count = #calls, timeout = 5 })
  for number, call in ipairs(calls) do
    local answered, answer = pcall(call.wait, call)
    assert(answered or front_hit and answer.code == "peer_lost", answer)
    if answered then
      local completed = answer.outcome == "on_time" or answer.outcome == "late"
      assert(OUTCOMES[answer.outcome] and answer.reason ~= "model_error", answer.message)
      assert(completed == (answer.output ~= nil) and (not completed or answer.output[1] == number))
      counts[answer.outcome] = counts[answer.outcome] + 1
    end
  end
  return counts
end

local function check_rows(service, counts)
  local all, rows = service:report().all, -1
  for outcome, count in pairs(counts) do
    assert(all[outcome] == count, "the balancer and the client disagree on " .. outcome)
  end
  for _ in io.lines(coord.self().run_dir .. "/served.csv") do
    rows = rows + 1
  end
  assert(rows == QUERIES and all.queries == QUERIES, rows)
end

local function check_recovery()
  serving.set_policy "fcfs"
  coord.sleep(5)
  for _, node in ipairs(coord.call("balancer", "nodes")) do
    assert(node.up and node.load == 0, node.name .. " is not idle and in use")
    for _, model in ipairs(rig.NAMES) do
      assert(rig.ask(node.name, model, 0):wait().outcome == "on_time")
    end
  end
  for _, reply in ipairs(coord.call_all("worker", "tell")) do
    assert(not reply.value.keeps, reply.worker .. " has kept an activation")
  end
end

return coord.experiment {
  lost_after = 1,
  main = function(run)
    local service = rig.start(run, {
      nodes = NODES,
      policy = one_of(POLICIES),
      capacity = one_of { 3, 256 },
      patience = 0.2,
      silence = 0.1,
      rows = "served.csv",
    })
    local front_hit = make_trouble(run)
    local counts = check_answers(send_all(), front_hit)
    if not front_hit then
      check_rows(service, counts)
    end
    check_recovery()
    return counts
  end,
}
