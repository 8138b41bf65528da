-- CUDA IPC: falling back, lifetimes, and the death of either side.
local check = require "check"
local coord = require "coord"

local BYTES = check.BYTES

local function first(x)
  return x[1]
end

local reader = check.server {
  first = first,
  fail = function(args)
    check.strict().fail(args.call, 1, args.skip)
  end,
  hold = function()
    check.strict().hold(true)
  end,
  held = function()
    collectgarbage()
    return coord.gpu.stats().held
  end,
}

-- The first of three calls is staged after all, and they still arrive in order.
local function falls_back(prepare)
  return {
    strict = true,
    ipc = true,
    function()
      local x = check.filled(1)
      check.equal(coord.call("w/1", "first", check.filled(9, 1)), 9)
      prepare()
      local one = coord.call("w/1", "first", x, { async = true })
      local two = coord.call("w/1", "first", { 2 }, { async = true })
      local three = coord.call("w/1", "first", x:fill(3), { async = true })
      check.equal(two:wait(), 2)
      assert(one:ready())
      check.equal(one:wait(), 1)
      check.equal(three:wait(), 3)
      check.equal(coord.gpu.stats().fallbacks, 1)
      local third = coord.gpu.stats().sent.ipc == 0 and BYTES or 0 -- if the refusal came before it
      check.moved("sent", { staged = 4 + BYTES + third, ipc = BYTES - third })
      check.equal(coord.call("w/1", "held"), 0)
      check.tell "done"
    end,
    reader,
  }
end

local function sender_fails(call)
  return falls_back(function()
    check.strict().fail(call)
  end)
end

local function receiver_fails(call, skip)
  return falls_back(function()
    coord.call("w/1", "fail", { call = call, skip = skip })
  end)
end

