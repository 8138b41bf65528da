-- RPC, by whichever path the transport allows.
local check = require "check"
local coord = require "coord"

local BYTES = check.BYTES

local doubler = check.server {
  double = function(x)
    return x:scale(2)
  end,
  echo = function(value)
    return value
  end,
}

return {
  a_call_and_its_reply_stay_on_the_gpu = {
    function()
      local x = check.filled(0)
      for round = 1, 20 do
        local reply = coord.call("w/1", "double", x:fill(round), { async = true })
        x:fill(-1)
        check.holds(reply:wait(), 2 * round)
      end
      check.moved("sent", { [check.path] = 20 * BYTES })
      check.moved("received", { [check.path] = 20 * BYTES })
      check.equal(coord.gpu.stats().opened, check.path == "ipc" and 1 or 0)
      check.tell "done"
    end,
    doubler,
  },

  workers_of_one_process_call_queue_and_reduce = {
    per_process = 2,
    count = 2,
    function(w)
      local queue, x = coord.queue("q", { capacity = 1 }), check.filled(w.rank + 1)
      coord.handle("double", function(given)
        return given:scale(2)
      end)
      check.holds(coord.call("w/" .. 1 - w.rank, "double", x), 2 * (w.rank + 1))
      if w.rank == 0 then
        queue:put(x)
      else
        check.holds(queue:get(), 1)
      end
      coord.team("w"):allreduce(x, "sum")
      check.holds(x, 3)
    end,
  },

  small_and_empty_tensors_are_staged = {
    function()
      local reply = coord.call("w/1", "echo", { check.filled(1, 4), check.filled(1, 0) })
      check.holds(reply[1], 1)
      check.equal(tostring(reply[2]), "tensor f32[0] on cuda:0")
      check.moved("sent", { staged = 16 })
      check.tell "done"
    end,
    doubler,
  },

  a_model_crosses_as_one_block = {
    function()
      local model = check.model(1, 100)
      model.empty = { check.filled(0, 0), {} }
      local reply = coord.call("w/1", "echo", model)
      check.is_model(reply, 1, 100)
      check.equal(#reply.empty[1], 0)
      check.equal(coord.gpu.stats().opened, check.path == "ipc" and 1 or 0)
      check.tell "done"
    end,
    doubler,
  },

  a_value_nested_to_the_limit_keeps_its_tensor = {
    function()
      local value = check.filled(7)
      for _ = 1, 128 do
        value = { value }
      end
      value = coord.call("w/1", "echo", value)
      for _ = 1, 128 do
        value = value[1]
      end
      check.holds(value, 7)
      check.tell "done"
    end,
    doubler,
  },

  calls_keep_their_order_whatever_path_each_takes = {
    function()
      local calls, x = {}, check.filled(0)
      for i = 1, 210 do
        local value = i % 3 == 0 and x:fill(i) or i % 3 == 1 and check.filled(i, 2) or { i }
        calls[i] = coord.call("w/1", "next", value, { async = true })
      end
      for i, call in ipairs(calls) do
        check.equal(call:wait(), i)
      end
      check.tell "done"
    end,
    function()
      local count = 0
      check.server {
        next = function(value)
          count = count + 1
          check.equal(value[1], count)
          return count
        end,
      }()
    end,
  },

  call_all_reaches_every_worker_from_one_snapshot = {
    count = 4,
    function()
      local replies = coord.call_all({ "w/1", "w/2", "w/3" }, "double", check.filled(4))
      check.equal(#replies, 3)
      for _, reply in ipairs(replies) do
        check.holds(reply.value, 8)
      end
      assert(check.path ~= "ipc" or coord.gpu.stats().sent.ipc == 3 * BYTES)
      check.tell "done"
    end,
    doubler,
  },

  a_call_within_a_process_needs_no_handle = {
    function()
      coord.handle("double", function(x)
        return x:scale(2)
      end)
      coord.call("w/0", "double", check.filled(0, 1))
      local before = coord.gpu.stats()
      check.holds(coord.call("w/0", "double", check.filled(3)), 6)
      check.equal(coord.gpu.stats().sent["local"] - before.sent["local"], 2 * BYTES)
      check.equal(coord.gpu.stats().sent.staged, before.sent.staged)
      check.equal(coord.gpu.stats().opened, 0)
    end,
  },

  a_received_tensor_outlives_its_sender = {
    dies = 1,
    function()
      local reply = coord.call("w/1", "double", check.filled(3))
      check.kill "w/1"
      check.holds(reply, 6)
    end,
    doubler,
  },

  two_cards_use_peer_access_or_fall_back = {
    cards = 2,
    ipc = true,
    function()
      check.holds(coord.call("w/1", "double", check.filled(3)), 6)
      local stats = coord.gpu.stats()
      check.moved("sent", { [stats.fallbacks == 0 and "peer" or "staged"] = BYTES })
      assert(stats.fallbacks == 0 or not os.getenv "COORD_DEVICE_PLUGIN")
      check.tell "done"
    end,
    doubler,
  },
}
