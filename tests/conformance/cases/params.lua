local check = require "check"
local coord = require "coord"
local tables = require "tables"

local equal, own, raises = check.equal, check.own, check.raises
local keys, floats, open, served = tables.keys, tables.floats, tables.open, tables.served
local cases = {}

local function pulled(p, list)
  return p:pull(keys(list)):totable()
end

-- ps-lite's check: 10,000 keys a worker over the whole range, and about 10 pushes in flight.
cases.fifty_pushes_and_fifty_pushpulls_add_up_exactly = served {
  count = 2,
  run = function(w)
    local p, random = open(), check.random(w.rank + 7)
    local k, v = coord.tensor("u64", { 10000 }), coord.tensor("f32", { 10000 })
    for i = 1, #k do
      k[i], v[i] = 1844674407370955 * (i - 1) + w.rank, random(1000) - 1
    end
    local pushes = {}
    for i = 1, 50 do
      pushes[i] = p:push(k, v, { async = true })
      if i > 10 then
        pushes[i - 10]:wait()
      end
    end
    coord.wait(pushes, { count = #pushes })
    equal(p:pull(k), v:clone():scale(50))
    local last
    for _ = 1, 50 do
      last = p:pushpull(k, v)
    end
    equal(last, v:clone():scale(100))
  end,
}

cases.keys_are_any_64_bit_values_in_any_order_with_repeats = served {
  servers = 3,
  run = function()
    local p = open()
    local list = { -1, 0, math.mininteger, 5, math.maxinteger, 5, -2, 0, 1 }
    equal(pulled(p, { 0, -1 }), { 0.0, 0.0 })
    p:push(keys(list), floats { 1, 2, 3, 4, 5, 6, 7, 8, 9 })
    equal(pulled(p, list), { 1.0, 10.0, 3.0, 10.0, 5.0, 10.0, 7.0, 10.0, 9.0 })
    equal(pulled(p, { 77, 1, 77 }), { 0.0, 9.0, 0.0 })
    equal(p:pushpull(keys { 5, 5 }, floats { 1, 1 }), floats { 12, 12 })
  end,
}

cases.a_big_push_with_repeats_into_a_table_in_use_loses_nothing = served {
  servers = 1,
  run = function()
    local p, k = open(), coord.tensor("u64", { 90000 })
    for i = 1, #k do
      k[i] = i % 30000
    end
    p:push(keys { 0, 7, -1 }, floats { 10, 20, 30 })
    equal(p:pushpull(k, check.filled(1, #k)):sum(), 3.0 * (#k + 30))
    equal(pulled(p, { 0, 7, -1, 29999, 30000 }), { 13.0, 23.0, 30.0, 3.0, 0.0 })
  end,
}

cases.an_empty_request_completes_at_once_with_no_server = {
  run = function()
    local p = coord.params(own "p", { servers = "main" })
    p:push(keys {}, floats {}, { timeout = 0 })
    equal(p:pull(keys {}, { timeout = 0 }), floats {})
    equal(p:pushpull(keys {}, floats {}, { timeout = 0 }), floats {})
  end,
}

for _, servers in ipairs { 1, 3 } do
  cases[("random_calls_agree_with_a_model_on_%d_servers"):format(servers)] = served {
    servers = servers,
    tables = {
      narrow = { dtype = "i32", width = 3 },
      wide = { dtype = "f64", width = 9 },
      half = { dtype = "f16" },
      ragged = { dtype = "i64", ragged = true },
    },
    run = function(_, options)
      local random = check.random(servers)
      for _, name in ipairs { "narrow", "wide", "half", "ragged" } do
        local p, model, spec = open(name), {}, options[name]
        for _ = 1, 30 do
          local list, values, lengths, expected, sizes = {}, {}, {}, {}, {}
          for i = 1, random(60) do
            local key = (random(300) - 1) << (random(2) - 1) * 55
            list[i], lengths[i] = key, spec.ragged and random(5) - 1 or spec.width or 1
            model[key] = model[key] or {}
            for j = 1, lengths[i] do
              values[#values + 1] = random(19) - 10
              model[key][j] = (model[key][j] or 0) + values[#values]
            end
          end
          for i, key in ipairs(list) do
            table.move(model[key], 1, #model[key], #expected + 1, expected)
            sizes[i] = #model[key]
          end
          local given = { lengths = spec.ragged and floats(lengths, "i64") or nil }
          local got, got_sizes = p:pushpull(keys(list), floats(values, spec.dtype), given)
          equal(got, floats(expected, spec.dtype))
          equal(got_sizes, spec.ragged and floats(sizes, "i64") or nil)
        end
      end
    end,
  }
end

cases.small_dense_keys_and_sparse_ones_spread_evenly = served {
  servers = 4,
  serve = {
    update = function(_, stored)
      stored:fill(coord.self().rank)
    end,
  },
  run = function()
    local p, k = open(), coord.tensor("u64", { 4000 })
    for _, stride in ipairs { 1, 4, 1 << 32, 1 << 52, -1 } do
      for i = 1, #k do
        k[i] = i * stride
      end
      local shares = { 0, 0, 0, 0 }
      for _, rank in ipairs(p:pushpull(k, check.filled(0, #k)):totable()) do
        shares[rank + 1] = shares[rank + 1] + 1
      end
      for _, share in ipairs(shares) do
        check.near(share, 1000, 120)
      end
    end
  end,
}

cases.a_push_takes_its_copy_at_once_and_a_pull_fills_into = served {
  open = { width = 2 },
  run = function()
    local p, k, v = open(), keys { 1, 2, 3 }, floats { 1, 2, 3, 4, 5, 6 }
    local push = p:push(k, v, { async = true })
    k:fill(9)
    v:fill(9)
    local into = coord.tensor("f32", { 3, 2 })
    local first = p:pull(keys { 3, 2, 1 }, { into = into })
    push:wait()
    equal(into:totable(), { 5.0, 6.0, 3.0, 4.0, 1.0, 2.0 })
    p:push(keys { 3 }, floats { 1, 1 })
    equal(first:totable(), into:totable())
  end,
}

cases.assign_keeps_the_last_of_repeats_and_sets_a_ragged_length = served {
  open = { ragged = true },
  serve = { update = "assign" },
  run = function()
    local p = open()
    local function assign(list, values, lengths)
      return { p:pushpull(keys(list), floats(values), { lengths = floats(lengths, "i64") }) }
    end
    equal(assign({ 1, 1 }, { 1, 2, 3, 4, 5 }, { 2, 3 })[1], floats { 3, 4, 5, 3, 4, 5 })
    equal(assign({ 1 }, { 7 }, { 1 }), { floats { 7 }, floats({ 1 }, "i64") })
    equal({ p:pull(keys { 2, 1 }) }, { floats { 7 }, floats({ 0, 1 }, "i64") })
  end,
}

cases.sgd_steps_against_the_gradient = served {
  serve = { update = "sgd", lr = 0.25 },
  run = function()
    equal(open():pushpull(keys { 1, 2, 1 }, floats { 1, -2, 3 }), floats { -1, 0.5, -1 })
  end,
}

cases.adam_steps_each_key_once_a_push_and_counts_its_steps = served {
  open = { dtype = "f64", width = 2 },
  serve = { update = "adam", lr = 0.1, beta1 = 0.8, beta2 = 0.9, eps = 1e-3 },
  run = function()
    local p, random, model = open(), check.random(3), {}
    for _ = 1, 25 do
      local key, a, b = random(4), random(21) - 11, random(21) - 11
      local got = p:pushpull(keys { key, key }, floats({ a, 1, b, 1 }, "f64"))
      local s = model[key] or { t = 0, m = { 0, 0 }, v = { 0, 0 }, x = { 0, 0 } }
      model[key], s.t = s, s.t + 1
      for j, g in ipairs { a + b, 2 } do
        s.m[j], s.v[j] = 0.8 * s.m[j] + 0.2 * g, 0.9 * s.v[j] + 0.1 * g * g
        local scale = math.sqrt(s.v[j] / (1 - 0.9 ^ s.t)) + 1e-3
        s.x[j] = s.x[j] - 0.1 * s.m[j] / (1 - 0.8 ^ s.t) / scale
        check.near(got[j], s.x[j], 1e-12)
      end
    end
  end,
}

cases.a_function_is_called_once_for_a_batch_with_each_key_once = served {
  servers = 1,
  serve = {
    update = function(k, stored, pushed)
      local call = coord.store:add(own "calls", 1) -- it may wait, and no request overtakes it
      coord.store:put(own("batch/" .. call), { k, stored, pushed })
      return pushed:scale(2):axpy(1, stored)
    end,
  },
  run = function()
    local p = open()
    p:push(keys { 9, 0, 9, 4 }, floats { 1, 2, 3, 4 }, { async = true })
    equal(p:pushpull(keys { 4, 5 }, floats { 1, 1 }), floats { 10, 2 })
    equal(coord.store:get(own "calls"), 2)
    equal(
      coord.store:get(own "batch/1"),
      { keys { 9, 0, 4 }, floats { 0, 0, 0 }, floats { 4, 2, 4 } }
    )
  end,
}

cases.a_function_sees_ragged_rows_filled_out_to_one_length = served {
  open = { ragged = true },
  serve = {
    update = function(_, stored, pushed, lengths)
      assert(lengths:sum() == #stored)
      stored:scale(10):axpy(1, pushed)
    end,
  },
  run = function()
    local p = open()
    p:push(keys { 1, 2 }, floats { 1, 2, 3 }, { lengths = floats({ 2, 1 }, "i64") })
    local got = p:pushpull(keys { 1, 2 }, floats { 4, 5, 6 }, { lengths = floats({ 1, 2 }, "i64") })
    equal(got, floats { 14, 20, 35, 6 })
  end,
}

cases.a_failure_of_the_function_goes_to_the_pusher_and_changes_nothing = served {
  servers = 1,
  serve = {
    update = function(k, stored, pushed)
      stored:axpy(1, pushed)
      assert(k[1] ~= 13, "unlucky")
      return ({ [14] = floats { 1, 2, 3 }, [15] = "text", [16] = print })[k[1]]
    end,
  },
  run = function()
    local p = open()
    local problem = raises("remote: unlucky", p.push, p, keys { 13 }, floats { 1 })
    equal(problem.worker, own "s/0")
    assert(problem.traceback:find("params.lua"))
    raises("remote: need 1 values, not 3", p.push, p, keys { 14 }, floats { 1 })
    raises("remote: must be a tensor", p.pushpull, p, keys { 15 }, floats { 1 })
    raises("remote: function", p.push, p, keys { 16 }, floats { 1 })
    p:push(keys { 1 }, floats { 1 })
    equal(pulled(p, { 13, 14, 15, 16, 1 }), { 0.0, 0.0, 0.0, 0.0, 1.0 })
  end,
}

cases.a_server_takes_higher_priorities_first_and_equal_ones_in_order = function(w)
  local p, order = coord.params(own "p", { servers = w.name }), {}
  local pushes = {}
  for key, priority in ipairs { 0, 5, -3, 5, 0, 9 } do
    pushes[key] = p:push(keys { key }, floats { 1 }, { priority = priority, async = true })
  end
  check.pending(pushes[6])
  local serving = p:serve {
    async = true,
    update = function(k)
      order[#order + 1] = k[1]
    end,
  }
  coord.wait(pushes, { count = #pushes })
  equal(order, { 6, 2, 4, 1, 5, 3 })
  p:destroy()
  serving:wait()
  raises("closed: destroyed", p.pull, p, keys { 1 })
end

cases.bad_requests_are_refused_before_anything_is_applied = served {
  tables = { p = { width = 2 }, ragged = { ragged = true } },
  run = function()
    local p, r, k, v = open(), open "ragged", keys { 1, 2 }, floats { 1, 2, 3, 4 }
    local function lengths(list, dtype)
      return { lengths = floats(list, dtype or "i64") }
    end
    raises("mismatch: 2 keys of width 2 need 4 values, not 2", p.push, p, k, floats { 1, 2 })
    raises("mismatch: need 4 values, not 6", p.pushpull, p, k, check.filled(1, 6))
    raises("mismatch: of f32, not of f64", p.push, p, k, check.filled(1, 4, "f64"))
    raises("invalid: `keys` must be a tensor of u64, not of f32", p.push, p, floats { 1, 2 }, v)
    raises("invalid: `keys` must be a tensor of u64, not a list", p.pull, p, { 1, 2 })
    raises("invalid: `values` must be a tensor of f32, not nil", p.push, p, k)
    raises("mismatch: is for a ragged table", p.push, p, k, v, lengths { 2, 2 })
    raises("mismatch: with 4 elements", p.pushpull, p, k, v, { into = floats { 0 } })
    raises("invalid: one for each key", r.push, r, k, v)
    raises("mismatch: 2 keys and 1 lengths", r.push, r, k, v, lengths { 4 })
    raises("mismatch: add up to 3, and there are 4", r.push, r, k, v, lengths { 1, 2 })
    raises("invalid: not -1", r.push, r, k, v, lengths { 5, -1 })
    raises("limit: a length is from 0 to 16777216", r.push, r, k, v, lengths { 1 << 62, 0 })
    raises("invalid: `lengths` must be a tensor of i64", r.push, r, k, v, lengths({ 2, 2 }, "u8"))
    raises("invalid: is not one of its servers", p.serve, p)
    equal(p:pull(k), check.filled(0, 4))
    equal(r:pull(k), floats {})
  end,
}

cases.options_that_cannot_be_or_that_differ_are_refused = function(w)
  local function refused(expected, options)
    options.servers = options.servers or w.name
    raises(expected, coord.params, own "p", options)
  end
  refused("invalid: at least 1", { width = 0 })
  refused("limit: at most 16777216", { width = (1 << 24) + 1 })
  refused("invalid: staleness", { staleness = -1 })
  refused('invalid: not "bool"', { dtype = "bool" })
  refused("invalid: no `width`", { ragged = true, width = 2 })
  refused("invalid: chooses nobody", { servers = "no such*" })
  refused("not_found", { clients = "strangers" })
  local waiting = check.pending(coord.params(own "p", { async = true }))
  local p = coord.params(own "p", { servers = w.name, clients = w.name, dtype = "i32" })
  waiting:wait()
  coord.params(own "p", { servers = { w.name }, width = 1, staleness = math.huge, ragged = false })
  refused("mismatch: width = 1, not 2", { width = 2 })
  refused("mismatch: staleness = unbounded, not 0", { staleness = 0 })
  refused("mismatch: dtype = i32, not f32", { dtype = "f32" })
  refused("mismatch: ragged = false, not true", { ragged = true })
  refused("mismatch: has the servers", { servers = "no such*" })
  refused("mismatch: has the clients", { clients = "no such*" })
  raises('invalid: not "adagrad"', p.serve, p, { update = "adagrad" })
  raises("invalid: needs a table of floats", p.serve, p, { update = "sgd" })
  raises("invalid: takes no `lr`", p.serve, p, { lr = 1 })
  raises("invalid: the function itself", p.serve, p, { update = "function" })
  raises("timeout", p.serve, p, { timeout = 0, update = print })
  local serving = p:serve { async = true }
  raises("exists", p.serve, p)
  serving:cancel()
  local q = coord.params(own "q", { servers = w.name })
  raises("invalid: `lr`", q.serve, q, { update = "sgd", lr = 0 / 0 })
  raises("invalid: `beta1`", q.serve, q, { update = "adam", beta2 = 1 })
  raises("invalid: `eps`", q.serve, q, { update = "adam", eps = 0 })
end

for _, staleness in ipairs { 0, 2 } do
  cases[("a_pull_waits_for_the_slowest_clock_at_staleness_%d"):format(staleness)] = served {
    count = 2,
    open = { staleness = staleness },
    run = function(w)
      local p, k = open(), keys { 1, 2, 3, 4, 5, 6 }
      if w.rank == 1 then
        check.await "blocked"
        p:push(k, check.filled(1, #k), { async = true })
        equal(p:clock(), 1)
        return check.await "done"
      end
      for clock = 1, staleness + 1 do
        equal(p:pull(k), check.filled(0, #k))
        equal(p:clock(), clock)
      end
      local problem = raises("timeout: clocks of params", p.pull, p, k, { timeout = check.BRIEF })
      equal(problem.missing, check.ranks(1))
      raises("timeout", p.pushpull, p, k, check.filled(100, #k), { timeout = 0 })
      local pull = check.pending(p:pull(k, { async = true }))
      p:push(keys { 7 }, floats { 1 }) -- a push waits for no clock
      check.tell "blocked"
      equal(pull:wait(), check.filled(1, #k))
      check.tell "done"
    end,
  }
end

cases.unbounded_staleness_and_workers_that_are_not_clients_never_wait = served {
  count = 2,
  tables = { p = {}, strict = { staleness = 0 } },
  run = function(w)
    local p = open()
    for _ = 1, w.rank == 0 and 5 or 0 do
      p:clock()
      p:push(keys { 1 }, p:pull(keys { 1 }):fill(1))
    end
    if w.rank == 0 then
      open("strict"):clock()
      check.tell "ahead"
    end
    check.await "read"
  end,
  main = function()
    check.await "ahead"
    local strict = coord.params(own "strict")
    equal(pulled(coord.params(own "p"), { 1 }), { 5.0 })
    equal(pulled(strict, { 1 }), { 0.0 })
    raises("invalid: main has no clock", strict.clock, strict)
    check.tell "read"
  end,
}

cases.clients_that_end_die_or_leave_no_longer_hold_the_clock_back = served {
  count = 5,
  alone = true,
  ends = { [2] = "error" },
  open = { staleness = 0 },
  run = function(w)
    if w.rank == 4 then
      return -- it never opens the table
    end
    local p = open()
    if w.rank == 0 then
      p:clock()
      local pull = check.pending(p:pull(keys { 1 }, { async = true }))
      check.tell "blocked"
      equal(pull:wait(), floats { 3 })
      return check.tell "done"
    end
    check.await "blocked"
    p:push(keys { 1 }, floats { 1 })
    if w.rank == 2 then
      check.die()
    elseif w.rank == 3 then
      p:leave()
      raises("invalid: has left", p.clock, p)
      check.await "done"
    end
  end,
}

cases.a_replaced_client_goes_on_from_the_slowest_clock = served {
  count = 2,
  alone = true,
  restart = "worker",
  open = { staleness = 0 },
  run = function(w)
    if w.rank == 0 then
      local p = open()
      for _ = 1, 3 do
        p:clock()
        p:pull(keys { 1 })
      end
      check.tell "ahead"
      check.await "done"
    elseif w.attempt == 0 then
      open():clock()
      check.die()
    else
      check.await "ahead"
      equal(open():clock(), 4)
      check.tell "done"
    end
  end,
}

cases.a_call_waits_for_a_server_that_is_yet_to_open_or_to_serve = {
  count = 2,
  run = function(w)
    if w.rank == 1 then
      check.await "asked"
      local p = coord.params(own "p")
      check.await "asked again"
      return p:serve()
    end
    local p, k = coord.params(own "p", { servers = own "w/1" }), keys { 1 }
    local problem = raises("timeout", p.push, p, k, floats { 100 }, { timeout = check.BRIEF })
    equal(problem.missing, check.ranks(1))
    local push = p:push(k, floats { 1 }, { async = true })
    check.tell "asked"
    equal(raises("timeout", p.clock, p, { timeout = check.BRIEF }).missing, check.ranks(1))
    check.tell "asked again"
    equal(p:clock(), 1)
    assert(push:ready())
    equal(p:pull(k), floats { 1 })
    p:destroy()
  end,
}

cases.a_dead_server_gives_peer_lost_to_calls_in_flight_and_later = {
  count = 3,
  alone = true,
  ends = { [2] = "error" },
  run = function(w)
    local p = coord.params(own "p", { servers = check.ranks(1, 2) })
    if w.rank > 0 then
      return p:serve { update = w.rank == 2 and check.die or "add" }
    end
    local k, failures = keys { 1, 2, 3, 4, 5, 6, 7, 8 }, 0
    equal(raises("peer_lost", p.push, p, k, check.filled(1, #k)).worker, own "w/2")
    equal(raises("peer_lost", p.pull, p, k).worker, own "w/2")
    for key = 1, #k do
      local ok, values = pcall(p.pull, p, keys { key })
      assert(ok and values[1] == 1 or values.code == "peer_lost")
      failures = failures + (ok and 0 or 1)
    end
    assert(failures > 0 and failures < #k, "the other server's keys are still there")
    p:destroy()
  end,
}

cases.a_rank_that_opens_the_table_as_it_is_removed_has_a_clock_then_and_when_it_returns = served {
  open = { staleness = 0 },
  run = function(w)
    if w.rank == 0 then
      local p = open()
      check.tell "open"
      check.await "returned"
      equal(p:clock(), 1)
      local late = raises("timeout", p.pull, p, keys { 1 }, { timeout = check.BRIEF })
      equal(late.missing, check.ranks(1))
      return check.tell "held back"
    elseif w.attempt == 0 then
      coord.stopping()
      check.tell "started"
      coord.gossip(own "g") -- in which a rank that has been removed has no peers
      while w:peers(0)[1] do
        coord.stopping()
        coord.sleep(1e-3)
      end
      equal(open():clock(), 1)
      return check.tell "ticked"
    end
    open()
    check.tell "returned"
    check.await "held back"
  end,
  main = function(run)
    check.await "open"
    run:scale(own "w", 2)
    check.await "started"
    run:scale(own "w", 1)
    check.await "ticked"
    run:scale(own "w", 2)
  end,
}

cases.an_added_rank_holds_nobody_back_until_it_opens_the_table = served {
  open = { staleness = 0 },
  run = function(w)
    if w.rank == 2 then
      check.await "pulled"
      return equal(open():clock(), 2)
    end
    local p = open()
    check.tell("open/" .. w.rank)
    check.await "open/1"
    equal({ p:clock(), pulled(p, { 1 }) }, { 1, { 0.0 } })
    check.tell "pulled"
  end,
  main = function(run)
    check.await "open/0"
    run:scale(own "w", 3)
  end,
}

cases.a_client_that_is_restarted_with_notice_comes_back_at_the_slowest_clock = served {
  count = 2,
  alone = true,
  open = { staleness = 0 },
  run = function(w)
    if w.attempt > 0 then
      check.await "went on"
      equal(open():clock(), 2)
      return check.tell "back"
    end
    local p = open()
    if w.rank == 1 then
      while not coord.stopping() do
        check.tell "stepping"
      end
      return
    end
    equal({ p:clock(), pulled(p, { 1 }) }, { 1, { 0.0 } })
    check.tell "went on"
    check.await "back"
  end,
  main = function(run)
    check.await "stepping"
    run:restart(own "w/1")
  end,
}

return cases
