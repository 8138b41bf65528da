-- `work=decision`: what Abacus takes to plan a group from four queues.
-- `work=queries`: one node whose workers do nothing, kept busy by a client.
-- `work=memory`: the same through the balancer, with its rows and metrics; the growth of all the
-- service's processes between the first tenth of the queries and the last.
local coord = require "coord"
local models = require "serving.models"
local nn = require "coord.nn"
local predictor = require "serving.predictor"
local serving = require "serving"

local args = coord.args { work = "decision", policy = "abacus", rounds = 1, models = 4, toy = "" }

local ALL, CLIENTS = { "resnet50", "bert", "resnet152", "inception_v3" }, 32
local MODELS = table.move(ALL, 1, args.models, 1, {})

local function report(value)
  print(('measured {"value": %.6g}'):format(value))
end

-- The most urgent query can spare some time, and not enough for all the others: every decision
-- ends in a search.
local function situation(fitted, random)
  local queues, all = {}, {}
  for i, name in ipairs(MODELS) do
    local model = models.get(name)
    all[i] = {
      model = name,
      first = 0,
      last = model.segments,
      batch = model.batches[1 + math.floor(random() * #model.batches)],
      length = model.lengths[1 + math.floor(random() * #model.lengths)],
      deadline = 1 + random(),
    }
    queues[i] = { all[i] }
  end
  local urgent = all[1 + math.floor(random() * #all)]
  local longest = fitted:time { urgent }
  urgent.deadline = longest + random() * math.max(fitted:time(all) - longest, 0)
  return queues
end

local function decide(w)
  local fitted, random, situations = predictor.new(w.config), nn.random(1), {}
  for i = 1, 100 do
    situations[i] = situation(fitted, random)
  end
  local policy, began = serving.policies[args.policy], coord.now()
  for i = 1, args.rounds do
    assert(policy(situations[i % 100 + 1], fitted, 0))
  end
  report((coord.now() - began) / args.rounds)
end

local function do_nothing()
  coord.handle("run", function() end)
  coord.handle("forget", function() end)
  coord.serve()
end

local function ask(w)
  local clients, began, left = {}, coord.now(), w.config.queries
  for i = 1, CLIENTS do
    local request = { model = MODELS[i % #MODELS + 1], input = coord.tensor("u8", { 4, 8 }) }
    clients[i] = coord.spawn(function()
      while left > 0 do
        left = left - 1
        assert(coord.call(w.config.to, "query", request).outcome == "on_time")
      end
    end)
  end
  for _, client in ipairs(clients) do
    client:wait()
  end
  return (coord.now() - began) / w.config.queries
end

local function memory_of(run)
  local bytes = 0
  for _, worker in ipairs(run:workers { "node", "balancer", "worker" }) do
    local file <close> = assert(io.open(("/proc/%d/smaps_rollup"):format(worker.pid)))
    bytes = bytes + 1024 * file:read("a"):match("\nRss: +(%d+)")
  end
  return bytes
end

return coord.experiment {
  main = function(run)
    local fitted = predictor.fit(dofile(args.toy)(MODELS), { steps = 2000 })
    if args.work == "decision" then
      return run:start("policy", { run = decide, config = fitted.state })
    end
    serving.start(run, {
      predictor = fitted,
      policy = args.policy,
      targets = 60,
      silence = 60,
      rows = "served.csv",
      workers = function()
        return { run = do_nothing }
      end,
    })
    local function send(name, to, queries)
      run:start(name, { run = ask, config = { to = to, queries = queries } })
      return run:wait(name)[1].result
    end
    if args.work == "queries" then
      return report(send("client", "node/0", args.rounds))
    end
    send("first", "balancer/0", args.rounds // 10)
    local before = memory_of(run)
    send("rest", "balancer/0", args.rounds - args.rounds // 10)
    report(memory_of(run) / before)
  end,
}
