local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

local function open()
  return coord.buffer(own "m", { slots = 2 })
end

-- One that travels in its message, and one that travels as a block.
local SIZES = { 4, 100000 }

cases["each slot keeps its latest value, with versions from 1"] = function()
  local buffer = open()
  equal({ buffer:put(0, "a"), buffer:put(0, "b"), buffer:put(1, nil) }, { 1, 2, 1 })
  equal({ buffer:get(0) }, { "b", 2 })
  equal({ buffer:get(0) }, { "b", 2 })
  equal({ buffer:get(1) }, { nil, 1 })
  raises("invalid: no slot 2", buffer.put, buffer, 2, "c")
  raises("invalid: no slot -1", buffer.get, buffer, -1)
end

cases["a version that is given must be higher than the last"] = function()
  local buffer = open()
  raises("invalid: version", buffer.put, buffer, 0, "a", { version = 0 })
  raises("timeout", buffer.get, buffer, 0, { timeout = 0, after = -1 })
  equal({ buffer:put(0, "b", { version = 10 }), buffer:put(0, "c") }, { 10, 11 })
  raises("invalid: version 11", buffer.put, buffer, 0, "d", { version = 11 })
  equal({ buffer:get(0) }, { "c", 11 })
end

cases["get waits for a version above after"] = function()
  local buffer = open()
  local first, third = buffer:get(0, { async = true }), buffer:get(0, { after = 2, async = true })
  buffer:put(1, "elsewhere")
  check.pending(first)
  buffer:put(0, "a")
  buffer:put(0, "b")
  equal({ first:wait() }, { "a", 1 })
  check.pending(third)
  buffer:put(0, "c")
  equal({ third:wait() }, { "c", 3 })
end

cases["into fills the caller's tensor, and returns it"] = function()
  local buffer = open()
  for version, size in ipairs(SIZES) do
    local target = check.filled(0, size)
    local waiting = buffer:get(0, { into = target, after = version - 1, async = true })
    buffer:put(0, check.filled(3, size))
    assert(rawequal(waiting:wait(), target))
    equal(target:sum(), 3.0 * size)
    local value, seen = buffer:get(0, { into = target:fill(1) })
    assert(rawequal(value, target))
    equal({ target:sum(), seen }, { 3.0 * size, version })
    target:fill(9)
    equal(buffer:get(0):sum(), 3.0 * size)
  end
end

cases["into takes lists and maps of tensors"] = function()
  local function model(value)
    return {
      weights = { check.filled(value, 20000), check.filled(value + 1, 2, "f64") },
      steps = check.filled(value + 2, 1, "i64"),
      [5] = check.filled(value + 3, 3, "bf16"),
    }
  end
  local buffer, target = open(), model(0)
  buffer:put(0, model(10))
  buffer:get(0, { into = target })
  equal(target, model(10))
end

cases["into that does not fit is a mismatch, and is left as it was"] = function()
  local buffer, good = open(), check.filled(0)
  buffer:put(0, { a = check.filled(1), b = check.filled(2) })
  for text, target in pairs {
    ['f32[5] against f32[4], at ["b"]'] = { a = good, b = check.filled(0, 5) },
    ["f64[4] against f32[4]"] = { a = good, b = check.filled(0, 4, "f64") },
    ["only one side"] = { a = good, c = check.filled(0) },
    ["1 items against 2"] = { a = good },
    ["against a map"] = good,
  } do
    raises("mismatch: " .. text, buffer.get, buffer, 0, { into = target })
    equal(good:sum(), 0.0)
  end
  raises("invalid: tensor", buffer.get, buffer, 0, { into = { a = good, b = 1 } })
end

cases["into a received tensor changes no other copy of it"] = function()
  local buffer = open()
  for _, size in ipairs(SIZES) do
    buffer:put(0, check.filled(1, size))
    buffer:put(1, check.filled(2, size))
    local received, sibling = buffer:get(0), buffer:get(0)
    buffer:get(1, { into = received })
    equal({ received[size], sibling[size], buffer:get(0)[size] }, { 2.0, 1.0, 1.0 })
  end
end

cases["a tensor that is sent while a get fills it is sent as it was"] = function()
  local buffer = open()
  for version, size in ipairs(SIZES) do
    local target = check.filled(1, size)
    local waiting = buffer:get(0, { into = target, after = version - 1, async = true })
    buffer:put(1, target)
    buffer:put(0, check.filled(2, size))
    waiting:wait()
    equal({ target[size], buffer:get(1)[size] }, { 2.0, 1.0 })
  end
end

cases["a get whose target has been collected harms nothing"] = function()
  local buffer = open()
  buffer:get(0, { into = check.filled(0, 100000), async = true })
  collectgarbage()
  buffer:put(0, check.filled(1, 100000))
  equal(buffer:get(0):sum(), 100000.0)
end

cases["a reader never sees a torn value, nor a version go back"] = {
  count = 3,
  run = function(w)
    local buffer, tensor, version = open(), check.filled(0, 50000), 0
    while version < 60 do
      if w.rank == 0 then
        version = buffer:put(0, tensor:fill(version + 1))
      else
        local value, seen = buffer:get(0, { after = version, into = w.rank == 1 and tensor or nil })
        assert(seen > version)
        equal(value:sum(), 50000.0 * seen)
        version = seen
      end
    end
  end,
}

cases["a published value outlives its writer"] = {
  ends = { [0] = "error" },
  run = function()
    open():put(0, check.filled(7, 500000))
    coord.queue(own "q", { capacity = 1 }):put(check.filled(8, 500000))
    coord.store:put(own "k", check.filled(9, 500000))
    check.die()
  end,
  groups = {
    reader = {
      run = function()
        raises("peer_lost", coord.store.wait, coord.store, own "never", { from = own "w" })
        equal(open():get(0, { from = own "w" }):sum(), 3500000.0)
        equal(coord.queue(own "q"):get({ from = own "w" }):sum(), 4000000.0)
        equal(coord.store:wait(own "k", { from = own "w" }):sum(), 4500000.0)
      end,
    },
  },
}

return cases
