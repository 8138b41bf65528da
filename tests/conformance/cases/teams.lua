local check = require "check"
local coord = require "coord"
local teamwork = require "teamwork"

local equal, own, raises = check.equal, check.own, check.raises
local open = teamwork.open
local meet = teamwork.meet
local places = teamwork.places
local marked = teamwork.marked
local check_marked = teamwork.check_marked
local check_reduced = teamwork.check_reduced
local model = teamwork.model
local each_tensor = teamwork.each_tensor
local TINY = teamwork.TINY
local MIDDLE = teamwork.MIDDLE
local LARGE = teamwork.LARGE
local cases = {}

local DTYPES = { "bool", "i8", "u8", "i32", "i64", "u64", "f16", "bf16", "f32", "f64" }
local OPS = { "sum", "mean", "min", "max" }

for _, count in ipairs { 1, 2, 3, 11 } do
  cases[("%d members reduce every dtype in every way"):format(count)] = {
    count = count,
    run = function(w)
      local team = open()
      equal({ team.rank, team.size }, { w.rank, count })
      for _, dtype in ipairs(DTYPES) do
        for _, op in ipairs(OPS) do
          for _, length in ipairs { 0, TINY, op == "mean" and 70001 or MIDDLE } do
            local x = marked(dtype, length, w.rank)
            team:allreduce(x, op)
            check_reduced(x, op, count)
          end
        end
      end
    end,
  }

  cases[("%d members pass tensors of any length, and maps of them"):format(count)] = {
    count = count,
    run = function(w)
      local team = open()
      for i, length in ipairs { 0, 1, 2048, 2049, 131072, count > 3 and 131073 or LARGE } do
        local x = marked("f32", length, w.rank)
        for rank, gathered in ipairs(team:allgather(x)) do
          check_marked(gathered, rank - 1)
        end
        team:allreduce(x, "sum")
        check_reduced(x, "sum", count)
        x = marked("f32", length, w.rank)
        team:broadcast(x, i % count)
        check_marked(x, i % count)
      end
      local x = model(w.rank)
      local gathered = team:allgather(x)
      equal(#gathered, count)
      each_tensor(gathered[count], check_marked, count - 1)
      team:allreduce(x, "mean")
      each_tensor(x, check_reduced, "mean", count)
      for _, small in ipairs { false, true } do
        x = model(w.rank)
        x = small and { x.mask, x.scale } or x
        team:broadcast(x, count - 1)
        each_tensor(x, check_marked, count - 1)
      end
    end,
  }
end

cases["every member ends with the same bits"] = {
  count = 10,
  run = function(w)
    local team, random = open(), check.random(w.rank + 1)
    for _, dtype in ipairs { "f16", "bf16", "f32", "f64" } do
      for _, length in ipairs { 67, 20011 } do
        local x = coord.tensor(dtype, { length })
        for _, i in ipairs(places(length)) do
          x[i] = (random(2001) - 1001) * 2.0 ^ (random(16) - 16)
        end
        team:allreduce(x, "mean")
        for _, other in ipairs(team:allgather(x)) do
          for _, i in ipairs(places(length)) do
            equal(other[i], x[i])
          end
        end
      end
    end
  end,
}

cases["halves are summed in f32, and the mean of integers does not overflow"] = {
  count = 9,
  run = function(w)
    local team = open()
    for _, length in ipairs { 1, 40000 } do
      local sums = {
        check.filled(w.rank == 0 and 2048 or 0.5, length, "f16"),
        check.filled(w.rank == 0 and 256 or 0.5, length, "bf16"),
      }
      local means = {
        check.filled(60000, length, "f16"),
        check.filled(-128, length, "i8"),
        check.filled(math.maxinteger, length, "i64"),
        check.filled(-1, length, "u64"),
      }
      team:allreduce(sums, "sum")
      team:allreduce(means, "mean")
      equal({ sums[1][length], sums[2][length] }, { 2052.0, 260.0 })
      for i, expected in ipairs { 60000.0, -128, math.maxinteger, -1 } do
        equal(means[i][length], expected)
      end
    end
  end,
}

cases["a tensor that comes twice is reduced once"] = {
  count = 2,
  run = function(w)
    local team = open()
    for _, length in ipairs { TINY, LARGE } do
      local tied = check.filled(w.rank + 1, length)
      team:allreduce({ input = tied, output = tied }, "sum")
      equal(tied:sum(), 3.0 * length)
    end
    local x = check.filled(0)
    raises("mismatch: twice", team.allreduce, team, { x, w.rank == 0 and x or check.filled(0) })
  end,
}

cases["a received tensor is reduced without changing the value that it came from"] = {
  count = 2,
  run = function(w)
    local buffer = coord.buffer(own "b", { slots = 2 })
    buffer:put(w.rank, check.filled(1, 9000))
    local x = buffer:get(w.rank)
    open():allreduce(x, "sum")
    equal({ x[1], buffer:get(w.rank)[1] }, { 2.0, 1.0 })
  end,
}

cases["collectives that are started together complete in order"] = {
  count = 3,
  run = function(w)
    local team, tensors, futures = open(), {}, {}
    for i = 1, 40 do
      tensors[i] = check.filled(i * w.rank, i % 8 == 0 and 200000 or i)
      futures[i] = team:allreduce(tensors[i], "sum", { async = true })
    end
    futures[40]:wait()
    for i = 1, 40 do
      assert(futures[i]:ready())
      equal(tensors[i]:sum(), 3.0 * i * #tensors[i])
    end
  end,
}

cases["ranks follow the selector, which may span groups and main"] = {
  count = 2,
  run = function(w)
    local team, x = coord.team { own "w/1", "main", own "w/0" }, check.filled(w.rank + 1, 50000)
    equal({ team.rank, team.size }, { 2 - 2 * w.rank, 3 })
    team:allreduce(x, "sum")
    equal(x[50000], 13.0)
    team:recv(1, x)
    equal(x[50000], 13.0 + team.rank)
    x:fill(w.rank)
    coord.team():allreduce(x, "max")
    equal(x[1], 1.0)
  end,
  main = function()
    local team, x = coord.team { own "w/1", "main", own "w/0" }, check.filled(10, 50000)
    team:allreduce(x, "sum")
    team:send(0, x)
    team:send(2, x:fill(15))
  end,
}

cases["a team opened again is the same team, and its name is no object's"] = {
  count = 2,
  run = function(w)
    local first, x = open(), check.filled(1)
    coord.barrier(own "w"):wait()
    for _ = 1, 5 do
      (w.rank == 0 and first or open()):allreduce(x, "sum")
    end
    equal(x[1], 32.0)
  end,
}

local function sum_of(x)
  return "allreduce", x, "sum"
end

-- What the odd one out calls, what the rest do, and what the message must show.
local disagreements = {
  function(odd)
    return { "f32[4]", "f32[5]" }, sum_of(check.filled(7, odd and 5 or 4))
  end,
  function(odd)
    return { "f32[4]", "f32[300000]" }, sum_of(check.filled(7, odd and 300000 or 4))
  end,
  function(odd)
    return { "f32[90000]", "i32[90000]" }, sum_of(check.filled(7, 90000, odd and "i32" or "f32"))
  end,
  function(odd)
    return { '"sum"', '"max"' }, "allreduce", check.filled(7), odd and "max" or "sum"
  end,
  function(odd)
    return { "root 0", "root 1" }, "broadcast", check.filled(7), odd and 1 or 0
  end,
  function(odd)
    return { "allgather", "broadcast" }, odd and "allgather" or "broadcast", check.filled(7)
  end,
  function(odd)
    local x = { a = check.filled(7), b = { check.filled(7, odd and 2 or 3) } }
    return { "f32[2]", "f32[3]", '["b"][0]' }, sum_of(x)
  end,
  function(odd)
    return { "only one side" }, sum_of { [odd and "bias" or "weight"] = check.filled(7) }
  end,
}

for _, count in ipairs { 2, 11 } do
  cases[("%d members that disagree all see both sides, and no data"):format(count)] = {
    count = count,
    run = function(w)
      local team = open()
      for i, disagree in ipairs(disagreements) do
        local odd = (i * 4 + 1) % count
        local shown, verb, x, last = disagree(w.rank == odd)
        each_tensor(x, function(tensor)
          tensor:fill(w.rank)
        end)
        local problem = raises("mismatch: " .. own("w/" .. odd), team[verb], team, x, last)
        for _, text in ipairs(shown) do
          assert(problem.message:find(text, 1, true), problem.message)
        end
        each_tensor(x, function(tensor)
          assert(tensor:sum() == w.rank * #tensor)
        end)
      end
      local x = check.filled(1)
      team:allreduce(x, "sum")
      assert(x[1] == count)
    end,
  }
end

for _, count in ipairs { 3, 10 } do
  cases[("a timeout among %d names who is missing, and opening again mends it"):format(count)] = {
    count = count,
    run = function(w)
      local team, x, late = open(), check.filled(1), count - 2
      team:allreduce(x, "max")
      local others = coord.barrier(own "others", { parties = count - 1 })
      if w.rank ~= late then
        local waiting =
          team:allreduce(x, "sum", { async = true, timeout = w.rank == 0 and 1 or 1.1 })
        others:wait()
        equal(check.fails("timeout: allreduce", waiting).missing, check.ranks(late))
        raises("closed: open it again", team.allreduce, team, x, "sum")
      end
      meet()
      open()
      team:allreduce(x:fill(1), "sum")
      assert(x[1] == count)
    end,
  }
end

cases["a timeout names one who has not opened the team"] = {
  count = 2,
  run = function(w)
    local x = check.filled(0)
    for _, timeout in ipairs(w.rank == 0 and { 0, check.BRIEF } or {}) do
      local team = open()
      equal(
        raises("timeout", team.broadcast, team, x, 0, { timeout = timeout }).missing,
        check.ranks(1)
      )
    end
    meet()
  end,
}

cases["one who gives up ends the wait of those with no timeout"] = {
  count = 3,
  run = function(w)
    local team, x = open(), check.filled(0)
    meet()
    if w.rank == 0 then
      local waiting = team:allreduce(x, "sum", { async = true })
      waiting:cancel()
      check.fails("cancelled", waiting)
    elseif w.rank == 1 then
      equal(raises("peer_lost: gave up", team.allreduce, team, x, "sum").worker, own "w/0")
    end
    meet()
  end,
}

for how, ending in pairs {
  ["ends"] = function() end,
  ["ends without opening it"] = function() end,
  ["raises"] = check.fail,
  ["is killed"] = check.die,
  ["leaves"] = function(team)
    team:leave()
    raises("closed: left", team.allreduce, team, check.filled(0), "sum")
    meet()
  end,
} do
  cases["all who wait in a collective are told of a member that " .. how] = {
    count = 10,
    alone = true,
    ends = { [3] = (how == "raises" or how == "is killed") and "error" or nil },
    run = function(w)
      local team = (w.rank ~= 3 or not how:find "without") and open()
      local x = check.filled(0, 40000)
      if not how:find "without" then
        team:allreduce(x, "sum")
      end
      local waiting = w.rank ~= 3 and team:allreduce(x, "sum", { async = true })
      meet()
      if w.rank == 3 then
        return ending(team)
      end
      equal(check.fails("peer_lost: allreduce", waiting).worker, own "w/3")
      equal(raises("peer_lost", team.allgather, team, x).worker, own "w/3")
      if how == "leaves" then
        meet()
      else
        equal(raises("peer_lost", team.allgather, open(), x).worker, own "w/3")
      end
    end,
  }
end

cases["a loop that opens the team again ends once a member has gone for good"] = {
  count = 3,
  alone = true,
  ends = { [2] = "error" },
  run = function(w)
    local x = check.filled(0)
    open():allreduce(x, "sum")
    meet()
    if w.rank == 2 then
      check.die()
    end
    raises("peer_lost", coord.store.wait, coord.store, own "never", { from = own "w/2" })
    local lost = raises("peer_lost: will not be replaced", function()
      for _ = 1, 3 do
        local team = open()
        raises("peer_lost", team.allreduce, team, x, "sum")
      end
    end)
    equal(lost.worker, own "w/2")
  end,
}

cases["the team works again when a member that was restarted with notice is back"] = {
  count = 3,
  alone = true,
  run = function(w)
    local x = check.filled(1)
    if w.attempt == 0 then
      open():allreduce(x, "sum")
    end
    if w.rank == 1 and w.attempt == 0 then
      while not coord.stopping() do
        check.tell "stepping"
      end
      return
    end
    repeat
      local team = open()
      local passed, problem = pcall(team.allreduce, team, x:fill(w.attempt), "sum")
      assert(passed or problem.code == "peer_lost", problem)
    until passed
    equal(x[1], 1.0)
  end,
  main = function(run)
    check.await "stepping"
    run:restart(own "w/1")
  end,
}

cases["one who ends because of a loss is not blamed by those who open the team again"] = {
  count = 3,
  run = function(w)
    local team, x = open(), check.filled(0)
    meet()
    if w.rank == 2 then
      team:leave()
      return check.await "told"
    end
    raises("peer_lost", team.allreduce, team, x, "sum")
    if w.rank == 1 then
      return check.await "opened"
    end
    open()
    check.tell "opened"
    equal(raises("peer_lost", team.allreduce, team, x, "sum").worker, own "w/2")
    check.tell "told"
  end,
}

cases["a death is told at once, though another member has yet to come"] = {
  count = 3,
  alone = true,
  ends = { [2] = "error" },
  run = function(w)
    local team = open()
    meet()
    if w.rank == 0 then
      equal(raises("peer_lost", team.allreduce, team, check.filled(0), "sum").worker, own "w/2")
      check.tell "told"
    elseif w.rank == 1 then
      check.await "told"
    else
      check.die()
    end
  end,
}

for _, restart in ipairs { "worker", "group" } do
  cases[('after restart = "%s" the team works once it is opened again'):format(restart)] = {
    count = 4,
    alone = true,
    restart = restart,
    run = function(w)
      local team, x = open(), check.filled(1, 300000)
      if w.attempt == 0 then
        team:allreduce(x, "max")
        meet()
        if w.rank == 1 then
          team:allreduce(x, "sum", { async = true })
          check.die()
        end
        local _, problem = pcall(function()
          for _ = 1, 2 do
            team:allreduce(x, "sum")
          end
        end)
        if problem.code ~= "peer_lost" then
          error(problem, 0)
        end
        team = open()
        if restart == "group" then
          -- This attempt is being stopped, and may hear that from a peer first.
          return equal((pcall(team.allreduce, team, x, "sum")), false)
        end
      end
      team:allreduce(x:fill(w.rank), "sum")
      equal(x:sum(), 6.0 * #x)
    end,
  }
end

cases["a group that has grown is a larger team once it is opened again"] = {
  count = 2,
  run = function(w)
    local x = check.filled(1)
    if w.rank < 2 then
      open():allreduce(x, "sum")
      equal(x[1], 2.0)
      check.tell("ready" .. w.rank)
      check.await "grown"
    end
    local team = open()
    team:allreduce(x:fill(1), "sum")
    equal({ team.size, x[1] }, { 3, 3.0 })
  end,
  main = function(run)
    check.await "ready0"
    check.await "ready1"
    run:scale(own "w", 3)
    check.tell "grown"
  end,
}

cases["destroying a team ends its calls"] = {
  count = 2,
  run = function(w)
    local team, x = open(), check.filled(0)
    if w.rank == 0 then
      local waiting =
        { team:allreduce(x, "sum", { async = true }), team:recv(1, x, { async = true }) }
      meet()
      check.fails("closed: destroyed", waiting[1])
      check.fails("closed: destroyed", waiting[2])
    else
      meet()
      team:destroy()
    end
    raises("closed: destroyed", team.allgather, team, x)
    meet()
  end,
}

cases["a team's arguments are checked, and a refused call counts for nothing"] = {
  count = 2,
  run = function()
    local team, x = open(), check.filled(1)
    raises("not_found: nobody", coord.team, "nobody")
    raises("invalid: selector", coord.team, 3)
    raises("invalid: selector", coord.team, { own "w", false })
    raises('invalid: "mean"', team.allreduce, team, x, "avg")
    raises("invalid: no rank 2", team.broadcast, team, x, 2)
    raises("invalid: no rank -1", team.send, team, -1, x)
    raises("invalid: no rank 2", team.recv, team, 2, x)
    for _, wrong in ipairs { 1, "x", { x, true } } do
      raises("invalid: tensor", team.allreduce, team, wrong, "sum")
      raises("invalid: tensor", team.allgather, team, wrong)
      raises("invalid: tensor", team.send, team, 0, wrong)
    end
    raises("invalid: tensor", team.allgather, team)
    raises("invalid: 'allreduce'", function()
      return team.all_reduce
    end)
    team:allreduce(x)
    equal(x[1], 2.0)
  end,
  main = function()
    raises("invalid: main is not a member", coord.team, own "w")
  end,
}

return cases
