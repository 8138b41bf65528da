local check = require "check"
local coord = require "coord"
local teamwork = require "teamwork"

local equal, own, raises = check.equal, check.own, check.raises
local open = teamwork.open
local meet = teamwork.meet
local marked = teamwork.marked
local check_marked = teamwork.check_marked
local model = teamwork.model
local each_tensor = teamwork.each_tensor
local TINY = teamwork.TINY
local LARGE = teamwork.LARGE
local cases = {}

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

cases["a recv that does not fit shows both sides, and is an error for the sender too"] = {
  count = 2,
  run = function(w)
    local team, x = open(), check.filled(w.rank)
    if w.rank == 0 then
      team:send(1, check.filled(3, 400000))
      team:send(1, { w = check.filled(3, 4, "i32") })
      team:send(1, x:fill(8))
      meet()
      check.await "refused"
      team:allreduce(x)
      local expected = "mismatch: refused an earlier send from " .. w.name
      local problem = raises(expected, team.send, team, 1, x)
      assert(problem.message:find("rank 0 sent f32[400000]", 1, true))
      equal(problem.worker, own "w/1")
      return team:send(1, x:fill(9))
    end
    meet()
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
    check.tell "refused"
    team:allreduce(x)
    team:recv(0, x)
    equal(x[1], 9.0)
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

cases["a sender that waits for an answer hears that its send was refused"] = {
  count = 2,
  run = function(w)
    local team, x = open(), check.filled(0, 4 + w.rank)
    if w.rank == 0 then
      local answer = team:recv(1, x, { async = true })
      team:send(1, check.filled(1))
      check.fails("mismatch: refused an earlier send", answer)
    else
      raises("mismatch", team.recv, team, 0, x)
    end
    meet()
  end,
}

cases["leave raises a refusal that has yet to be raised, and leaves"] = function()
  local team = coord.team(coord.self().name)
  team:send(0, check.filled(1))
  raises("mismatch", team.recv, team, 0, check.filled(0, 5))
  check.settle()
  raises("mismatch: refused an earlier send", team.leave, team)
  raises("closed: has been left", team.send, team, 0, check.filled(1))
end

cases["a sender that saw no error hears of the sends that a broken team lost"] = {
  count = 2,
  run = function(w)
    local team, x = open(), check.filled(1)
    if w.rank == 0 then
      team:send(1, x)
      team:send(1, x)
      meet()
    else
      meet()
      raises("timeout", team.allreduce, team, x, "sum", { timeout = check.BRIEF })
      open()
    end
    meet()
    open()
    check.settle()
    if w.rank == 0 then
      local problem = raises("peer_lost: without receiving 2 sends", team.send, team, 1, x)
      equal(problem.worker, own "w/1")
    end
    team:allreduce(x)
    equal(x[1], 2.0)
  end,
}

return cases
