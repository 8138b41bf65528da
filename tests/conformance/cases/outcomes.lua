local check = require "check"
local coord = require "coord"

local equal, own = check.equal, check.own
local cases = {}

local open = check.queue

local function arrived(call)
  coord.wait { call }
  return call
end

cases["items that cancelled gets were given go back to the front, in their order"] = function()
  local large = coord.tensor("u8", { 1 << 20 }):fill(7)
  local queue, calls = open(3, "a", large, "c"), {}
  for i = 1, 3 do
    calls[i] = arrived(queue:get { async = true })
  end
  for _, item in ipairs { "d", "e", "f" } do
    queue:put(item)
  end
  queue:close()
  for _, i in ipairs { 2, 1, 3 } do
    calls[i]:cancel()
  end
  equal(queue:size(), 6)
  equal({ queue:get(), queue:get():sum(), queue:get(), queue:get() }, { "a", 7 << 20, "c", "d" })
  check.fails("cancelled", calls[2])
end

cases["a cancelled get that is waited for at once keeps its item"] = function()
  local queue = open(1, "a")
  local call = arrived(queue:get { async = true })
  call:cancel()
  equal({ call:wait(), queue:size(), call:wait() }, { "a", 0, "a" })
end

cases["a cancelled lease is released"] = function()
  local queue = open(1, "a")
  arrived(queue:lease { async = true }):cancel()
  equal(queue:get { timeout = 0 }, "a")
end

cases["flags that a cancelled take had cleared are set again"] = function()
  local flags = coord.flags(own "f", { rows = 2, cols = 2, init = true })
  arrived(flags:take({ 0, 1 }, 0, { async = true })):cancel()
  equal(flags:get({ 0, 1 }, { 0, 1 }), true)
  flags:clear(0, { 0, 1 })
  arrived(flags:take({ 0, 1 }, 1, { async = true, any = true })):cancel()
  equal({ flags:get(0, 1), flags:get(1, 1) }, { false, true })
end

cases["an item goes back while the worker that cancelled its get waits for something else"] = {
  count = 2,
  run = function(w)
    local queue, barrier = open(1), coord.barrier(own "b")
    if w.rank == 0 then
      queue:put("a")
      local call = queue:get { async = true }
      barrier:wait()
      local done = barrier:wait { async = true }
      call:cancel()
      return done:wait() and nil
    end
    barrier:wait()
    equal(queue:get(), "a")
    barrier:wait()
  end,
}

cases["items that a worker has not read go back at its end"] = {
  count = 2,
  run = function(w)
    local queue = open(2)
    if w.rank == 0 then
      queue:put("a")
      queue:put("b")
      arrived(queue:get { async = true })
      queue:get { async = true }
      coord.store:put(own "asked", true)
    else
      coord.store:wait(own "asked")
      equal({ queue:get(), queue:get() }, { "a", "b" })
    end
  end,
}

cases["a worker ends only once its asynchronous writes have been taken"] = {
  count = 2,
  run = function(w)
    local queue, heard = open(1), 0
    if w.rank == 0 then
      for item = 1, 5 do
        queue:put(item, { async = true })
        coord.call(own "w/1", own "hear", item, { async = true })
      end
      return coord.store:put(own "returning", true)
    end
    coord.store:wait(own "returning")
    for item = 1, 5 do
      equal(queue:get(), item)
    end
    local all = coord.future()
    coord.handle(own "hear", function(item)
      heard = heard + item
      return heard == 15 and all:resolve()
    end)
    all:wait()
  end,
}

cases["an asynchronous write that has failed unseen fails its worker"] = {
  ends = { [0] = "error" },
  run = function()
    local queue = open(1)
    queue:close()
    arrived(queue:put("late", { async = true }))
  end,
}

cases["one failure that is raised stands for the others of its batch"] = function()
  local queue, puts = open(1, 0), {}
  for item = 1, 3 do
    puts[item] = queue:put(item, { async = true })
  end
  queue:close()
  check.fails("closed", puts[1])
end

cases["a failure that is raised does not stand for later writes"] = {
  ends = { [0] = "error" },
  run = function()
    local queue = open(1)
    queue:close()
    check.raises("closed", queue.put, queue, 1)
    queue:put(2, { async = true })
  end,
}

cases["a failed write that has been waited for or cancelled fails nobody"] = function()
  local queue = open(1)
  queue:close()
  check.fails("closed", queue:put("late", { async = true }))
  arrived(queue:put("late", { async = true })):cancel()
  coord.queue(own "full", { capacity = 1 }):put(1)
  coord.queue(own "full"):put(2, { async = true }):cancel()
end

return cases
