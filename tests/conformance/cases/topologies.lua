-- Gossip follows `run:policy` and `run:scale`.
local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

local OPTIONS = {
  gala = { mode = "gala" },
  ["stale gala"] = { mode = "gala", staleness = 2 },
  sync = { mode = "sync" },
  push_sum = { mode = "push_sum" },
  ["stale push_sum"] = { mode = "push_sum", staleness = 2 },
}

local function value_of(number)
  return check.filled(number, 1, "f64")
end

local function mix_until(gossip, x, round)
  while gossip:round() < round do
    gossip:mix(x)
  end
  return x[1]
end

-- Returns once `main` has acted on the news that this many workers are here.
local function pause(name, count)
  if coord.store:add(own(name)) == count then
    check.tell(name)
  end
  check.await("after " .. name)
end

local function between(name, act, ...)
  check.await(name)
  act(...)
  check.tell("after " .. name)
end

local function all_near(run, mean, tolerance)
  local workers = run:wait(own "w")
  for _, worker in ipairs(workers) do
    check.near(worker.result, mean or workers[1].result, tolerance or 1e-6)
  end
end

local function backwards(rank, size)
  return { { (rank - 1) % size } }
end

-- Rank 0 hears from everyone, and in every other round nobody hears from rank 0.
local function lopsided(rank, size)
  return rank == 0 and { { 1 }, {} } or { { 0, (rank + 1) % size } }
end

for _, mode in ipairs { "sync", "push_sum" } do
  cases[mode .. ": members that are between two rounds change at the next"] = {
    count = 8,
    run = function(w)
      local gossip, x = coord.gossip(own "g", { mode = mode }), value_of(w.rank)
      mix_until(gossip, x, 2)
      pause("two rounds", 8)
      coord.barrier(own "told"):wait() -- however slow the network is, all have now answered
      equal(mix_until(gossip, x, 5), 3.5)
      equal({ w:peers(1) }, { { (w.rank + 1) % 8 }, { (w.rank - 1) % 8 } })
      equal({ w:peers(2) }, { { (w.rank + 4) % 8 }, { (w.rank - 4) % 8 } })
    end,
    main = function(run)
      between("two rounds", run.policy, run, own "w", { topology = "exponential" })
    end,
  }
end

