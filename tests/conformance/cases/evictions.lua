-- Workers that `run:restart` evicts, that spares replace, and groups that `run:remove` forgets.
local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

local function until_stopped()
  while not coord.stopping() do
    coord.sleep(0.001)
  end
end

cases["a barrier and a call wait for a worker that is restarted, and it spends nothing"] = {
  count = 2,
  alone = true,
  max_restarts = 0,
  run = function(w)
    if w.rank == 1 and w.attempt == 0 then
      coord.stopping()
      check.tell "running"
      until_stopped()
      return check.tell("saved", 7)
    end
    coord.handle("attempt", function()
      return w.attempt
    end)
    coord.barrier(own "both"):wait()
    equal(check.await "saved", 7)
    check.await "asked"
  end,
  main = function(run)
    check.await "running"
    equal(run:restart(own "w" .. "/1", { reason = "slow" }), { own "w" .. "/1" })
    equal(coord.call(own "w" .. "/1", "attempt"), 1)
    check.tell "asked"
  end,
}

cases["the lease of a worker that is restarted goes to its next attempt"] = {
  run = function(w)
    local jobs = coord.queue(own "jobs", { capacity = 1 })
    if w.attempt == 0 then
      jobs:put "job"
    end
    local job, ticket = jobs:lease()
    equal(job, "job")
    if w.attempt == 0 then
      check.tell "leased"
      return until_stopped()
    end
    jobs:ack(ticket)
  end,
  main = function(run)
    check.await "leased"
    run:restart(own "w")
  end,
}

cases["a group that is restarted whole begins its barriers afresh"] = {
  count = 3,
  run = function(w)
    equal(coord.barrier(own "step"):wait(), 1)
    if w.attempt == 0 and coord.store:add(own "passed") == 3 then
      check.tell "all passed"
    end
    return w.attempt == 0 and until_stopped() or nil
  end,
  main = function(run)
    check.await "all passed"
    equal(#run:restart(own "w"), 3)
  end,
}

cases["a spare joins its group's barrier and team as any replacement does"] = {
  count = 2,
  alone = true,
  spares = 1,
  restart = "worker",
  run = function(w)
    if w.rank == 1 and w.attempt == 0 then
      check.await "a spare waits"
      coord.call("main", "kill")
      coord.serve()
    end
    coord.barrier(own "both"):wait()
    local x = check.filled(w.rank + 1, 1, "f64")
    coord.team(own "w"):allreduce(x, "sum")
    equal(x[1], 3.0)
    return w.pid
  end,
  main = function(run)
    while not (run:spares(own "w")[1] or {}).ready do
      coord.sleep(0.001)
    end
    local spare = run:spares(own "w")[1]
    check.tell "a spare waits"
    equal(run:wait(own "w")[2].result, spare.pid)
  end,
}

cases["a group's name and its barriers are free once it has been removed"] = {
  count = 2,
  run = function(w)
    equal({ coord.barrier(own "step"):wait(), w.attempt }, { 1, 0 })
  end,
  main = function(run)
    run:wait(own "w")
    run:remove(own "w")
    raises("not_found", run.scale, run, own "w", 1)
    local config = { case = "a group's name and its barriers are free once it has been removed" }
    config.group = "w"
    run:start(own "w", { like = "template", count = 3, config = config })
  end,
}

return cases
