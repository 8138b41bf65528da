local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

local function echo(args)
  return args
end

-- A case in which `client` runs, in a worker and in main at once, against servers that stay up.
local function with_servers(count, handlers, client)
  return {
    count = count,
    daemon = true,
    run = function()
      for method, handler in pairs(handlers) do
        coord.handle(method, handler)
      end
      coord.serve()
    end,
    main = function()
      client()
    end,
    groups = { client = { run = client } },
  }
end

cases["a call returns its handler's value, and the handler is told the caller"] = with_servers(2, {
  who = function(args, caller)
    return { args, caller, coord.self().name }
  end,
  nothing = function() end,
}, function()
  equal(coord.call(own "w/1", "who", 5), { 5, coord.self().name, own "w/1" })
  equal(select("#", coord.call(own "w/0", "nothing")), 1)
end)

cases["a batch keeps its order and each call's own outcome, whatever their sizes"] = with_servers(
  2,
  {
    stamp = (function()
      local last = {}
      return function(args, caller)
        equal(args.number, (last[caller] or 0) + 1)
        last[caller] = args.number
        assert(args.number % 50 ~= 0, "a round number")
        return args.text
      end
    end)(),
  },
  function()
    local sent = {}
    for number = 1, 600 do
      local text = ("x"):rep(number % 97 == 0 and 20000 or number % 250)
      for rank = 0, 1 do
        local args, options = { number = number, text = text }, { async = true, more = true }
        sent[#sent + 1] = { coord.call(own("w/" .. rank), "stamp", args, options), number, text }
      end
    end
    for _, each in ipairs(sent) do
      local call, number, text = table.unpack(each)
      if number % 50 == 0 then
        raises("remote: a round number", call.wait, call)
      else
        equal(call:wait(), text)
      end
    end
    raises("not_found: 'other'", coord.call, own "w/0", "other", nil, { more = true })
  end
)

cases["a method's name may be of any length"] = with_servers(1, {
  [("m"):rep(150)] = echo,
  [("m"):rep(191)] = echo,
  [("m"):rep(192)] = echo,
}, function()
  for _, size in ipairs { 150, 191, 192 } do
    equal(coord.call(own "w/0", ("m"):rep(size), size), size)
  end
end)

cases["a call names one worker that exists, and a method"] = with_servers(2, {}, function()
  raises("not_found: nobody", coord.call, "nobody/0", "echo")
  raises("not_found: has 2", coord.call, own "w/2", "echo")
  raises("invalid: name one worker", coord.call, own "w", "echo")
  raises("invalid: `worker`", coord.call, 0, "echo")
  raises("invalid: `method`", coord.call, own "w/0")
  raises("invalid: cannot be sent", coord.call, own "w/0", "echo", print)
  raises("invalid: 'timeout'", coord.call, own "w/0", "echo", nil, { timeot = 1 })
  equal(raises("not_found: 'echo'", coord.call, own "w/0", "echo").worker, own "w/0")
end)

cases["a handler that raises is a remote error, and its worker lives on"] = with_servers(1, {
  echo = echo,
  raise = function(problem)
    error(problem)
  end,
  late = function()
    coord.store:wait(own "never", { timeout = 0 })
  end,
  unsendable = coroutine.running,
}, function()
  local problem = raises("remote: out of cheese", coord.call, own "w", "raise", "out of cheese")
  equal(problem.worker, own "w/0")
  assert(problem.traceback:find("rpc%.lua:%d+"), problem.traceback)
  raises("remote: busy: later", coord.call, own "w", "raise", { code = "busy", message = "later" })
  raises("remote: reason", coord.call, own "w", "raise", { reason = 7 })
  raises("remote: nil", coord.call, own "w", "raise")
  raises("remote: after", coord.call, own "w", "raise", "\xff%s\0after")
  raises("remote: xxxx", coord.call, own "w", "raise", ("x"):rep(100000))
  raises("remote: timeout: timed out", coord.call, own "w", "late")
  raises("remote: cannot be sent", coord.call, own "w", "unsendable")
  equal(coord.call(own "w", "echo", 1), 1)
end)

cases["a worker can call itself, and a second handler of one name is refused"] = function(w)
  coord.handle(own "factorial", function(n)
    return n == 0 and 1 or n * coord.call(w.name, own "factorial", n - 1)
  end)
  raises("exists", coord.handle, own "factorial", echo)
  raises("invalid: function", coord.handle, own "x")
  raises("invalid: empty", coord.handle, "", echo)
  raises("invalid: coord's own", coord.handle, "coord.ping", echo)
  equal(coord.call(w.name, own "factorial", 10), 3628800)
end

cases["each request is a task of its own"] = with_servers(1, {
  wait = check.await,
  release = check.tell,
}, function()
  local event = coord.self().name
  local waiting = coord.call(own "w", "wait", event, { async = true })
  coord.call(own "w", "release", event)
  equal(waiting:wait(), event)
end)

cases["one caller's calls begin in order, whatever their size"] = {
  count = 2,
  run = function(w)
    local count, calls = 0, {}
    coord.handle("next", function()
      count = count + 1
      return count
    end)
    for i = 1, 300 do
      local padding = ("x"):rep(i % 50 == 1 and 300000 or i)
      calls[i] = coord.call(own("w/" .. 1 - w.rank), "next", padding, { async = true })
    end
    for i = 1, 300 do
      equal(calls[i]:wait(), i)
    end
    coord.barrier(own "end"):wait()
  end,
}

cases["a call waits for a worker that is yet to register the method"] = {
  run = function()
    coord.handle("ping", echo)
    check.await "register"
    coord.handle("late", check.tell)
    check.await "end"
  end,
  main = function()
    equal(raises("timeout", coord.call, own "w", "no", 0, { timeout = 0 }).missing, check.ranks(0))
    local waiting = coord.call(own "w", "late", "kept", { async = true })
    local late = raises("timeout", coord.call, own "w", "late", "withdrawn", { timeout = 0.05 })
    equal(late.missing, check.ranks(0))
    local cancelled = coord.call(own "w", "late", "cancelled", { async = true })
    cancelled:cancel()
    check.fails("cancelled", cancelled)
    coord.call(own "w", "ping")
    check.tell "register"
    waiting:wait()
    coord.call(own "w", "late", "last")
    equal(coord.store:list(own "events/withdrawn"), {})
    equal(coord.store:list(own "events/cancelled"), {})
    check.tell "end"
  end,
}

cases["serve refuses the calls that were waiting for an unknown method"] = {
  daemon = true,
  run = function()
    coord.handle("ping", echo)
    check.await "serve"
    coord.serve()
    check.tell "returned"
  end,
  main = function(run)
    local waiting = coord.call(own "w", "unknown", nil, { async = true })
    coord.call(own "w", "ping")
    check.pending(waiting)
    check.tell "serve"
    check.fails("not_found", waiting)
    run:stop(own "w")
    equal(coord.store:get(own "events/returned"), true)
  end,
}

cases["a call that is given up has run once, and its late answer is dropped"] = with_servers(1, {
  echo = echo,
  slow = function(_, caller)
    coord.store:add(own(caller), 1)
    return check.await(caller)
  end,
}, function()
  local name = coord.self().name
  coord.call(own "w", "echo")
  local slow = coord.call(own "w", "slow", nil, { async = true })
  coord.store:wait(own(name))
  slow:cancel()
  check.fails("cancelled", slow)
  check.tell(name, "late")
  for i = 1, 20 do
    equal(coord.call(own "w", "echo", i), i)
  end
  equal(coord.store:get(own(name)), 1)
end)

local function dying_server(w)
  coord.handle("fatal", function()
    coord.store:add(own "calls", 1)
    check.die()
  end)
  coord.handle("attempt", function()
    return w.attempt
  end)
  coord.serve()
end

cases["a server killed in a call is peer_lost, and the call is not repeated"] = {
  daemon = true,
  restart = "worker",
  run = dying_server,
  groups = {
    client = {
      run = function()
        for attempt = 1, 3 do
          equal(raises("peer_lost: 'fatal'", coord.call, own "w", "fatal").worker, own "w/0")
          equal(coord.call(own "w", "attempt"), attempt)
          equal(coord.store:get(own "calls"), attempt)
        end
      end,
    },
  },
}

cases["a call to a worker that has ended for good is peer_lost"] = {
  ends = { [0] = "error" },
  run = dying_server,
  main = function()
    raises("peer_lost", coord.call, own "w", "fatal")
    equal(raises("peer_lost", coord.call, own "w", "attempt").worker, own "w/0")
  end,
}

cases["a worker that returns fails the calls that it has not answered"] = {
  count = 2,
  run = function(w)
    if w.rank == 1 then
      local done = coord.future()
      coord.handle("last", function()
        done:resolve()
        coord.sleep(math.huge)
      end)
      return done:wait()
    end
    local unknown = coord.call(own "w/1", "unknown", nil, { async = true })
    raises("peer_lost", coord.call, own "w/1", "last")
    check.fails("peer_lost", unknown)
  end,
}

cases["an answer that is given just before its worker returns arrives"] = {
  count = 8,
  run = function(w)
    if w.rank % 2 == 0 then
      return equal(#coord.call(own("w/" .. w.rank + 1), "last"), 1 << 7 * (w.rank // 2))
    end
    local done = coord.future()
    coord.handle("last", function()
      done:resolve()
      return ("x"):rep(1 << 7 * (w.rank // 2))
    end)
    done:wait()
  end,
}

cases["a server outlives a caller that dies in a call"] = {
  daemon = true,
  run = function()
    coord.handle("slow", function()
      check.tell "called"
      check.await "dead"
      return check.filled(1, 100000)
    end)
    coord.serve()
  end,
  main = function(run)
    run:wait(own "client")
    check.tell "dead"
    equal(coord.call(own "w", "slow"):sum(), 100000.0)
  end,
  groups = {
    client = {
      ends = { [0] = "error" },
      run = function()
        coord.call(own "w", "slow", nil, { async = true })
        check.await "called"
        check.die()
      end,
    },
  },
}

cases["call_all answers in the selector's order, with shared or own arguments"] = with_servers(3, {
  echo = echo,
}, function()
  local replies = coord.call_all(own "w", "echo", "all", { each = { [own "w/1"] = false } })
  equal(replies, {
    { worker = own "w/0", ok = true, value = "all" },
    { worker = own "w/1", ok = true, value = false },
    { worker = own "w/2", ok = true, value = "all" },
  })
  replies = coord.call_all({ own "w/2", own "?/*" }, "echo", nil, { async = true }):wait()
  equal({ #replies, replies[1].worker, replies[2].worker }, { 3, own "w/2", own "w/0" })
  equal({ coord.call_all("nobody*", "echo"), coord.call_all({}, "echo") }, { {}, {} })
  raises("not_found", coord.call_all, "nobody", "echo")
  raises("invalid: does not choose", coord.call_all, own "w", "echo", 1, { each = { main = 1 } })
  raises("invalid: `each`", coord.call_all, own "w", "echo", 1, { each = { 1, 2, 3 } })
  raises("invalid: `each`", coord.call_all, own "w", "echo", 1, { each = { [0] = 1 } })
end)

cases["each reply of call_all stands alone"] = {
  count = 4,
  alone = true,
  daemon = true,
  ends = { [2] = "error" },
  run = function(w)
    coord.handle("work", ({ [0] = echo, check.fail, check.die })[w.rank] or echo)
    coord.handle("hang", w.rank == 0 and check.await or echo)
    if w.rank == 3 then
      return coord.sleep(math.huge)
    end
    coord.serve()
  end,
  main = function()
    local replies = coord.call_all(own "w", "work", 1)
    equal(
      { replies[1].value, replies[2].ok, replies[3].ok, replies[4].value },
      { 1, false, false, 1 }
    )
    assert(raises("remote: deliberate", error, replies[2].error).traceback)
    equal(raises("peer_lost", error, replies[3].error).worker, own "w/2")
    replies = coord.call_all(check.ranks(0, 2), "hang", "never", { timeout = 0.2 })
    equal(raises("timeout", error, replies[1].error).missing, check.ranks(0))
    equal(replies[2].ok, false)
    local all = check.pending(coord.call_all(own "w", "hang", "never", { async = true }))
    all:cancel()
    check.fails("cancelled", all)
  end,
}

return cases
