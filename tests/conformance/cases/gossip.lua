local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

local MODES = { "gala", "sync", "push_sum" }
local TOPOLOGIES = {
  "ring",
  "biring",
  "complete",
  "exponential",
  "two_way_exponential",
  "linear",
  "bipartite_exponential",
  "bipartite_linear",
}

-- Mixes a tensor that starts at the worker's rank, and returns where it ends.
local function mixed(options, rounds, size)
  local gossip = coord.gossip(own("g " .. options.mode .. (options.staleness or "")), options)
  local x = check.filled(coord.self().rank, size, "f64")
  for _ = 1, rounds do
    gossip:mix(x)
  end
  gossip:leave()
  equal(x[#x], x[1])
  return x[1]
end

-- What lock-step rounds make of each rank's number, by `w:peers` and the mode's definition.
local function modelled(w, mode, rounds)
  local barrier, peers = coord.barrier(own "model"), {}
  for round = 0, rounds - 1 do
    peers[round] = w:peers(round)
  end
  coord.store:put(own("peers/" .. w.rank), peers)
  barrier:wait()
  local all, x, weight = coord.store:list(own "peers"), {}, {}
  for rank = 0, w.size - 1 do
    x[rank], weight[rank] = rank, 1
  end
  for round = 0, rounds - 1 do
    local sum, total = {}, {}
    for rank = 0, w.size - 1 do
      local to = all[own("peers/" .. rank)][round]
      local share = mode == "push_sum" and weight[rank] / (#to + 1) or 1
      for _, other in ipairs { rank, table.unpack(to) } do
        sum[other], total[other] = (sum[other] or 0) + share * x[rank], (total[other] or 0) + share
      end
    end
    for rank = 0, w.size - 1 do
      x[rank], weight[rank] = sum[rank] / total[rank], total[rank]
    end
  end
  return x[w.rank]
end

local function follows_its_definition(w)
  for _, mode in ipairs { "sync", "push_sum" } do
    check.near(mixed({ mode = mode }, 7), modelled(w, mode, 7), 1e-12)
  end
  local x = mixed({ mode = "gala" }, 150)
  assert(x >= 0 and x <= w.size - 1)
  return x
end

local function agree(run)
  local workers = run:wait(own "w")
  for _, worker in ipairs(workers) do
    check.near(worker.result, workers[1].result, 1e-3)
  end
end

for _, name in ipairs(TOPOLOGIES) do
  for peers = 1, 2 do
    cases[("every mode follows %s with %d peers"):format(name, peers)] =
      { count = 6, topology = { name, peers = peers }, run = follows_its_definition, main = agree }
  end
end

-- Rank 0 hears from everyone, and in every other round nobody hears from rank 0.
local function lopsided(rank, size)
  return rank == 0 and { { 1 }, {} } or { { 0, (rank + 1) % size } }
end

cases["every mode follows a user's function"] =
  { count = 5, topology = lopsided, run = follows_its_definition, main = agree }

cases["a group without a topology is a ring"] = {
  count = 3,
  run = function(w)
    equal({ w:peers(0) }, { { (w.rank + 1) % 3 }, { (w.rank - 1) % 3 } })
    equal(mixed({ mode = "sync" }, 1), (w.rank + (w.rank - 1) % 3) / 2)
    raises("invalid: round", w.peers, w, -1)
  end,
}

for _, size in ipairs { 4, 300000 } do
  cases[("8 workers hold the exact mean of %d floats after 3 rounds, and end"):format(size)] = {
    count = 8,
    topology = "exponential",
    run = function(w)
      local gossip, x = coord.gossip(own "g", { mode = "sync" }), check.filled(w.rank, size)
      equal({ gossip:mix(x), gossip:mix(x), gossip:mix(x) }, { true, true, true })
      equal(x:sum(), 3.5 * size)
    end,
  }
end

cases["push_sum finds the mean on a lopsided graph, however stale"] = {
  count = 5,
  topology = lopsided,
  run = function()
    check.near(mixed({ mode = "push_sum" }, 200), 2, 1e-9)
    check.near(mixed({ mode = "push_sum", staleness = 2 }, 500), 2, 1e-6)
  end,
}

for _, staleness in ipairs { 0, 1, 3 } do
  for _, name in ipairs { "ring", "exponential" } do
    cases[("gala never deadlocks on %s with 2 peers, staleness %d"):format(name, staleness)] = {
      count = 4,
      topology = { name, peers = 2 },
      run = function(w)
        local gossip, random =
          coord.gossip(own "g", { staleness = staleness }), check.random(w.rank)
        local x, skipped = check.filled(w.rank), 0
        for _ = 1, 300 do
          if random(20) == 1 then
            coord.sleep(random(5) * 1e-4)
          end
          skipped = gossip:mix(x) and 0 or skipped + 1
          assert(x[1] >= 0 and x[1] <= 3)
          if skipped > staleness then -- only once those whom it hears from have finished
            assert(coord.store:get(own "finished"))
          end
        end
        coord.store:put(own "finished", true)
        return x[1]
      end,
      main = agree,
    }
  end
end

for _, mode in ipairs { "gala", "push_sum" } do
  cases[mode .. " runs ahead by its staleness, and then waits"] = {
    count = 2,
    run = function(w)
      local gossip = coord.gossip(own "g", { mode = mode, staleness = 2 })
      local x = check.filled(w.rank)
      coord.barrier(own "open"):wait()
      if w.rank == 1 then
        check.await "ahead"
        equal(gossip:mix(x) or gossip:mix(x) or gossip:mix(x), true)
        return assert(x[1] < 1)
      end
      equal({ gossip:mix(x), gossip:mix(x), x[1] }, { false, false, 0.0 })
      local late = raises("timeout: " .. own "g", gossip.mix, gossip, x, { timeout = check.BRIEF })
      equal(late.missing, check.ranks(1))
      check.tell "ahead"
      equal(gossip:mix(x), true)
      assert(x[1] > 0)
    end,
  }
end

cases["gala with unbounded staleness never waits"] = {
  count = 2,
  run = function(w)
    local gossip, x = coord.gossip(own "g", { staleness = math.huge }), check.filled(0)
    for _ = 1, w.rank == 0 and 2000 or 0 do
      equal(gossip:mix(x, { timeout = 0 }), false)
    end
    coord.barrier(own "end"):wait()
  end,
}

for _, mode in ipairs(MODES) do
  local function open()
    return coord.gossip(own "g", { mode = mode })
  end

  -- gala merges without having sent to a peer that has yet to open the gossip, and then sends that
  -- peer the merged values. Exact results need everyone to have opened it first.
  local function open_together()
    local gossip = open()
    coord.barrier(own "open"):wait()
    return gossip
  end

  cases[mode .. ": a lone worker has nothing to merge"] = {
    run = function()
      local gossip, x = open(), check.filled(5)
      equal({ gossip:mix(x), gossip:mix(x), x[1] }, { false, false, 5.0 })
    end,
  }

  cases[mode .. ": floats in lists and maps are mixed, a tied one once, and integers kept"] = {
    count = 2,
    run = function(w)
      local function model(value, steps)
        local tied = check.filled(value, 30000)
        local half, double = check.filled(value, 3, "f16"), check.filled(value, 9, "f64")
        return { tied, { a = tied, b = half }, steps = check.filled(steps, 1, "i64"), d = double }
      end
      local mine = model(4 * w.rank, w.rank)
      equal(open_together():mix(mine), true)
      equal(mine, model(2, w.rank))
    end,
  }

  cases[mode .. ": different tensors are a mismatch for both, and stay as they were"] = {
    count = 2,
    run = function(w)
      local gossip, x =
        open_together(), { a = check.filled(w.rank), b = check.filled(1, 4 + w.rank) }
      local problem = raises("mismatch: f32[4]", gossip.mix, gossip, x)
      assert(
        problem.message:find("f32[5]", 1, true) and problem.message:find('at ["b"]', 1, true),
        problem
      )
      equal(x.a[1], w.rank + 0.0)
    end,
  }

  cases[mode .. ": a mix that is given up can be made again"] = {
    count = 2,
    run = function(w)
      local x = check.filled(w.rank)
      if w.rank == 1 then
        check.await "given up"
      else
        local gossip = open()
        equal(raises("timeout", gossip.mix, gossip, x, { timeout = 0 }).missing, check.ranks(1))
        local mixing = check.pending(gossip:mix(x, { async = true }))
        raises("invalid: under way", gossip.mix, gossip, x)
        mixing:cancel()
        check.fails("cancelled", mixing)
        check.tell "given up"
      end
      equal({ open_together():mix(x), x[1] }, { true, 0.5 })
    end,
  }

  for how, ending in pairs {
    ["never opens it"] = tostring,
    returns = tostring,
    raises = check.fail,
    ["is killed"] = check.die,
    leaves = function(gossip)
      gossip:leave()
      gossip:leave()
      raises("closed: left", gossip.mix, gossip, check.filled(0))
      raises("closed: left", open)
      coord.counters(own "done", { size = 3 }):wait_min(1)
    end,
  } do
    cases[("%s: the others go on when a peer %s"):format(mode, how)] = {
      count = 4,
      alone = true,
      topology = "biring",
      ends = { [3] = (how == "raises" or how == "is killed") and "error" or nil },
      run = function(w)
        local gossip = (w.rank < 3 or how ~= "never opens it") and open()
        local x = check.filled(w.rank, 20000)
        for _ = 1, w.rank < 3 and 60 or gossip and 3 or 0 do
          gossip:mix(x)
        end
        if w.rank == 3 then
          return ending(gossip)
        end
        coord.counters(own "done", { size = 3 }):set(w.rank, 1)
        return x[1]
      end,
      main = function(run)
        local workers = run:wait(own "w")
        check.near(workers[1].result, workers[3].result, 1e-3)
        check.near(workers[2].result, 1.5, 1.5)
      end,
    }
  end

  cases[mode .. ": a replacement joins in"] = {
    count = 4,
    alone = true,
    restart = "worker",
    topology = "exponential",
    run = function(w)
      local gossip, x = open(), check.filled(w.attempt == 0 and 0 or 1000)
      for _ = 1, w.attempt == 0 and 11 or 0 do
        gossip:mix(x)
      end
      if w.rank == 2 and w.attempt == 0 then
        check.die()
      end
      local merged = 0
      while merged < 60 do
        gossip:mix(x)
        merged = merged + (x[1] > 0 and 1 or 0)
        coord.sleep(merged == 0 and 1e-3 or 0)
      end
      assert(x[1] < 1000)
      return x[1] / 1000
    end,
    main = agree,
  }

  cases[mode .. ": a group's restart begins it again"] = {
    count = 4,
    alone = true,
    restart = "group",
    topology = "complete",
    run = function(w)
      local gossip, x = open_together(), check.filled(w.rank + 10 * w.attempt)
      for _ = 1, w.attempt == 0 and math.huge or 1 do
        gossip:mix(x)
        if w.rank == 1 and w.attempt == 0 then
          check.die()
        end
      end
      equal(x[1], 11.5)
    end,
  }
end

cases["gossips of different names do not meet"] = {
  count = 2,
  run = function(w)
    local x, y = check.filled(w.rank), check.filled(10 * w.rank)
    local first = coord.gossip(own "x", { mode = "sync" }):mix(x, { async = true })
    coord.gossip(own "y", { mode = "sync" }):mix(y)
    equal({ first:wait(), x[1], y[1] }, { true, 0.5, 5.0 })
  end,
}

cases["destroying a gossip ends its mixes"] = {
  count = 2,
  run = function(w)
    local gossip = coord.gossip(own "g")
    if w.rank == 1 then
      check.await "mixing"
      gossip:destroy()
    else
      local mixing = gossip:mix(check.filled(0), { async = true })
      check.tell "mixing"
      check.fails("closed: destroyed", mixing)
    end
    raises("closed", gossip.mix, gossip, check.filled(0))
    coord.barrier(own "end"):wait()
  end,
}

cases["a gossip's options and tensors are checked"] = {
  run = function()
    raises('invalid: "push_sum"', coord.gossip, own "g", { mode = "pushsum" })
    raises("invalid: mode", coord.gossip, own "g", { mode = 1 })
    raises("invalid: staleness", coord.gossip, own "g", { staleness = -1 })
    raises("invalid: staleness", coord.gossip, own "g", { mode = "sync", staleness = 1 })
    raises("invalid: 'staleness'", coord.gossip, own "g", { stalenes = 1 })
    local gossip = coord.gossip(own "g")
    raises("mismatch: gala, not sync", coord.gossip, own "g", { mode = "sync" })
    raises("mismatch: 0, not unbounded", coord.gossip, own "g", { staleness = math.huge })
    for _, wrong in ipairs { 1, {}, { check.filled(0), "x" }, check.filled(0, 1, "i32") } do
      raises("invalid: tensor", gossip.mix, gossip, wrong)
    end
    raises("invalid: tensor", gossip.mix, gossip)
  end,
  main = function()
    raises("invalid: workers of a group", coord.gossip, own "g")
  end,
}

cases["an edge holds 256 MiB, however stale its reader may be"] = {
  count = 2,
  run = function(w)
    local gossip = coord.gossip(own "g", { mode = "push_sum", staleness = math.huge })
    coord.barrier(own "opened"):wait()
    if w.rank == 1 then
      return check.await "full"
    end
    local x = check.filled(1, 8 << 20)
    for _ = 1, 8 do
      gossip:mix(x)
    end
    raises("timeout", gossip.mix, gossip, x, { timeout = check.BRIEF })
    check.tell "full"
  end,
}

return cases
