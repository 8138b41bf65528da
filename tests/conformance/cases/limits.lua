local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

local store = coord.store
local MIB = 1 << 20

cases["a name or key is at most 4 KiB"] = function(w)
  local longest = own(("/n"):rep(2048)):sub(1, 4096)
  local long = longest .. "n"
  store:put(longest, 1)
  equal(store:list(longest), { [longest] = 1 })
  coord.queue(longest, { capacity = 1 }):put(1)
  raises("timeout", store.wait, store, longest:sub(2) .. "x", { timeout = check.BRIEF })
  coord.handle(longest, tostring)
  equal(coord.call(w.name, longest, 2), "2")
  raises("limit: 4096", store.put, store, long, 1)
  raises("limit: 4096", store.list, store, long)
  raises("limit: 4096", store.watch, store, long, print)
  raises("limit: 4096", coord.queue, long)
  raises("limit: 4096", coord.handle, long, print)
  raises("limit: 4096", coord.call, w.name, long)
  raises("limit: 4096", coord.call, long, "method")
  raises("limit: 4096", coord.metric, long, 1)
end

cases["a flag matrix has at most 2^32 cells"] = function()
  local flags = coord.flags(own "f", { rows = 1 << 16, cols = 1 << 16, init = true })
  flags:clear(65535, 65535)
  equal({ flags:get(65535, 65535), flags:get(32767, 65535) }, { false, true })
  flags:destroy()
  for rows, cols in pairs { [1] = (1 << 32) + 1, [65537] = 65536, [1 << 32] = 1 << 32 } do
    raises("limit: at most", coord.flags, own "f", { rows = rows, cols = cols })
  end
end

cases["slots, counters and capacity go up to 2^24"] = function()
  local most = 1 << 24
  raises("limit: 16777216", coord.buffer, own "m", { slots = most + 1 })
  raises("limit: 16777216", coord.counters, own "n", { size = most + 1 })
  raises("limit: 16777216", coord.queue, own "q", { capacity = most + 1 })
  local counters = coord.counters(own "n", { size = most })
  equal({ counters:add(most - 1, -1), counters:min() }, { -1, -1 })
  counters:destroy()
  equal(coord.buffer(own "m", { slots = most }):put(most - 1, "last"), 1)
  coord.queue(own "q", { capacity = most }):put(1)
end

cases["a store value is at most 64 MiB, and a message may be more"] = {
  run = function()
    local largest, over = coord.tensor("u8", { 64 * MIB }), ("x"):rep(1024):rep(64 * 1024) .. "x"
    largest[#largest] = 1
    store:put(own "k", largest)
    raises("limit: 64 MiB", store.put, store, own "k", over)
    raises("limit: 64 MiB", store.put, store, own "k", { largest, largest })
    raises("limit: 64 MiB", store.cas, store, own "k", nil, over)
    equal(store:get(own "k")[#largest], 1)
    store:delete(own "k")
    local queue = coord.queue(own "q", { capacity = 1 })
    queue:put(over)
    assert(queue:get() == over)
  end,
}

cases["a tensor is at most 1 TiB"] = function()
  raises("limit", coord.tensor, "u8", { (1 << 40) + 1 })
  raises("limit", coord.tensor, "f64", { 1 << 31, 1 << 31, 4 })
end

cases["a run has at most 65,536 workers"] = {
  main = function(run)
    raises("limit", run.start, run, own "many", { like = "template", count = 65537 })
    raises("limit", run.scale, run, "template", 65537)
    raises("limit", coord.barrier, own "b", { parties = 1 << 20 })
  end,
}

cases["one call chooses at most 2^24 flags"] = function()
  local flags, side = coord.flags(own "f", { rows = 4097, cols = 4097 }), {}
  for i = 1, 4097 do
    side[i] = i - 1
  end
  for _, verb in ipairs { "set", "clear", "get", "wait", "take" } do
    raises("limit: 4097 rows by 4097 columns", flags[verb], flags, side, side)
  end
  equal(flags:get(0, 0), false)
  side[#side] = nil
  flags:set(side, side)
  equal({ flags:get(4095, 4095), flags:get(4096, 4096) }, { true, false })
  flags:destroy()
end

cases["a worker has at most 4 GiB of requests to a table unanswered"] = function(w)
  local p = coord.params(own "p", { servers = w.name, width = 1 << 24 })
  local keys = coord.tensor("u64", { 64 })
  for _ = 1, 3 do -- a pull that is withdrawn no longer counts, once its server has heard
    local pull = p:pull(keys, { async = true })
    raises("limit: 4096 MiB", p.pull, p, keys)
    pull:cancel()
    check.fails("cancelled", pull)
    coord.sleep(0)
    check.settle()
  end
  p:destroy()
end

return cases
