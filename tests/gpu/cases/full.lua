-- A GPU that is full, or has failed, loses no value.
local check = require "check"
local coord = require "coord"

local COUNT = 1 << 20

local function large(value)
  return check.filled(value, COUNT)
end

local function fill_the_gpu()
  collectgarbage()
  coord.gpu.free_memory(check.GPU) -- empties coord's cache
  check.strict().leave_free(0)
end

local function arrives_on_the_host(spoil)
  return {
    strict = true,
    function()
      coord.handle("make", large)
      coord.queue("q", { capacity = 1 }):put(large(1))
      coord.buffer("b", { slots = 1 }):put(0, large(2))
      coord.store:put("key", large(3))
      check.await "spoilt"
      coord.call("w/1", "take", large(5))
      check.tell "called"
      check.await "done"
    end,
    function()
      coord.handle("take", function(x)
        check.holds(x, 5, "cpu")
      end)
      spoil()
      check.tell "spoilt"
      check.holds(coord.queue("q", { capacity = 1 }):get(), 1, "cpu")
      check.holds(coord.buffer("b", { slots = 1 }):get(0), 2, "cpu")
      check.holds(coord.store:wait "key", 3, "cpu")
      check.holds(coord.call("w/0", "make", 4), 4, "cpu")
      check.holds(coord.call_all({ "w/0" }, "make", 4)[1].value, 4, "cpu")
      check.await "called"
      check.tell "done"
    end,
  }
end

return {
  a_value_that_the_gpu_has_no_room_for_arrives_on_the_host = arrives_on_the_host(fill_the_gpu),

  a_value_that_the_gpu_fails_to_take_arrives_on_the_host = arrives_on_the_host(function()
    check.strict().fail("copy", 1000)
  end),

  garbage_is_collected_before_a_value_is_left_on_the_host = {
    strict = true,
    function()
      local queue, old = coord.queue("q", { capacity = 1 }), { large(1) }
      collectgarbage "generational"
      queue:put(old[1])
      fill_the_gpu()
      table.remove(old)
      check.holds(queue:get(), 1)
    end,
  },

  teams_and_gossip_need_no_room_on_the_gpu = {
    strict = true,
    count = 2,
    function(w)
      local team, gossip = coord.team "w", coord.gossip("g", { mode = "sync" })
      local x = large(2 * w.rank)
      fill_the_gpu()
      assert(gossip:mix(x))
      check.holds(x, 1)
      team:allreduce(x, "sum")
      check.holds(x, 2)
      team:send(1 - w.rank, x:fill(w.rank))
      team:recv(1 - w.rank, x)
      check.holds(x, 1 - w.rank)
      check.holds(team:allgather(x)[1], 1, "cpu")
    end,
  },

  an_allreduce_whose_offers_are_refused_needs_no_room = {
    strict = true,
    ipc = true,
    count = 2,
    function(w)
      local x = check.filled(w.rank + 1, 4 * COUNT)
      fill_the_gpu()
      coord.team("w"):allreduce(x, "sum")
      check.holds(x, 3)
      assert(coord.gpu.stats().fallbacks > 0)
    end,
  },

  a_call_within_a_process_needs_no_room = {
    strict = true,
    function()
      local x = large(1)
      coord.handle("echo", function(given)
        return given
      end)
      fill_the_gpu()
      check.holds(coord.call("w/0", "echo", x), 1, "cpu")
    end,
  },

  the_replies_of_call_all_need_room_only_once = {
    strict = true,
    ipc = true,
    function()
      fill_the_gpu()
      check.strict().leave_free(6 * COUNT)
      check.holds(coord.call_all({ "w/1" }, "make", 4)[1].value, 4)
      check.tell "done"
    end,
    check.server { make = large },
  },
}