return {
  memory_that_cannot_be_exported_is_staged = sender_fails "export_memory",
  an_event_that_cannot_be_exported_is_staged = sender_fails "event_new",
  memory_that_cannot_be_opened_is_staged = receiver_fails "open_memory",
  an_event_that_cannot_be_opened_is_staged = receiver_fails "open_event",
  an_event_that_fails_is_staged = receiver_fails "event_query",
  a_receiver_without_room_has_it_staged = receiver_fails "allocate",
  a_copy_that_fails_is_staged = receiver_fails "copy",
  a_copy_that_cannot_be_followed_is_staged = receiver_fails "event_record",

  a_receiver_on_the_host_is_asked_only_once = {
    ipc = true,
    function()
      coord.call("w/1", "ping")
      for i = 1, 3 do
        check.equal(coord.call("w/1", "where", check.filled(i)), "cpu" .. i)
      end
      check.equal(coord.gpu.stats().fallbacks, 1)
      check.moved("sent", { staged = 3 * BYTES })
      check.tell "done"
    end,
    function()
      coord.gpu.receive_on "cpu"
      check.server {
        where = function(x)
          return ("%s%d"):format(x.device, x[1])
        end,
      }()
    end,
  },

  neither_side_blocks_while_the_senders_stream_is_busy = {
    strict = true,
    ipc = true,
    count = 3,
    function()
      local x = check.filled(0)
      coord.call("w/1", "first", x)
      check.strict().hold(true)
      local call = coord.call("w/1", "first", x:fill(5), { async = true })
      check.raises("timeout", "w/1", coord.call, "w/1", "ping", nil, { timeout = check.BRIEF })
      check.equal(coord.call("w/2", "relay"), 6)
      assert(not call:ready())
      check.strict().hold(false)
      check.equal(call:wait(), 5)
      check.tell "done"
    end,
    reader,
    check.server {
      relay = function()
        return coord.call("w/1", "first", check.filled(6))
      end,
    },
  },

  a_wait_for_a_stream_is_no_deadlock = {
    strict = true,
    ipc = true,
    long = true,
    count = 2,
    function(w)
      local gossip, x = coord.gossip("g", { mode = "sync" }), check.filled(2 * w.rank)
      gossip:mix(x)
      check.strict().delay(4)
      assert(gossip:mix(x))
      check.holds(x, 1)
    end,
  },

  a_worker_that_ends_after_its_reply_stays_until_it_is_read = {
    ipc = true,
    function()
      coord.call("w/1", "ping")
      local ended = os.tmpname()
      local call = coord.call("w/1", "last", ended, { async = true })
      while os.rename(ended, ended) do -- outside coord, so that nothing is read meanwhile
        os.execute "sleep 0.01"
      end
      os.execute(("sleep %g"):format(check.BRIEF))
      check.holds(call:wait(), 8)
      check.moved("received", { ipc = BYTES })
    end,
    function()
      local asked = coord.future()
      coord.handle("ping", function() end)
      coord.handle("last", function(path)
        asked:resolve(path)
        return check.filled(8)
      end)
      os.remove(asked:wait())
    end,
  },

  a_sender_killed_before_its_snapshot_is_done_is_lost = {
    strict = true,
    ipc = true,
    dies = 1,
    function()
      local call = coord.call("w/1", "stuck", nil, { async = true })
      check.await "replied"
      check.kill "w/1"
      check.raises("peer_lost", "w/1", call.wait, call)
      check.held_after_kill(0)
      check.holds(check.filled(1), 1)
    end,
    check.server {
      stuck = function()
        check.strict().hold(true)
        coord.spawn(check.tell, "replied")
        return check.filled(1)
      end,
    },
  },

  a_copy_that_its_sender_does_not_outlive_is_not_delivered = {
    strict = true,
    ipc = true,
    dies = 1,
    function()
      local pid = coord.call("w/1", "pid")
      check.strict().hold(true)
      local call = coord.call("w/1", "tensor", nil, { async = true })
      while coord.gpu.stats().held == 0 do
        coord.sleep(0.001)
      end
      -- Outside coord, the sender dies and then the copy reads rubbish.
      os.execute(("kill -9 %d; while [ -e /proc/%d ]; do sleep 0.01; done"):format(pid, pid))
      check.strict().hold(false)
      os.execute(("sleep %g"):format(check.BRIEF))
      check.raises("peer_lost", "w/1", call.wait, call)
      check.moved("received", {})
      check.equal(coord.gpu.stats().held, 0)
    end,
    check.server {
      pid = function()
        return coord.self().pid
      end,
      tensor = function()
        return check.filled(1)
      end,
    },
  },

  a_receiver_killed_midway_through_1000_transfers_leaves_the_senders_memory = {
    alone = true,
    dies = 1,
    function()
      local x, settled, calls = check.filled(0), 0, {}
      -- The driver takes memory of its own the first time that each path is used.
      coord.call("w/2", "first", x)
      check.holds(x, 0)
      local held, free = coord.gpu.stats().held, coord.gpu.free_memory(check.GPU)
      for i = 1, 1000 do
        calls[i] = coord.call("w/1", "first", x:fill(i), { async = true })
        if i == 500 then
          check.kill "w/1"
        end
        while settled < i and (i % 8 == 0 or i >= 500) do
          settled = settled + 1
          local passed, outcome = pcall(calls[settled].wait, calls[settled])
          assert(passed and outcome == settled or outcome.code == "peer_lost", outcome)
          assert(passed == (settled < 500) or settled > 496 and settled <= 500, settled)
        end
      end
      while coord.gpu.stats().held > held or coord.gpu.free_memory(check.GPU) < free do
        coord.sleep(0.01)
      end
      check.tell "done"
    end,
    reader,
    reader,
  },

  offers_to_a_receiver_that_is_killed_are_freed_at_once = {
    strict = true,
    ipc = true,
    dies = 1,
    function()
      local x, calls = check.filled(1), {}
      local free = coord.gpu.free_memory(check.GPU)
      coord.call("w/1", "hold")
      for i = 1, 70 do
        calls[i] = coord.call("w/1", "first", x, { async = true })
      end
      check.equal(coord.gpu.stats().fallbacks, 70 - 64)
      check.kill "w/1"
      for _, call in ipairs(calls) do
        check.raises("peer_lost", "w/1", call.wait, call)
      end
      check.held_after_kill(BYTES)
      check.equal(coord.gpu.free_memory(check.GPU), free)
    end,
    reader,
  },

  a_block_is_freed_only_after_its_importer_has_closed_it = {
    strict = true,
    ipc = true,
    function()
      local small, large = check.filled(1), check.filled(2, 1 << 20)
      local held = coord.gpu.stats().held
      coord.call("w/1", "first", small)
      assert(coord.gpu.stats().held > held)
      check.strict().leave_free(0)
      check.equal(coord.call("w/1", "first", large, { async = true }):wait(), 2)
      check.equal(coord.gpu.stats().held, held)
      check.tell "done"
    end,
    reader,
  },

  idle_blocks_are_given_back = {
    ipc = true,
    long = true,
    function()
      local x = check.filled(1)
      coord.call("w/1", "first", x)
      while coord.gpu.stats().held > BYTES do
        coord.sleep(0.1)
      end
      check.equal(coord.call("w/1", "first", x), 1)
      check.moved("sent", { ipc = 2 * BYTES })
      check.tell "done"
    end,
    reader,
  },
}
