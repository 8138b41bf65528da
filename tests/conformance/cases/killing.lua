local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

local store = coord.store

-- An item that shows if it is torn. Some travel in their message and some as blocks.
local function item(number)
  return { number = number, tensor = check.filled(number % 4096, number % 3 == 0 and 40000 or 50) }
end

local function number_of(received)
  local expected = item(received.number).tensor
  equal({ #received.tensor, received.tensor:sum() }, { #expected, expected:sum() })
  return received.number
end

local function queue()
  return coord.queue(own "q", { capacity = 4 })
end

local function produce()
  local items, latest = queue(), coord.buffer(own "latest", { slots = 1 })
  while not store:get(own "enough") do
    local number = store:add(own "numbers", 1)
    latest:put(0, item(number))
    items:put(item(number))
    store:put(own("put/" .. number), true)
  end
end

local function consume()
  local latest = coord.buffer(own "latest")
  coord
    .stage(queue(), function(received)
      number_of((latest:get(0)))
      store:put(own("got/" .. number_of(received)), true)
      coord.counters(own "progress", { size = 1 }):add(0, 1)
    end)
    :wait()
end

-- Kills a worker, which may not have a process yet, and returns when it is being replaced.
local function replace(run, victim)
  local attempt = run:workers(victim)[1].attempt
  repeat
    run:signal(victim, "KILL")
    coord.sleep(1e-3)
  until run:workers(victim)[1].attempt > attempt
end

local function restarting(body)
  return { count = 2, alone = true, restart = "worker", max_restarts = 1000, run = body }
end

cases["producers and consumers that are killed 200 times lose and tear nothing"] = {
  groups = { producer = restarting(produce), consumer = restarting(consume) },
  main = function(run)
    local random, progress = check.random(7), coord.counters(own "progress", { size = 1 })
    for _ = 1, 200 do
      progress:wait_min(progress:get(0) + random(3))
      replace(
        run,
        own(("%s/%d"):format(random(2) == 1 and "producer" or "consumer", random(2) - 1))
      )
    end
    store:put(own "enough", true)
    run:wait(own "producer")
    queue():close()
    run:wait(own "consumer")
    local got, count = store:list(own "got"), 0
    for key in pairs(store:list(own "put")) do
      equal({ key, got[(key:gsub("put/", "got/"))] }, { key, true })
      count = count + 1
    end
    assert(count > 0 and progress:get(0) >= 200)
    raises("closed", queue().get, queue())
  end,
}

cases["a barrier keeps its members in step while they are killed and replaced"] = {
  count = 3,
  alone = true,
  restart = "worker",
  max_restarts = 1000,
  run = function(w)
    local barrier, passed = coord.barrier(own "b"), coord.counters(own "passed", { size = 3 })
    local last = barrier:wait()
    while not store:get(own "enough") do
      passed:set(w.rank, last)
      for _ = 1, 10 do
        last = last + 1
        equal(barrier:wait(), last)
      end
    end
    barrier:leave()
  end,
  main = function(run)
    local random, passed = check.random(3), coord.counters(own "passed", { size = 3 })
    for _ = 1, 30 do
      passed:wait_min(passed:min() + 10 + random(20))
      replace(run, own("w/" .. random(3) - 1))
    end
    store:put(own "enough", true)
  end,
}

for _, options in ipairs {
  { mode = "gala", staleness = 0 },
  { mode = "gala", staleness = 2 },
  { mode = "sync", staleness = 0 },
  { mode = "push_sum", staleness = 1 },
} do
  local name = "%s with staleness %d goes on while its members are killed and replaced"
  cases[name:format(options.mode, options.staleness)] = {
    count = 5,
    alone = true,
    restart = "worker",
    max_restarts = 1000,
    topology = "two_way_exponential",
    run = function(w)
      local gossip, x = coord.gossip(own "g", options), check.filled(w.rank)
      local mixes = coord.counters(own "mixes", { size = w.size })
      while not store:get(own "enough") do
        mixes:add(w.rank, gossip:mix(x) and 1 or 0)
        assert(x[1] >= 0 and x[1] <= w.size - 1 + 1e-5)
      end
    end,
    main = function(run)
      local random, mixes = check.random(5), coord.counters(own "mixes", { size = 5 })
      for kills = 0, 12 do
        if kills % 3 == 0 then -- the others come while replacements are still joining
          for rank = 0, 4 do
            mixes:set(rank, 0)
          end
          mixes:wait_min(20)
        end
        if kills < 12 then
          replace(run, own("w/" .. random(5) - 1))
        end
      end
      store:put(own "enough", true)
    end,
  }
end

return cases
