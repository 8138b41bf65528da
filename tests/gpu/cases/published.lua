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