for name, options in pairs(OPTIONS) do
  local keeps_mean = options.mode ~= "gala"

  local function open(object)
    return coord.gossip(own(object or "g"), options)
  end

  cases[name .. ": changes in quick succession are each at one round, in two gossips"] = {
    count = 5,
    run = function(w)
      local gossips, values, used = { open "g", open "h" }, {}, { {}, {} }
      for i = 1, 2 do
        values[i] = value_of(w.rank)
      end
      for round = 0, 249 do
        for i, gossip in ipairs(gossips) do
          mix_until(gossip, values[i], round + 1)
          used[i][round + 1] = { w:peers(round) }
        end
        if w.rank == round % 5 and round < 60 then
          coord.counters(own "round", { size = 1 }):add(0)
        elseif round == 80 then
          check.await "changed"
        end
      end
      coord.store:put(own("used/" .. w.rank), used)
      check.near(values[1][1], values[2][1], keeps_mean and 1e-6 or 4)
      return values[1][1]
    end,
    main = function(run)
      local turns = { "complete", backwards, { "exponential", peers = 2 }, "biring" }
      turns[5] = options.mode == "push_sum" and lopsided or "linear"
      for turn = 1, 30 do
        coord.counters(own "round", { size = 1 }):wait_min(turn // 2 * 4)
        run:policy(own "w", { topology = turns[turn % 5 + 1] })
      end
      check.tell "changed"
      all_near(run, keeps_mean and 2 or nil, keeps_mean and 1e-6 or 1e-3)
      local used, edges = coord.store:list(own "used"), {}
      for rank = 0, 4 do
        for i, rounds in ipairs(used[own("used/" .. rank)]) do
          for round, peers in ipairs(rounds) do
            for side, sign in ipairs { 1, -1 } do
              for _, other in ipairs(peers[side]) do
                local from, to = side == 1 and rank or other, side == 1 and other or rank
                local edge = ("gossip %d, round %d: %d to %d"):format(i, round - 1, from, to)
                edges[edge] = (edges[edge] or 0) + sign
              end
            end
          end
          equal(#rounds[#rounds][1], 4)
        end
      end
      for edge, balance in pairs(edges) do
        assert(balance == 0, "only one end knows of the edge of " .. edge)
      end
    end,
  }

  cases[name .. ": a member that opens the gossip after changes mixes the earlier rounds too"] = {
    count = 4,
    run = function(w)
      if w.rank == 3 then
        check.await "after waiting"
      end
      local gossip, x = open(), value_of(w.rank)
      local mixing = gossip:mix(x, { async = true })
      if w.rank < 3 then
        pause("waiting", 3)
      end
      mixing:wait()
      if name ~= "stale gala" then -- there, all may have skipped the sending of round 0
        equal(w:peers(0), { (w.rank + 1) % 4 })
      end
      mix_until(gossip, x, 200)
      equal(#w:peers(199), 2)
      return x[1]
    end,
    main = function(run)
      between("waiting", function()
        run:policy(own "w", { topology = backwards })
        run:policy(own "w", { topology = "biring" })
      end)
      all_near(run, keeps_mean and 1.5 or nil, 1e-3)
    end,
  }

  cases[name .. ": new ranks begin at one round, and are not waited for until all have come"] = {
    count = 3,
    run = function(w)
      if w.rank == 4 then
        check.await "after going on"
      end
      local gossip, x = open(), value_of(w.rank)
      if w.rank < 3 then
        mix_until(gossip, x, 5)
        pause("five rounds", 3)
        check.await "one has come"
        mix_until(gossip, x, 10)
        pause("going on", 3)
        check.await "all have come"
      elseif w.rank == 3 then
        local mixing = gossip:mix(x, { async = true, timeout = check.BRIEF })
        if name ~= "stale gala" then
          equal(check.fails("timeout", mixing).missing, check.ranks(4))
        end
        check.tell "one has come"
      else
        check.tell "all have come"
        mix_until(gossip, x, 1)
        equal(gossip:round() >= 10, true)
      end
      mix_until(gossip, x, 300)
      equal({ w:peers(299) }, { { (w.rank + 1) % 5 }, { (w.rank - 1) % 5 } })
      return x[1]
    end,
    main = function(run)
      between("five rounds", run.scale, run, own "w", 5)
      between("going on", tostring, 0)
      all_near(run, keeps_mean and 2 or nil, 1e-3)
    end,
  }

  cases[name .. ": the ring closes when the group shrinks, and opens for ranks that return"] = {
    count = 4,
    run = function(w)
      local gossip, x = open(), value_of(w.rank)
      if w.attempt == 0 then
        mix_until(gossip, x, 5)
        pause("five rounds", 4)
        mix_until(gossip, x:fill(w.rank), 100)
        check.tell("pair/" .. w.rank, x[1])
        check.near(x[1], options.mode == "sync" and 0.5 or check.await("pair/" .. 1 - w.rank), 1e-6)
        pause("a pair", 2)
      end
      coord.barrier(own "all", { parties = 4 }):wait()
      mix_until(gossip, x:fill(w.rank), 400)
      return x[1]
    end,
    main = function(run)
      between("five rounds", run.scale, run, own "w", 2)
      between("a pair", run.scale, run, own "w", 4)
      all_near(run, options.mode == "sync" and 1.5 or nil, 1e-3)
    end,
  }

  cases[name .. ": a change goes ahead without a member that has left, and one that is dead"] = {
    count = 5,
    alone = true,
    restart = "worker",
    run = function(w)
      if w.attempt > 0 then
        check.await "changed without it"
      end
      local gossip, x = open(), value_of(w.rank)
      if w.attempt == 0 then
        mix_until(gossip, x, 5)
        coord.barrier(own "five rounds"):wait()
        if w.rank == 3 then
          gossip:leave()
          return
        elseif w.rank == 4 then
          check.die()
        end
        pause("two are out", 3)
        mix_until(gossip, x, 30)
        check.tell "changed without it"
      end
      coord.barrier(own "back", { parties = 4 }):wait()
      mix_until(gossip, x, 200)
      equal(#w:peers(199), 4)
      return x[1]
    end,
    main = function(run)
      between("two are out", run.policy, run, own "w", { topology = "complete" })
      local workers = run:wait(own "w")
      for _, place in ipairs { 2, 3, 5 } do
        check.near(workers[place].result, workers[1].result, 1e-3)
      end
    end,
  }
end

for name, options in pairs(OPTIONS) do
  cases[name .. ": a member that is restarted with notice joins in again"] = {
    count = 3,
    alone = true,
    run = function(w)
      local gossip, x = coord.gossip(own "g", options), value_of(w.rank + 10 * w.attempt)
      if w.rank == 1 and w.attempt == 0 then
        while not coord.stopping() do
          gossip:mix(x)
          check.tell "mixing"
        end
        return
      end
      while not coord.store:get(own "last round") do
        if gossip:mix(x) and w.attempt > 0 then
          coord.store:put(own "last round", gossip:round() + 300)
        end
      end
      return mix_until(gossip, x, coord.store:get(own "last round"))
    end,
    main = function(run)
      check.await "mixing"
      run:restart(own "w/1")
      all_near(run, nil, 1e-3)
    end,
  }
end

cases["push_sum keeps its mean when a member that is restarted with notice resumes"] = {
  count = 3,
  alone = true,
  run = function(w)
    local gossip = coord.gossip(own "g", { mode = "push_sum", staleness = 2 })
    local x = value_of(w.attempt > 0 and check.await "saved" or 3 * w.rank ^ 2)
    if w.attempt == 0 then
      coord.barrier(own "open"):wait()
    end
    if w.rank == 1 and w.attempt == 0 then
      coord.stopping()
      gossip:mix(x) -- so it leaves with less than its first weight
      check.tell "has sent"
      check.await "has been sent to"
      coord.call(own "w/0", "follows the shares")
      check.tell "holds shares"
      while not coord.stopping() do
        coord.sleep(1e-3)
      end
      return check.tell("saved", x[1])
    elseif w.rank == 0 then
      coord.handle("follows the shares", function() end)
      check.await "has sent"
      mix_until(gossip, x, 2)
      check.tell "has been sent to"
    elseif w.rank == 1 then
      check.tell "back"
    end
    check.await "back"
    return mix_until(gossip, x, 300)
  end,
  main = function(run)
    check.await "holds shares"
    run:restart(own "w/1")
    all_near(run, 5)
  end,
}

cases["those who are behind a member that has finished mix its rounds as it did"] = {
  count = 4,
  run = function(w)
    local gossip = coord.gossip(own "g", { mode = "push_sum", staleness = 3 })
    coord.barrier(own "open"):wait()
    if w.rank == 0 then
      return mix_until(gossip, value_of(0), 3)
    end
    check.await "changed"
    coord.barrier(own "told", { parties = 3 }):wait() -- or one that is delayed puts the change off
    mix_until(gossip, value_of(1), 4)
    equal({ #w:peers(2), #w:peers(3) }, { 1, 3 })
  end,
  main = function(run)
    run:wait(own "w/0")
    run:policy(own "w", { topology = "complete" })
    check.tell "changed"
  end,
}

cases["a change of topology does not wait for new ranks that have yet to start"] = {
  count = 3,
  run = function(w)
    local gossip, x = coord.gossip(own "g", { mode = "sync" }), value_of(w.rank)
    if w.rank < 3 then
      pause("open", 3)
      equal(mix_until(gossip, x, 1), 1.0)
      check.tell "mixed"
    end
  end,
  main = function(run)
    check.await "open"
    run:policy(own "w", { placement = function() end })
    run:scale(own "w", 4)
    run:policy(own "w", { topology = "complete" })
    check.tell "after open"
    check.await "mixed"
    run:policy(own "w", { placement = "pack" })
  end,
}

cases["a removed rank finishes its last step with no peers"] = {
  count = 2,
  run = function(w)
    local gossip, x = coord.gossip(own "g", { mode = "sync" }), value_of(w.rank)
    coord.stopping()
    pause("open", 2)
    if w.rank == 1 then
      while w:peers(0)[1] do
        coord.stopping()
        coord.sleep(1e-3)
      end
    end
    equal({ gossip:mix(x), x[1] }, { false, w.rank + 0.0 })
    check.tell("finished/" .. w.rank)
  end,
  main = function(run)
    between("open", tostring, 0)
    run:scale(own "w", 1)
    check.await "finished/1"
  end,
}

cases["without a gossip, peers follows the group's latest topology"] = {
  count = 3,
  run = function(w)
    if w.rank < 3 then
      pause("begun", 3)
    end
    equal({ w:peers(0) }, { { (w.rank - 1) % 4 }, { (w.rank + 1) % 4 } })
  end,
  main = function(run)
    between("begun", function()
      run:policy(own "w", { topology = backwards })
      run:scale(own "w", 4)
    end)
  end,
}

cases["peers lets no other task run, and answers in a task that is cancelled"] = {
  count = 2,
  run = function(w)
    local answer, task
    task = coord.spawn(function()
      local other_ran = false
      coord.spawn(function()
        other_ran = true
      end)
      for round = 0, 2000 do
        w:peers(round)
      end
      task:cancel()
      answer = { other_ran, w:peers(0) }
      coord.sleep(math.huge)
    end)
    check.fails("cancelled", task)
    equal(answer, { false, { 1 - w.rank }, { 1 - w.rank } })
  end,
}

cases["a group's restart keeps the topology that replaced its own"] = {
  count = 3,
  alone = true,
  restart = "group",
  run = function(w)
    local gossip, x = coord.gossip(own "g", { mode = "sync" }), value_of(w.rank)
    if w.attempt == 0 then
      mix_until(gossip, x, 2)
      pause("two rounds", 3)
      return w.rank == 0 and check.die() or coord.sleep(math.huge)
    end
    equal(mix_until(gossip, x, 1), 1.0)
  end,
  main = function(run)
    between("two rounds", run.policy, run, own "w", { topology = "complete" })
  end,
}

cases["a topology that fails is refused with its file and line, and nothing changes"] = {
  count = 2,
  run = function(w)
    local gossip, x = coord.gossip(own "g", { mode = "sync" }), value_of(w.rank)
    pause("open", 2)
    equal(mix_until(gossip, x, 1), 0.5)
  end,
  main = function(run)
    local function refused(why, call, ...)
      local problem = raises("invalid: " .. why, call, run, ...)
      assert(problem.message:find("topologies%.lua:%d+: "), problem)
    end
    local function beyond(_, size)
      return { { size } }
    end
    local function for_pairs(rank, size, _, given)
      equal(#given:workers(own "w"), 2)
      return size == 2 and { { 1 - rank } } or error("only for pairs")
    end
    local function endless()
      while true do
      end
    end
    check.await "open"
    local several = { topology = beyond, placement = function() end }
    refused("rank 0 send to 2, and the ranks are 0 to 1", run.policy, own "w", several)
    refused("million instructions", run.policy, own "w", { topology = endless })
    raises("invalid: did you mean 'ring'", run.policy, run, own "w", { topology = "rign" })
    raises("invalid: restart", run.policy, run, own "w", { topology = backwards, restart = 1 })
    run:policy(own "w", { topology = for_pairs })
    refused("only for pairs", run.scale, own "w", 3)
    equal(#run:workers(own "w"), 2)
    refused("send to 1", run.start, own "v", { like = "template", topology = beyond })
    raises("not_found", run.scale, run, own "v", 1)
    check.tell "after open"
    run:wait(own "w")
    run:policy(own "w", { topology = "ring" })
  end,
}

return cases
