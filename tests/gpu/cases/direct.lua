-- A sender that waits has its own tensors copied, once, straight into the receiver's.
local check = require "check"
local coord = require "coord"

local COUNT = 3 << 18 -- elements of f32 that are worth reading in place
local BYTES = 4 * COUNT

local function large(value)
  return check.filled(value, COUNT)
end

local function copied()
  return coord.gpu.stats().copied
end

-- Returns once the other worker's offer is being copied here, on a device that is held.
local function await_copy(before)
  while copied() == (before or 0) do
    coord.sleep(0.001)
  end
end

-- Until `come_back` is called with the same name, the worker is outside coord.
local function go_away(name)
  local path = coord.self().run_dir .. "/" .. name
  assert(os.execute(("mkfifo '%s'"):format(path)))
  check.tell(name)
  local gate <close> = assert(io.open(path))
  gate:read "a"
end

local function come_back(name)
  assert(io.open(coord.self().run_dir .. "/" .. name, "w")):close()
end

local function checker(before)
  return function()
    local seen = {}
    coord.handle("ping", function() end)
    coord.handle("holds", function(args)
      check.holds(args.x, args.value)
      seen[#seen + 1] = args.value
    end)
    coord.handle("seen", function()
      return table.concat(seen, " ")
    end)
    if before then
      before()
    end
    check.await "done"
  end
end

local function away()
  check.await "linked"
  go_away "away"
end

local function send_away()
  coord.call("w/1", "ping")
  check.tell "linked"
  check.await "away"
end

-- A `main` that calls w/0 once that is waiting in a call of its own.
local function interrupt_with(method)
  return function()
    check.await "calling"
    coord.sleep(check.BRIEF)
    coord.call("w/0", method)
  end
end

-- The receiver has begun to copy a call's tensor when another task of its caller writes it.
local function revoked_in_mid_copy(prepare, expected)
  return {
    strict = true,
    ipc = true,
    function()
      local x = large(1)
      check.await "held"
      check.holds(x, 1)
      coord.spawn(function()
        check.await "copying"
        x:fill(2)
        check.holds(x, 2)
      end)
      coord.sleep(check.BRIEF)
      prepare()
      coord.call("w/1", "holds", { x = x, value = 1 })
      check.moved("sent", { [expected] = BYTES })
      check.tell "done"
    end,
    checker(function()
      check.strict().delay(1)
      check.tell "held"
      await_copy()
      check.tell "copying"
    end),
  }
end

-- A send is cancelled too late, while the receiver copies. It succeeds, and its sender leaves.
local function outlives_its_sender(sends_before, timeout)
  return {
    strict = true,
    ipc = true,
    function()
      local team, x = coord.team "w", large(1)
      for _ = 1, sends_before do
        team:send(1, x)
      end
      check.await "slow"
      local sending = team:send(1, x:fill(2), { async = true })
      check.await "copying"
      sending:cancel()
      sending:wait()
      team:leave()
    end,
    function()
      local team, x = coord.team "w", large(0)
      for _ = 1, sends_before do
        team:recv(0, x)
      end
      local before = copied()
      check.strict().delay(0.5)
      check.tell "slow"
      await_copy(before)
      check.tell "copying"
      repeat
        local passed, problem = pcall(team.recv, team, 0, x, { timeout = timeout })
        assert(passed or problem.code == "timeout", problem)
      until passed
      check.holds(x, 2)
      check.raises("peer_lost", "w/0", team.recv, team, 0, x)
    end,
  }
end

return {
  a_first_send_outlives_its_sender = outlives_its_sender(0),
  a_later_send_outlives_its_sender_and_the_timeouts_of_recv = outlives_its_sender(1, 0.01),

  a_blocking_call_is_copied_once = {
    ipc = true,
    function()
      local x = large(0)
      for round = 1, 5 do
        coord.call("w/1", "take", { x = x:fill(round), round = round })
      end
      check.equal(copied(), 0)
      check.moved("sent", { ipc = 5 * BYTES })
      check.tell "done"
    end,
    check.server {
      take = function(args)
        check.holds(args.x:scale(2), 2 * args.round)
        check.equal(copied(), args.round * BYTES)
        check.equal(coord.gpu.stats().opened, 1)
      end,
    },
  },

  only_the_small_tensors_of_a_model_are_copied_twice = {
    ipc = true,
    function()
      local model = check.model(1, 300)
      model.first, model.second = large(-1), large(-2)
      coord.call("w/1", "take", model)
      check.equal(copied(), coord.gpu.stats().sent.ipc - 2 * BYTES)
      check.tell "done"
    end,
    check.server {
      take = function(model)
        check.is_model(model, 1, 300)
        check.holds(model.first, -1)
        check.holds(model.second, -2)
        check.equal(coord.gpu.stats().opened, 3)
      end,
    },
  },

  a_large_tensor_is_kept_without_the_rest_of_its_value = {
    ipc = true,
    function()
      local kept = coord.call("w/1", "pair")[2]
      collectgarbage()
      check.equal(coord.gpu.stats().held, BYTES)
      check.holds(kept, 2)
      check.tell "done"
    end,
    check.server {
      pair = function()
        return { large(1), large(2) }
      end,
    },
  },

  a_send_goes_straight_into_the_recv_that_waits = {
    ipc = true,
    function()
      local team, x = coord.team "w", { a = large(0), b = large(0) }
      for round = 1, 3 do
        check.await("posted " .. round)
        team:send(1, { a = x.a:fill(round), b = x.b:fill(-round) })
      end
      check.equal(copied(), 0)
    end,
    function()
      local team, x = coord.team "w", { b = large(0), a = large(0) }
      for round = 1, 3 do
        local posted = team:recv(0, x, { async = true })
        check.tell("posted " .. round)
        posted:wait()
        check.holds(x.a, round)
        check.holds(x.b, -round)
      end
      check.equal(copied(), 6 * BYTES)
      check.equal(coord.gpu.stats().held, 2 * BYTES)
    end,
  },

  a_broadcast_is_copied_once_for_each_member = {
    ipc = true,
    count = 4,
    function(w)
      local team, x = coord.team "w", large(0)
      for round = 1, 8 do
        local before, root = copied(), round % 4
        team:broadcast(x:fill(w.rank == root and round or 0), root)
        check.holds(x, round)
        check.equal(copied() - before, w.rank == root and 0 or BYTES)
      end
    end,
  },

  an_allreduce_takes_no_snapshot = {
    ipc = true,
    count = 3,
    function(w)
      local x = check.filled(w.rank, 3 * COUNT)
      coord.team("w"):allreduce(x, "sum")
      check.holds(x, 3)
      check.equal(copied(), 4 * BYTES) -- two slices to reduce, and two results
    end,
  },

  a_call_that_times_out_sends_what_it_was_given = {
    ipc = true,
    function()
      local x = large(1)
      send_away()
      local args = { x = x, value = 1 }
      check.raises("timeout", "w/1", coord.call, "w/1", "holds", args, { timeout = check.BRIEF })
      check.holds(x:fill(2), 2)
      come_back "away"
      coord.call("w/1", "holds", { x = x, value = 2 })
      check.equal(coord.call("w/1", "seen"), "1 2")
      check.equal(copied(), BYTES)
      check.tell "done"
    end,
    checker(away),
  },

  another_task_may_write_the_tensor_of_a_blocking_call = {
    ipc = true,
    function()
      local x = large(1)
      send_away()
      coord.spawn(function() -- it is ready to run when the call is made
        check.holds(x:fill(2), 2)
        come_back "away"
      end)
      coord.call("w/1", "holds", { x = x, value = 1 })
      check.tell "done"
    end,
    checker(away),
  },

  a_handler_may_write_the_tensor_of_a_call_whose_worker_is_yet_to_start = {
    ipc = true,
    function()
      local x = large(1)
      coord.handle("write", function()
        check.holds(x:fill(2), 2)
        coord.ready()
      end)
      check.tell "calling"
      coord.call("late", "holds", { x = x, value = 1 })
      check.tell "done"
    end,
    late = checker(),
    main = interrupt_with "write",
  },

  a_snapshot_that_fails_ends_only_its_call = {
    strict = true,
    ipc = true,
    function()
      coord.handle("spoil", function() end)
      local x = large(1)
      check.tell "calling"
      check.strict().fail("copy", 2)
      check.raises("io", "cuda:0", coord.call, "late", "holds", { x = x, value = 1 })
      coord.ready()
      coord.call("late", "holds", { x = x, value = 1 })
      check.tell "done"
    end,
    late = checker(),
    main = interrupt_with "spoil",
  },

  an_offer_revoked_in_mid_copy_is_sent_again = revoked_in_mid_copy(function() end, "ipc"),

  an_offer_revoked_on_a_full_gpu_is_staged = revoked_in_mid_copy(function()
    check.strict().leave_free(0)
  end, "staged"),

  a_recv_cancelled_in_mid_copy_has_taken_nothing = {
    strict = true,
    ipc = true,
    function()
      check.await "posted"
      coord.team("w"):send(1, large(1))
    end,
    function()
      local team, x, y = coord.team "w", large(0), large(0)
      check.holds(y, 0)
      local posted = team:recv(0, x, { async = true })
      check.strict().delay(0.5)
      check.tell "posted"
      await_copy()
      posted:cancel()
      check.raises("cancelled", "", posted.wait, posted)
      x:fill(2)
      team:recv(0, y)
      check.holds(y, 1)
      check.holds(x, 2)
    end,
  },

  a_send_does_not_wait_for_the_work_that_its_receiver_has_queued = {
    strict = true,
    ipc = true,
    function()
      check.await "posted"
      coord.team("w"):send(1, large(1))
      check.tell "sent"
    end,
    function()
      local team, x = coord.team "w", large(0)
      check.strict().block(true)
      local posted = team:recv(0, x:fill(5), { async = true })
      check.tell "posted"
      check.await "sent"
      check.strict().block(false)
      posted:wait()
      check.holds(x, 1)
    end,
  },

  a_sender_killed_in_mid_copy_completes_no_recv = {
    strict = true,
    ipc = true,
    dies = 1,
    function()
      local team, x = coord.team "w", large(0)
      check.holds(x, 0)
      local posted = team:recv(1, x, { async = true })
      check.strict().hold(true)
      check.tell "posted"
      local pid = coord.store:wait "pid"
      await_copy()
      os.execute(("kill -9 %d; while [ -e /proc/%d ]; do sleep 0.01; done"):format(pid, pid))
      check.strict().hold(false)
      check.raises("peer_lost", "w/1", posted.wait, posted)
      check.moved("received", {})
    end,
    function(w)
      coord.store:put("pid", w.pid)
      check.await "posted"
      coord.team("w"):send(0, large(1))
    end,
  },

  tensors_that_were_sent_and_dropped_are_used_again = {
    ipc = true,
    function()
      for round = 1, 20 do
        coord.call("w/1", "holds", { x = large(round), value = round })
        collectgarbage()
        check.equal(coord.gpu.stats().held, BYTES)
      end
      check.tell "done"
    end,
    checker(),
  },
}
