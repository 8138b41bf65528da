-- Buffers, queues and the store: values that outlive their writer, and so are staged.
local check = require "check"
local coord = require "coord"

local function buffer()
  return coord.buffer("b", { slots = 1 })
end

return {
  a_published_tensor_is_a_snapshot_that_outlives_its_writer = {
    dies = 0,
    function()
      local x = check.filled(1)
      buffer():put(0, x)
      coord.queue("q", { capacity = 1 }):put { x:fill(2) }
      coord.store:put("key", x:fill(3))
      x:fill(4)
      check.moved("sent", { staged = 3 * check.BYTES })
      check.tell "put"
      coord.sleep(math.huge)
    end,
    function()
      check.await "put"
      check.kill "w/0"
      check.holds(buffer():get(0), 1)
      check.holds(coord.queue("q"):get()[1], 2)
      check.holds(coord.store:get "key", 3)
      check.moved("received", { staged = 3 * check.BYTES })
    end,
  },

  a_model_arrives_with_each_tensor_on_its_side = {
    function()
      buffer():put(0, check.model(5, 40))
    end,
    function()
      check.is_model(buffer():get(0), 5, 40)
    end,
  },

  into_fills_tensors_wherever_they_are = {
    function()
      local near = coord.tensor("f32", { 7 }):fill(3)
      buffer():put(0, { a = check.filled(1, 3 << 20), b = check.filled(2), c = near })
    end,
    function()
      local into =
        { a = check.filled(0, 3 << 20), b = check.filled(0):to "cpu", c = check.filled(0, 8) }
      local b = buffer()
      check.raises("mismatch", "does not fit", b.get, b, 0, { into = into })
      check.holds(into.a, 0)
      into.c = check.filled(0, 7)
      local held = coord.gpu.stats().held
      b:get(0, { into = into })
      assert(coord.gpu.stats().held <= held)
      check.holds(into.a, 1)
      check.holds(into.b, 2, "cpu")
      check.holds(into.c, 3)
    end,
  },

  the_gpu_reads_and_writes_a_large_value_in_shared_memory = {
    ipc = true,
    count = 2,
    function(w)
      local count, turn, queue = 3 << 20, coord.barrier "turn", coord.queue("q", { capacity = 1 })
      local model = { check.filled(0, count), check.filled(0, 1000) }
      for round = 1, 6 do
        local before, item = coord.gpu.stats().buffered, nil
        if w.rank == 0 then
          buffer():put(0, { model[1]:fill(round), model[2]:fill(-round) })
          queue:put(model[1])
        else
          item = queue:get()
          buffer():get(0, { into = model })
        end
        check.equal(coord.gpu.stats().buffered, before)
        check.holds(item or model[1], round)
        check.holds(model[1], round)
        check.holds(model[2], -round)
        turn:wait()
      end
    end,
  },

  the_gpu_reads_and_writes_shared_memory_for_a_member_on_the_host = {
    ipc = true,
    count = 2,
    function(w)
      local x = check.filled(2 * w.rank, 3 << 20):to(w.rank == 0 and check.GPU or "cpu")
      local before = coord.gpu.stats().buffered
      assert(coord.gossip("g", { mode = "sync" }):mix(x))
      coord.team("w"):allreduce(x, "sum")
      assert(w.rank == 1 or coord.gpu.stats().buffered == before)
      check.holds(x, 2, x.device)
    end,
  },

  -- A writer keeps only so much freed memory, so the pages of the earlier versions are given back.
  a_block_that_has_new_pages_is_pinned_again = {
    ipc = true,
    long = true,
    count = 2,
    function(w)
      local turn, x = coord.barrier "turn", check.filled(0, 300 << 20, "u8")
      for round = 1, 4 do
        local _ = w.rank == 0 and buffer():put(0, x:fill(round))
        turn:wait()
        buffer():get(0, { into = x:fill(0) })
        check.equal(x[1] + x[#x // 2] + x[#x], 3 * round)
        turn:wait()
      end
    end,
  },

  shared_memory_that_cannot_be_pinned_goes_through_the_buffers = {
    strict = true,
    function()
      local x = check.filled(1, 3 << 20)
      check.strict().fail("register_host", 100)
      buffer():put(0, x)
      buffer():get(0, { into = x:fill(2) })
      check.equal(coord.gpu.stats().buffered, 2 * 4 * #x)
      check.holds(x, 1)
    end,
  },

  the_coordinator_receives_on_the_host_and_never_loads_the_plugin = {
    function()
      buffer():put(0, check.filled(1))
      check.equal(coord.call("main", "where", check.filled(2)), "cpu")
      coord.result { check.filled(3, 2) }
    end,
    main = function(run)
      coord.handle("where", function(x)
        return x.device
      end)
      check.holds(buffer():get(0), 1, "cpu")
      check.holds(run:wait("w")[1].result[1], 3, "cpu")
      for line in io.lines "/proc/self/maps" do
        assert(not line:find "libcoord_cuda" and not line:find "libstrict_device", line)
      end
    end,
  },

  a_parameter_table_takes_keys_and_values_from_a_gpu = {
    function()
      local params = coord.params("p", { servers = "w/1", clients = "w/0", width = 2 })
      local keys = coord.tensor("u64", { 2 }, { device = check.GPU }):copy { 7, 3 }
      params:push(keys, check.filled(1.5, 4))
      check.holds(params:pull(keys):to(check.GPU), 1.5)
      check.tell "done"
    end,
    function()
      coord.params("p"):serve { async = true }
      check.await "done"
    end,
  },

  a_worker_can_choose_to_receive_on_the_host = {
    function()
      buffer():put(0, check.filled(1))
      coord.gpu.receive_on "cpu"
      check.holds(buffer():get(0), 1, "cpu")
      coord.gpu.receive_on(check.GPU)
      check.holds(buffer():get(0), 1)
    end,
  },
}
