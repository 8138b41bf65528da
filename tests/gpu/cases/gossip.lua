-- Gossip among tensors on GPUs.
local check = require "check"
local coord = require "coord"

-- Each worker mixes the same numbers on the GPU and on the host, in two gossips.
local function agrees_with_the_host(mode, where)
  return {
    count = 3,
    function(w)
      local far, near = coord.gossip("far", { mode = mode }), coord.gossip("near", { mode = mode })
      local tied = check.filled(w.rank * 64):to(where[w.rank + 1])
      local model =
        { tied, tied, check.filled(w.rank, 5, "i32"), check.filled(w.rank * 8, 33, "bf16") }
      local copy = { tied:to("cpu"):clone(), model[4]:to "cpu" }
      for _ = 1, 4 do
        assert(far:mix(model) and near:mix(copy))
      end
      assert(copy[1][1] ~= w.rank * 64)
      check.holds(tied, copy[1][1], where[w.rank + 1])
      check.holds(model[3], w.rank)
      check.holds(model[4], copy[2][1])
      if where[2] == check.GPU then
        assert(coord.gpu.stats().received[check.path] >= 4 * check.BYTES)
      end
    end,
  }
end

local GPUS = { check.GPU, check.GPU, check.GPU }

return {
  sync_gossip_agrees_with_the_host = agrees_with_the_host("sync", GPUS),
  push_sum_gossip_agrees_with_the_host = agrees_with_the_host("push_sum", GPUS),
  gossip_joins_gpus_and_hosts = agrees_with_the_host("sync", { check.GPU, "cpu", check.GPU }),

  gala_gossip_comes_to_agree = {
    count = 3,
    function(w)
      local gossip, x = coord.gossip("g", { mode = "gala" }), check.filled(w.rank * 64)
      for _ = 1, 40 do
        assert(gossip:mix(x))
      end
      check.holds(x, x[1])
      coord.store:put("value/" .. w.rank, x[1])
      assert(x[1] > 0 and x[1] < 128 and math.abs(coord.store:wait "value/0" - x[1]) < 0.1, x[1])
    end,
  },

  gossip_goes_on_without_a_killed_peer = {
    dies = 1,
    function()
      local gossip, x = coord.gossip("g", { mode = "sync" }), check.filled(2)
      assert(gossip:mix(x))
      check.holds(x, 3)
      check.kill "w/1"
      assert(not gossip:mix(x))
      check.holds(x, 3)
    end,
    function()
      coord.gossip("g", { mode = "sync" }):mix(check.filled(4))
      coord.sleep(math.huge)
    end,
  },
}
