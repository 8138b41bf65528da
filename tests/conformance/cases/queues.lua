local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

local open = check.queue

cases["items leave in the order they came, nil and false among them"] = function()
  local queue = open(4, "a", false)
  queue:put(nil)
  queue:put("d")
  equal(queue:size(), 4)
  equal({ queue:get(), queue:get(), queue:get(), queue:get() }, { "a", false, nil, "d" })
  equal(queue:size(), 0)
end

cases["a put that times out on a full queue has no effect"] = function()
  local queue = open(1, "a")
  raises("timeout: size 1 of 1", queue.put, queue, "b", { timeout = check.BRIEF })
  raises("timeout", queue.put, queue, "c", { timeout = 0 })
  equal(queue:get(), "a")
  raises("timeout", queue.get, queue, { timeout = 0 })
end

cases["waiting writers and readers are served in turn"] = function()
  local queue, calls = open(1, 0), {}
  for i = 1, 5 do
    calls[i] = queue:put(i, { async = true })
  end
  calls[1]:cancel()
  equal({ queue:get(), queue:get(), queue:get(), queue:get(), queue:get() }, { 0, 2, 3, 4, 5 })
  for i = 1, 3 do
    calls[i] = queue:get { async = true }
  end
  calls[2]:cancel()
  queue:put("a")
  queue:put("b")
  equal({ calls[1]:wait(), calls[3]:wait() }, { "a", "b" })
end

cases["a leased item takes room until it is acknowledged"] = function()
  local queue = open(1, "a")
  local item, ticket = queue:lease()
  equal({ item, queue:size() }, { "a", 1 })
  raises("timeout: 1 leased", queue.get, queue, { timeout = 0 })
  local putting = check.pending(queue:put("b", { async = true }))
  queue:ack(ticket)
  putting:wait()
  equal(queue:get(), "b")
end

cases["a released item returns to the front, and its ticket is spent"] = function()
  local queue = open(3, "a", "b")
  local _, first = queue:lease()
  queue:release(first)
  local item, second = queue:lease()
  equal(item, "a")
  for _, ticket in ipairs { first, 0, -1, math.maxinteger } do
    raises("not_found: ticket", queue.ack, queue, ticket)
    raises("not_found: ticket", queue.release, queue, ticket)
  end
  queue:ack(second)
  raises("not_found", queue.ack, queue, second)
  equal({ queue:size(), queue:get() }, { 1, "b" })
end

cases["another queue's ticket acknowledges nothing"] = function()
  local queue, other = open(1, "a"), coord.queue(own "other", { capacity = 1 })
  other:put("b")
  local _, ticket = queue:lease()
  local _, others = other:lease()
  raises("not_found", queue.ack, queue, others)
  queue:release(ticket)
  equal(queue:get(), "a")
end

cases["after close, writers fail at once and readers when nothing is queued or leased"] = function()
  local queue = open(2, "a", "b")
  local putting = queue:put("c", { async = true })
  queue:close()
  queue:close()
  check.fails("closed", putting)
  raises("closed", queue.put, queue, "d")
  equal(queue:get(), "a")
  local _, ticket = queue:lease()
  local leasing = queue:lease { async = true }
  local readers = { queue:get { async = true }, check.pending(queue:lease { async = true }) }
  queue:release(ticket)
  local item, again = leasing:wait()
  equal(item, "b")
  check.pending(readers[1])
  queue:ack(again)
  check.fails("closed", readers[1])
  check.fails("closed", readers[2])
end

for how, ending in pairs { returns = tostring, raises = check.fail, ["is killed"] = check.die } do
  cases["the leases of a holder that " .. how .. " return to the front, in order"] = {
    ends = { [0] = how ~= "returns" and "error" or nil },
    run = function()
      local queue = open(5, "a", "b", "c", "d", "e")
      queue:get()
      queue:lease()
      queue:ack(select(2, queue:lease()))
      queue:lease()
      ending(0)
    end,
    main = function(run)
      run:wait(own "w")
      local queue = open(5)
      equal({ queue:size(), queue:get(), queue:get(), queue:get() }, { 3, "b", "d", "e" })
    end,
  }
end

cases["a dead worker's waiting calls take and give nothing"] = {
  ends = { [0] = "error" },
  run = function()
    coord.queue(own "empty", { capacity = 1 }):get { async = true }
    check.pending(open(1, "a"):put("b", { async = true }))
    check.die()
  end,
  main = function(run)
    run:wait(own "w")
    local queue, empty = open(1), coord.queue(own "empty")
    empty:put("c")
    equal({ queue:get(), queue:size(), empty:size() }, { "a", 0, 1 })
  end,
}

