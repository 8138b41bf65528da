local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

cases["a worker knows who it is"] = {
  count = 3,
  run = function(w)
    assert(rawequal(w, coord.self()))
    equal({ w.name, w.group, w.size, w.attempt }, { own("w/" .. w.rank), own "w", 3, 0 })
    equal({ type(w.host), type(w.address), w.ports, w.gpus }, { "string", "string", {}, {} })
    assert(w.local_rank >= 0 and w.local_rank <= w.rank)
    return w.rank
  end,
  main = function(run)
    equal(coord.self().name, "main")
    for i, worker in ipairs(run:wait(own "w")) do
      equal(worker.result, i - 1)
    end
  end,
}

cases["every metric arrives, in order, before its worker's end"] = {
  run = function()
    check.await "listening"
    for step = 1, 300 do
      coord.metric(own "loss", 1 / step, step)
    end
  end,
  main = function(run)
    local count, all = 0, coord.future()
    local listener = run:on("metric", function(point)
      count = count + 1
      equal({ point.name, point.value, point.step }, { own "loss", 1 / count, count })
      return count == 300 and all:resolve()
    end)
    check.tell "listening"
    all:wait()
    listener:cancel()
  end,
}

cases["a sign of progress returns nothing, and gives no other task a turn"] = function()
  local ran = false
  local other = coord.spawn(function()
    ran = true
  end)
  for _ = 1, 100 do
    equal(select("#", coord.progress()), 0)
  end
  equal(ran, false)
  other:wait()
end

cases["a task's failure that nobody takes fails its worker"] = {
  count = 3,
  alone = true,
  ends = { [0] = "error", [1] = "error" },
  run = function(w)
    local task = coord.spawn(check.fail)
    if w.rank == 0 then
      coord.sleep(0)
    elseif w.rank == 1 then
      coord.wait { task }
    else
      equal(pcall(task.wait, task), false)
    end
  end,
}

cases["a worker ends with its function, whatever its tasks wait for"] = {
  run = function()
    local queue = coord.queue(own "q", { capacity = 1 })
    coord.spawn(coord.serve)
    coord.store:watch(own "k", print)
    check.pending(coord.spawn(queue.get, queue))
  end,
  main = function(run)
    run:wait(own "w")
    local queue = coord.queue(own "q")
    queue:put "kept"
    equal(queue:size(), 1)
  end,
}

cases["a task that never has to wait leaves room for the others"] = function(w)
  local answered = coord.spawn(function()
    coord.handle(own "ping", tostring)
    coord.call(w.name, own "ping")
    check.tell "answered"
  end)
  repeat
    coord.metric("spin", 0)
  until coord.store:get(own "events/answered")
  answered:wait()
end

cases["waits that form a cycle raise deadlock, with the cycle"] = {
  count = 2,
  run = function(w)
    local both = { members = own "w" }
    local barriers = { [0] = coord.barrier(own "x", both), coord.barrier(own "y", both) }
    local cycle = raises("deadlock", barriers[w.rank].wait, barriers[w.rank]).cycle
    table.sort(cycle)
    equal(cycle, check.ranks(0, 1))
    check.tell("raised " .. w.rank)
    check.await("raised " .. 1 - w.rank)
    equal(barriers[0]:wait(), 1)
  end,
}

return cases
