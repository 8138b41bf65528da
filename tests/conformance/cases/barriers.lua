local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

-- After a few generations, members that share memory pass without the coordinator. Cases that
-- concern a waiting member are played both before and after that.
local function cold_and_warm(name, make)
  for title, generations in pairs { cold = 0, warm = 5 } do
    cases[("%s (%s)"):format(name, title)] = make(function()
      local barrier = coord.barrier(own "b")
      for _ = 1, generations do
        barrier:wait()
      end
      return barrier
    end, generations)
  end
end

cases["nobody passes a generation before all have arrived at it"] = {
  count = 4,
  run = function(w)
    local barrier = coord.barrier(own "b")
    local arrived = coord.counters(own "n", { size = w.size })
    for generation = 1, 140 do
      arrived:set(w.rank, generation)
      equal(barrier:wait(), generation)
      assert(arrived:min() >= generation)
    end
  end,
}

cases["a lone member never waits"] = {
  run = function()
    local barrier = coord.barrier(own "b")
    for generation = 1, 300 do
      equal(barrier:wait { timeout = 0 }, generation)
    end
  end,
}

cases["two handles of one barrier share its generations"] = {
  count = 2,
  run = function()
    local handles = { coord.barrier(own "b"), coord.barrier(own "b") }
    for generation = 1, 20 do
      equal(handles[generation % 2 + 1]:wait(), generation)
    end
  end,
}

local function meet_across_groups()
  local barrier = coord.barrier(own "b", { members = { own "w", own "other/1", "main" } })
  equal({ barrier:wait(), barrier:wait(), barrier:wait(), barrier:wait() }, { 1, 2, 3, 4 })
end

cases["members are any selector, with main among them"] = {
  count = 2,
  run = meet_across_groups,
  main = meet_across_groups,
  groups = {
    other = {
      count = 2,
      run = function(w)
        if w.rank == 1 then
          return meet_across_groups()
        end
        local barrier = coord.barrier(own "b", { members = { "main", own "w/*", own "other/1" } })
        raises("invalid: not a member", barrier.wait, barrier)
      end,
    },
  },
}

cases["parties are whoever comes, tasks of one worker too"] = function()
  local barrier = coord.barrier(own "b", { parties = 3 })
  for generation = 1, 4 do
    local first = barrier:wait { async = true }
    local second = check.pending(barrier:wait { async = true })
    equal({ barrier:wait(), first:wait(), second:wait() }, { generation, generation, generation })
  end
end

cases["more workers than parties pass in batches"] = {
  count = 4,
  run = function()
    return coord.barrier(own "b", { parties = 2 }):wait()
  end,
  main = function(run)
    local generations = {}
    for i, worker in ipairs(run:wait(own "w")) do
      generations[i] = worker.result
    end
    table.sort(generations)
    equal(generations, { 1, 1, 2, 2 })
  end,
}

for where, options in pairs { open = { { once = true } }, wait = { nil, { once = true } } } do
  cases["once, given to " .. where .. ", keeps it open even after a member's end"] = {
    count = 2,
    run = function(w)
      local barrier = coord.barrier(own "b", options[1])
      equal(barrier:wait(options[2]), 1)
      if w.rank == 0 then
        raises("peer_lost", coord.store.wait, coord.store, own "never", { from = own "w/1" })
        equal({ barrier:wait(), barrier:wait { timeout = 0 } }, { 1, 1 })
      end
    end,
  }
end

cold_and_warm("a timeout names the missing and leaves no arrival", function(open, passed)
  return {
    count = 3,
    run = function(w)
      local barrier = open()
      if w.rank == 0 then
        for _, timeout in ipairs { check.BRIEF, 0 } do
          local late = raises("timeout: " .. own "b", barrier.wait, barrier, { timeout = timeout })
          equal(late.missing, check.ranks(1, 2))
        end
        check.tell "gave up"
        check.await "checked"
      elseif w.rank == 1 then
        check.await "gave up"
        local waiting = check.pending(barrier:wait { async = true })
        check.tell "waiting"
        return equal(waiting:wait(), passed + 1)
      else
        check.await "waiting"
        equal(raises("timeout", barrier.wait, barrier, { timeout = 0 }).missing, check.ranks(0))
        check.tell "checked"
      end
      equal(barrier:wait(), passed + 1)
    end,
  }
end)

cold_and_warm("a cancelled wait leaves no arrival", function(open, passed)
  return {
    count = 2,
    run = function(w)
      local barrier = open()
      if w.rank == 0 then
        local waiting = check.pending(barrier:wait { async = true })
        waiting:cancel()
        check.fails("cancelled", waiting)
        check.tell "cancelled"
        check.await "checked"
      else
        check.await "cancelled"
        raises("timeout", barrier.wait, barrier, { timeout = check.BRIEF })
        check.tell "checked"
      end
      equal(barrier:wait(), passed + 1)
    end,
  }
end)

cold_and_warm("a member's second wait is for the next generation", function(open, passed)
  return {
    count = 2,
    run = function(w)
      local barrier = open()
      if w.rank == 1 then
        check.await "twice"
        return equal({ barrier:wait(), barrier:wait() }, { passed + 1, passed + 2 })
      end
      local first, second = barrier:wait { async = true }, barrier:wait { async = true }
      check.pending(first)
      check.tell "twice"
      equal({ first:wait(), second:wait() }, { passed + 1, passed + 2 })
    end,
  }
end)

