local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

local store = coord.store

-- How each kind is made, an option that would differ, and a wait that cannot end by itself.
local KINDS = {
  barrier = { { parties = 2 }, { parties = 3 }, "wait" },
  flags = { { rows = 2, cols = 2 }, { init = true }, "take", 0, 0 },
  counters = { { size = 2 }, { size = 3 }, "wait_min", 1 },
  buffer = { { slots = 2 }, { slots = 3 }, "get", 0 },
  queue = { { capacity = 2 }, { capacity = 3 }, "lease" },
}

local function waiter(kind)
  local object = coord[kind](own(kind), KINDS[kind][1])
  return function(options)
    local args = { table.unpack(KINDS[kind], 4) }
    args[#args + 1] = options
    return object[KINDS[kind][3]](object, table.unpack(args))
  end,
    object
end

-- Every wait that depends on nobody, as a function of its options.
local function open_waits()
  local waits, full = {}, coord.queue(own "full", { capacity = 1 })
  pcall(full.put, full, 1, { timeout = 0 })
  for kind in pairs(KINDS) do
    waits[#waits + 1] = kind ~= "barrier" and waiter(kind) or nil
  end
  waits[#waits + 1] = function(options)
    return full:put(2, options)
  end
  waits[#waits + 1] = function(options)
    return store:wait(own "never", options)
  end
  return waits
end

for kind, facts in pairs(KINDS) do
  local open = coord[kind]

  cases[kind .. ": an option that is given must agree"] = function()
    equal(tostring(open(own "x", facts[1])), ("%s '%s'"):format(kind, own "x"))
    open(own "x", facts[1])
    open(own "x")
    raises("mismatch: " .. next(facts[2]), open, own "x", facts[2])
    local other = kind == "queue" and coord.buffer or coord.queue
    raises("mismatch: " .. kind, other, own "x")
  end

  cases[kind .. ": an open without options waits for the creator"] = {
    main = function()
      raises("timeout: to be created", open, own "x", { timeout = check.BRIEF })
      local opening = check.pending(open(own "x", { async = true }))
      check.tell "waiting"
      opening:wait():destroy()
    end,
    run = function()
      check.await "waiting"
      open(own "x", facts[1])
    end,
  }

  cases[kind .. ": destroy ends its waits, and frees its name"] = function()
    local wait, object = waiter(kind)
    local waiting = check.pending(wait { async = true })
    open(own(kind)):destroy()
    check.fails("closed: destroyed", waiting)
    coord.counters(own(kind), { size = 9 })
    raises("closed: destroyed", wait)
    raises("closed", object.destroy, object)
  end

  cases[kind .. ": sizes are whole and at least 1, and a refused open makes nothing"] = function()
    for option in pairs(facts[1]) do
      for _, size in ipairs { 0, -1, 1.5, "2", math.huge, {} } do
        local options = { rows = facts[1].rows, cols = facts[1].cols }
        options[option] = size
        raises("invalid: " .. option, open, own "x", options)
      end
    end
    open(own "x", facts[1])
    raises("invalid: empty", open, "", facts[1])
    raises("invalid: string", open, facts[1])
    raises("invalid: table", open, own "y", 2)
  end

  cases[kind .. ": misspelt options and methods name the nearest"] = function()
    local wait, object = waiter(kind)
    local option, method = next(facts[1]), facts[3]
    raises(("invalid: did you mean '%s'"):format(option), open, own "x", { [option .. "z"] = 1 })
    raises("invalid: did you mean 'timeout'", wait, { timout = 1 })
    raises("invalid: it has: timeout, async", wait, { banana = 1 })
    raises("invalid: have names", wait, { 5 })
    raises("invalid: { timeout = 5 }", wait, 5)
    raises("invalid: colon", object[method])
    raises(("invalid: did you mean '%s'"):format(method), function()
      return object[method .. "x"]
    end)
    for _, timeout in ipairs { -1, 0 / 0, "1" } do
      raises("invalid: timeout", wait, { timeout = timeout })
    end
    raises("invalid: async", wait, { async = 1 })
  end

  cases[kind .. ": a wait can time out or be cancelled, and outlives its handle"] = function()
    local wait = waiter(kind)
    local began = coord.now()
    equal(raises("timeout: " .. own(kind), wait, { timeout = check.BRIEF }).missing, {})
    assert(coord.now() - began >= check.BRIEF - 1e-6)
    check.fails("timeout", wait { timeout = 0, async = true })
    local waiting = waiter(kind) { timeout = math.huge, async = true }
    collectgarbage()
    check.pending(waiting):cancel()
    check.fails("cancelled", waiting)
    local distant = check.pending(wait { timeout = 1e300, async = true })
    open(own(kind)):destroy()
    check.fails("closed", distant)
  end
end

cases["a method takes only its own kind of object"] = function()
  local queue, buffer = coord.queue(own "q", { capacity = 1 }), coord.buffer(own "m", { slots = 1 })
  raises("invalid: needs a queue", queue.get, buffer)
  raises("invalid: colon", queue.get, check.filled(0))
  raises("invalid: too many", queue.size, queue, nil, 1)
  raises("invalid: coord.store:get", store.get, own "k")
  raises("invalid: did you mean 'barrier'", function()
    return coord.barier
  end)
end

cases["a barrier's members must agree, and must exist"] = {
  count = 2,
  run = function()
    coord.barrier(own "b", { members = own "w" })
    coord.barrier(own "b", { members = check.ranks(1, 0) })
    raises("mismatch: members", coord.barrier, own "b", { members = own "w/0" })
    raises("mismatch: parties", coord.barrier, own "b", { parties = 2 })
    raises("not_found: nobody", coord.barrier, own "c", { members = "nobody" })
    raises("not_found: has 2", coord.barrier, own "c", { members = own "w/2" })
    raises("invalid: selector", coord.barrier, own "c", { members = 2 })
    raises("invalid: not both", coord.barrier, own "c", { members = own "w", parties = 2 })
    coord.barrier(own "b"):wait()
  end,
}

cases["a call that has succeeded stays a success when it is cancelled"] = function()
  local queue = coord.queue(own "q", { capacity = 1 })
  local getting = queue:get { async = true }
  queue:put("a", { async = true })
  getting:cancel()
  equal({ getting:wait(), queue:size() }, { "a", 0 })
end

cases["a call that is cancelled first has no effect"] = function()
  local queue = coord.queue(own "q", { capacity = 1 })
  local getting = queue:get { async = true }
  getting:cancel()
  queue:put("a")
  check.fails("cancelled", getting)
  equal(queue:size(), 1)
end

cases["a cancelled task keeps what its call has got, and fails at its next"] = function()
  local queue, got = coord.queue(own "q", { capacity = 1 }), nil
  local task = coord.spawn(function()
    got = queue:get()
    queue:put("too late")
  end)
  check.pending(task)
  queue:put("a", { async = true })
  task:cancel()
  check.fails("cancelled", task)
  equal({ got, queue:size() }, { "a", 0 })
end

cases["thousands of calls in flight take effect in the order they were made"] = function()
  local counters, calls = coord.counters(own "n", { size = 1 }), {}
  for i = 1, 5000 do
    calls[i] = counters:add(0, 1, { async = true })
  end
  for i = 1, 5000 do
    equal(calls[i]:wait(), i)
  end
end

cases["a wait depends on nobody, or with from on all the named"] = {
  count = 2,
  alone = true,
  ends = { [0] = "error" },
  run = function(w)
    check.await("end " .. w.rank)
    return w.rank == 0 and check.die()
  end,
  main = function(run)
    local free, first, both = {}, {}, {}
    for i, wait in ipairs(open_waits()) do
      local late = raises("timeout", wait, { from = own "w", timeout = 0 })
      equal(late.missing, check.ranks(0, 1))
      raises("not_found", wait, { from = "nobody" })
      raises("invalid: selector", wait, { from = 0 })
      free[i] = wait { async = true }
      first[i] = wait { from = own "w/0", async = true }
      both[i] = wait { from = own "w", async = true }
    end
    check.tell "end 0"
    for i in ipairs(first) do
      equal(check.fails("peer_lost: SIGKILL", first[i]).worker, own "w/0")
      check.pending(both[i])
    end
    check.tell "end 1"
    run:wait(own "w")
    for i in ipairs(both) do
      equal(check.fails("peer_lost", both[i]).worker, own "w/0")
      check.pending(free[i]):cancel()
    end
  end,
}

cases["from keeps waiting for a replacement"] = {
  restart = "worker",
  run = function(w)
    check.await "waiting"
    store:put(own "k", w.attempt == 0 and check.die() or w.attempt)
  end,
  main = function()
    local waiting = check.pending(store:wait(own "k", { from = own "w", async = true }))
    check.tell "waiting"
    equal(waiting:wait(), 1)
  end,
}

cases["a worker's end is seen after all of its completed calls"] = {
  count = 4,
  alone = true,
  ends = { [1] = "error", [3] = "error" },
  run = function(w)
    local queue = coord.queue(own "q", { capacity = 100 })
    for i = 1, 25 do
      queue:put(check.filled(1, i % 8 == 1 and 100000 or 1))
    end
    return w.rank == 1 and check.die() or w.rank == 3 and check.fail()
  end,
  main = function()
    local queue = coord.queue(own "q")
    for _ = 1, 100 do
      queue:get { from = own "w" }
    end
    raises("peer_lost", queue.get, queue, { from = own "w" })
  end,
}

cases["a worker that works on after the others have ended still has every service"] = {
  count = 3,
  run = function(w)
    local queue = coord.queue(own "q", { capacity = 2 })
    if w.rank > 0 then
      return queue:put(w.rank)
    end
    raises("peer_lost", store.wait, store, own "never", { from = own "w" })
    equal(queue:get() + queue:get(), 3)
    equal(coord.call(own "service", "echo", "still here"), "still here")
  end,
  groups = {
    service = {
      daemon = true,
      run = function()
        coord.handle("echo", tostring)
        coord.serve()
      end,
    },
  },
}

cases["a stop ends every wait, and what needs no waiting still works"] = {
  ends = { [0] = "interrupted" },
  run = function()
    local waits, calls = open_waits(), { coord.sleep(math.huge, { async = true }) }
    for _, wait in ipairs(waits) do
      calls[#calls + 1] = wait { async = true }
    end
    calls[#calls + 1] = coord.call("main", own "never", nil, { async = true })
    calls[#calls + 1] = coord.call_all("main", own "never", nil, { async = true })
    equal(coord.stopping(), false)
    check.tell "waiting"
    check.fails("stopped", coord.future())
    equal(coord.stopping(), true)
    for _, call in ipairs(calls) do
      check.fails("stopped", call)
    end
    for _, wait in ipairs(waits) do
      raises("stopped", wait)
    end
    raises("stopped", coord.sleep, 1000)
    coord.serve()
    coord.queue(own "queue"):put("saved")
  end,
  main = function(run)
    check.await "waiting"
    run:stop(own "w")
    equal(coord.queue(own "queue"):get { timeout = 0 }, "saved")
  end,
}

return cases