local function persist(random, call, ...)
  local args = { ... }
  while true do
    args[select("#", ...) + 1] = { timeout = (random(4) - 1) * 5e-5 }
    local done, result = pcall(call, table.unpack(args))
    if done or result.code ~= "timeout" then
      return done, result
    end
    coord.sleep(1e-4)
  end
end

cases["under racing timeouts each item arrives once, in its producer's order"] = {
  count = 4,
  run = function(w)
    local queue, random, got, last = open(2), check.random(w.rank), {}, { [0] = 0, 0 }
    for i = 1, w.rank < 2 and 80 or 0 do
      assert(persist(random, queue.put, queue, { w.rank, i }))
    end
    if w.rank < 2 then
      return coord.store:add(own "finished", 1) == 2 and queue:close() or {}
    end
    while true do
      local done, item = persist(random, queue.get, queue)
      if not done then
        equal(item.code, "closed")
        return got
      end
      assert(item[2] > last[item[1]])
      last[item[1]], got[#got + 1] = item[2], item[1] * 80 + item[2]
    end
  end,
  main = function(run)
    local all = {}
    for _, worker in ipairs(run:wait(own "w")) do
      table.move(worker.result, 1, #worker.result, #all + 1, all)
    end
    table.sort(all)
    for i = 1, 161 do
      equal(all[i], i <= 160 and i or nil)
    end
  end,
}

cases["stages pass every item on, in order, until their source closes"] = function()
  local source, middle = open(2), coord.queue(own "middle", { capacity = 1 })
  local seen = {}
  local doubling = coord.stage(source, function(item)
    return 2 * item
  end, middle)
  local keeping = coord.stage(middle, function(item)
    seen[#seen + 1] = item
  end)
  for i = 1, 6 do
    source:put(i)
  end
  source:close()
  doubling:wait()
  middle:close()
  keeping:wait()
  equal(seen, { 2, 4, 6, 8, 10, 12 })
end

cases["a stage whose function raises fails, and its item is not lost"] = function()
  local source = open(3, 1, 2, 3)
  local stage = coord.stage(source, function(item)
    assert(item ~= 2, "no twos")
  end)
  assert(select(2, pcall(stage.wait, stage)):find("no twos"))
  equal({ source:size(), source:get { timeout = 0 } }, { 2, 2 })
end

cases["a stage that cannot pass its result on gives the item back"] = function()
  local source, sink = open(1, "a"), coord.queue(own "sink", { capacity = 1 })
  check.fails("invalid: cannot be sent", coord.stage(source, coroutine.running, sink))
  sink:close()
  check.fails("closed: " .. own "sink", coord.stage(source, string.upper, sink))
  equal(source:get { timeout = 0 }, "a")
end

cases["a cancelled stage gives its item back, whatever its function then does"] = function()
  local source = open(1, "a")
  for _, after in ipairs { coord.sleep, error } do
    local stage
    stage = coord.stage(source, function()
      stage:cancel()
      after(math.huge)
    end)
    equal(pcall(stage.wait, stage), false)
    equal(source:size(), 1)
    source:release(select(2, source:lease { timeout = 0 }))
  end
end

cases["a stage that is cancelled as it passes an item on does not repeat it"] = function()
  local source, sink = open(1, "a"), coord.queue(own "sink", { capacity = 1 })
  local stage
  stage = coord.stage(source, function(item)
    coord.spawn(stage.cancel, stage)
    return item
  end, sink)
  check.fails("cancelled", stage)
  equal(source:size() + sink:size(), 1)
end

cases["a stage takes queues and a function"] = function()
  local queue = open(1)
  raises("invalid: queues", coord.stage, own "q", print)
  raises("invalid: queues", coord.stage, nil, print, queue)
  raises("invalid: queues", coord.stage, queue, print, coord.counters(own "n", { size = 1 }))
  raises("invalid: function", coord.stage, queue, queue)
end

cases["a stage that fails with nobody waiting fails its worker"] = {
  ends = { [0] = "error" },
  run = function()
    coord.stage(open(1, "a"), check.fail)
    coord.sleep(math.huge)
  end,
  main = function(run)
    run:wait(own "w")
    equal(open(1):get { timeout = 0 }, "a")
  end,
}

return cases
