local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

local DTYPES = { "bool", "i8", "u8", "i32", "i64", "u64", "f16", "bf16", "f32", "f64" }
local OPS = { "sum", "mean", "min", "max" }

-- Lengths that ride on the agreement, that do so only across hosts, and that take several chunks.
local TINY, MIDDLE, LARGE = 5, 3001, 700001

local function open()
  return coord.team(own "w")
end

local function meet()
  coord.barrier(own "meeting"):wait()
end

-- Places at the ends, and spread between them.
local function places(length)
  local found = { length > 0 and length or nil }
  for i = 1, length, length // 61 + 1 do
    found[#found + 1] = i
  end
  return found
end

local function number_at(dtype, rank, i)
  local number = (i * 7 + rank * 3) % 5
  if dtype == "bool" then
    return number > 0
  end
  return dtype:find "^u" and number or number - 2
end

local function marked(dtype, length, rank)
  local x = coord.tensor(dtype, { length })
  for _, i in ipairs(places(length)) do
    x[i] = number_at(dtype, rank, i)
  end
  return x
end

local function reduced_at(dtype, op, size, i)
  local result = number_at(dtype, 0, i)
  for rank = 1, size - 1 do
    local number = number_at(dtype, rank, i)
    if dtype == "bool" and (op == "sum" or op == "max") then
      result = result or number
    elseif dtype == "bool" then
      result = result and number
    else
      result = (op == "min" or op == "max") and math[op](result, number) or result + number
    end
  end
  if op ~= "mean" or dtype == "bool" then
    return result
  end
  return dtype:find "f" and result / size or math.modf(result / size)
end

local function check_all(x, number_for)
  local expected = coord.tensor(x.dtype, x.shape)
  for _, i in ipairs(places(#x)) do
    expected[i] = number_for(i)
    equal({ i, x[i] }, { i, expected[i] })
  end
  equal(x:sum(), expected:sum())
end

local function check_marked(x, rank)
  check_all(x, function(i)
    return number_at(x.dtype, rank, i)
  end)
end

local function check_reduced(x, op, size)
  check_all(x, function(i)
    return reduced_at(x.dtype, op, size, i)
  end)
end

local function model(rank)
  return {
    embedding = marked("bf16", 150001, rank),
    layers = { { w = marked("f32", MIDDLE, rank), steps = marked("i64", 1, rank) }, {} },
    nothing = marked("f32", 0, rank),
    mask = marked("bool", 3, rank),
    scale = marked("f32", 131, rank),
  }
end

local function each_tensor(value, visit, ...)
  if type(value) ~= "table" then
    return visit(value, ...)
  end
  for _, item in pairs(value) do
    each_tensor(item, visit, ...)
  end
end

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

cases["sends arrive in order, and all may send before any receives"] = {
  count = 3,
  run = function(w)
    local team, from = open(), (w.rank + 2) % 3
    local lengths = { 0, 1, 2048, 2049, 65536, 65537, 1500000, 3 }
    for _, length in ipairs(lengths) do
      local x = marked("f32", length, w.rank)
      team:send((w.rank + 1) % 3, x)
      x:fill(9)
    end
    team:send((w.rank + 1) % 3, model(w.rank))
    for _, length in ipairs(lengths) do
      local x = check.filled(9, length)
      team:recv(from, x)
      check_marked(x, from)
    end
    local x = model(w.rank)
    team:recv(from, x)
    each_tensor(x, check_marked, from)
  end,
}

cases["many sends meet recvs that are waiting already"] = {
  count = 2,
  run = function(w)
    local team, tensors, futures = open(), {}, {}
    for i = 1, 600 do
      tensors[i] = check.filled(w.rank == 0 and i or 0, i % 100 == 0 and 400000 or i % 7)
      futures[i] = w.rank == 1 and team:recv(0, tensors[i], { async = true })
    end
    meet()
    for i = 1, 600 do
      if w.rank == 0 then
        team:send(1, tensors[i])
      else
        futures[i]:wait()
        equal(tensors[i]:sum(), 1.0 * i * #tensors[i])
      end
    end
  end,
}

cases["a member can send to itself"] = function()
  local team = coord.team(coord.self().name)
  for _, length in ipairs { TINY, LARGE } do
    local x = check.filled(0, length)
    team:send(0, marked("f32", length, 1))
    team:recv(0, x)
    check_marked(x, 1)
  end
  team:leave()
end

cases["what was sent outlives its sender, and other members need not be there"] = {
  count = 3,
  run = function(w)
    if w.rank == 0 then
      open():send(1, check.filled(5, 100000))
    elseif w.rank == 1 then
      check.await "ended"
      local team, x = open(), check.filled(0, 100000)
      team:recv(0, x)
      equal(x[100000], 5.0)
      equal(raises("peer_lost", team.recv, team, 0, x).worker, own "w/0")
      equal(raises("peer_lost", team.send, team, 2, x).worker, own "w/2")
    end
  end,
  main = function(run)
    run:wait(check.ranks(0, 2))
    check.tell "ended"
  end,
}

cases["a recv that times out takes nothing"] = {
  count = 2,
  run = function(w)
    local team, x = open(), check.filled(w.rank + 1)
    for _, timeout in ipairs(w.rank == 0 and { 0, check.BRIEF } or {}) do
      equal(raises("timeout", team.recv, team, 1, x, { timeout = timeout }).missing, check.ranks(1))
    end
    meet()
    team[w.rank == 0 and "recv" or "send"](team, 1 - w.rank, x)
    team:allreduce(x, "sum")
    equal(x[1], 4.0)
  end,
}

cases["sends and recvs that are cancelled on the way deliver all or nothing"] = {
  count = 2,
  run = function(w)
    local team, x = open(), check.filled(0, 2500000)
    local verb, outcomes = w.rank == 0 and "send" or "recv", {}
    for i = 1, 6 do
      local moving = team[verb](team, 1 - w.rank, x:fill(w.rank == 0 and i or 0), { async = true })
      coord.sleep(i * i * 2e-4)
      moving:cancel()
      local passed, problem = pcall(moving.wait, moving)
      assert(passed or problem.code == "cancelled", problem)
      outcomes[#outcomes + 1] = passed and x:sum() / #x or nil
    end
    if w.rank == 0 then
      check.tell("sent", outcomes)
      return meet()
    end
    local sent = check.await "sent"
    for i = #outcomes + 1, #sent do
      team:recv(0, x)
      outcomes[i] = x:sum() / #x
    end
    equal(outcomes, sent)
    meet()
  end,
}

cases["a recv that does not fit shows both sides, and passes over that send"] = {
  count = 2,
  run = function(w)
    local team, x = open(), check.filled(w.rank)
    if w.rank == 0 then
      team:send(1, check.filled(3, 400000))
      team:send(1, { w = check.filled(3, 4, "i32") })
      team:send(1, x:fill(8))
      return
    end
    raises(
      "mismatch: rank 0 sent f32[400000], and rank 1 called recv on f32[4]",
      team.recv,
      team,
      0,
      x
    )
    raises('mismatch: i32[4] against f32[4], at ["w"]', team.recv, team, 0, { w = x })
    equal(x[1], 1.0)
    team:recv(0, x)
    equal(x[1], 8.0)
  end,
}

cases["a recv is told of its sender's death"] = {
  count = 2,
  alone = true,
  ends = { [0] = "error" },
  run = function(w)
    local team, x = open(), check.filled(0)
    if w.rank == 0 then
      team:send(1, x)
      check.await "received"
      check.die()
    end
    team:recv(0, x)
    check.tell "received"
    equal(raises("peer_lost: rank 0", team.recv, team, 0, x).worker, own "w/0")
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