cases["members that keep timing out still agree on each generation"] = {
  count = 3,
  run = function(w)
    local barrier, random = coord.barrier(own "b"), check.random(w.rank)
    for generation = 1, 100 do
      local passed, result = pcall(barrier.wait, barrier, { timeout = random(200) * 1e-6 })
      assert(passed or result.code == "timeout", result)
      equal(passed and result or barrier:wait(), generation)
    end
  end,
}

cold_and_warm("leaving releases those who wait", function(open, passed)
  return {
    count = 3,
    run = function(w)
      local barrier = open()
      if w.rank == 2 then
        check.await "waiting 0"
        check.await "waiting 1"
        barrier:leave()
        barrier:leave()
        return raises("invalid: has left", barrier.wait, barrier).code
      end
      local waiting = check.pending(barrier:wait { async = true })
      check.tell("waiting " .. w.rank)
      equal(waiting:wait(), passed + 1)
      for generation = passed + 2, passed + 9 do
        equal(barrier:wait(), generation)
      end
    end,
  }
end)

for how, ending in pairs { returns = tostring, raises = check.fail, ["is killed"] = check.die } do
  cold_and_warm("a member that " .. how .. " for good breaks it", function(open)
    return {
      count = 3,
      alone = true,
      ends = { [2] = how ~= "returns" and "error" or nil },
      run = function(w)
        local barrier = open()
        if w.rank == 2 then
          check.await "waiting"
          return ending(0)
        elseif w.rank == 0 then
          local waiting = check.pending(barrier:wait { async = true })
          check.tell "waiting"
          equal(check.fails("peer_lost: " .. own "b", waiting).worker, own "w/2")
          check.tell "broken"
        end
        check.await "broken"
        equal(raises("peer_lost", barrier.wait, barrier).worker, own "w/2")
      end,
    }
  end)
end

cold_and_warm("it waits for a replacement, and forgets the dead one's arrival", function(_, passed)
  return {
    count = 2,
    alone = true,
    restart = "worker",
    run = function(w)
      local barrier = coord.barrier(own "b")
      for _ = 1, w.attempt == 0 and passed or 0 do
        barrier:wait()
      end
      if w.rank == 0 then
        check.await "replaced"
        equal(raises("timeout", barrier.wait, barrier, { timeout = 0 }).missing, check.ranks(1))
        check.tell "checked"
      elseif w.attempt == 0 then
        check.pending(barrier:wait { async = true })
        check.die()
      else
        check.tell "replaced"
        check.await "checked"
      end
      for generation = passed + 1, passed + 6 do
        equal(barrier:wait(), generation)
      end
    end,
  }
end)

cases["a party that ends breaks a barrier that cannot be filled without it"] = {
  count = 2,
  run = function(w)
    local barrier = coord.barrier(own "b", { parties = 2 })
    equal(barrier:wait(), 1)
    if w.rank == 0 then
      equal(raises("peer_lost", barrier.wait, barrier).worker, own "w/1")
    end
  end,
}

cases["a group's restart starts it from generation 1"] = {
  count = 2,
  alone = true,
  restart = "group",
  run = function(w)
    local barrier = coord.barrier(own "b")
    for generation = 1, 5 do
      equal(barrier:wait(), generation)
    end
    if w.attempt == 0 and w.rank == 1 then
      check.die()
    end
    equal(barrier:wait(), 6)
  end,
}

cold_and_warm("it stops counting the ranks that a group loses", function(open, passed)
  return {
    count = 4,
    alone = true,
    ends = { [2] = "interrupted", [3] = "interrupted" },
    run = function(w)
      local barrier = open()
      local waiting = w.rank < 2 and check.pending(barrier:wait { async = true })
      coord.counters(own "ready", { size = 4 }):set(w.rank, 1)
      if not waiting then
        coord.sleep(math.huge)
      end
      equal({ waiting:wait(), barrier:wait() }, { passed + 1, passed + 2 })
    end,
    main = function(run)
      coord.counters(own "ready"):wait_min(1)
      run:scale(own "w", 2)
    end,
  }
end)

cold_and_warm("a new rank counts from the next generation", function(open, passed)
  return {
    count = 2,
    run = function(w)
      if w.rank == 2 then
        local waiting = check.pending(coord.barrier(own "b"):wait { async = true })
        check.tell "new"
        return equal(waiting:wait(), passed + 2)
      end
      local barrier = open()
      if w.rank == 1 then
        check.await "new"
      end
      local waiting = barrier:wait { async = true }
      check.tell("arrived " .. w.rank)
      equal({ waiting:wait(), barrier:wait() }, { passed + 1, passed + 2 })
    end,
    main = function(run)
      check.await "arrived 0"
      run:scale(own "w", 3)
    end,
  }
end)

cold_and_warm("destroying it ends its waits", function(open)
  return {
    count = 2,
    run = function(w)
      local barrier = open()
      if w.rank == 0 then
        local waiting = check.pending(barrier:wait { async = true })
        check.tell "waiting"
        check.fails("closed", waiting)
      else
        check.await "waiting"
        barrier:destroy()
      end
      raises("closed", barrier.wait, barrier)
    end,
  }
end)

cold_and_warm("a stop ends a wait, and every later one", function(open)
  return {
    count = 2,
    alone = true,
    ends = { [0] = "interrupted" },
    run = function(w)
      local barrier = open()
      if w.rank == 1 then
        return check.await "stopped"
      end
      local waiting = check.pending(barrier:wait { async = true })
      check.tell "waiting"
      check.fails("stopped", waiting)
      raises("stopped", barrier.wait, barrier)
      check.tell "stopped"
    end,
    main = function(run)
      check.await "waiting"
      run:stop(own "w/0")
    end,
  }
end)

return cases
