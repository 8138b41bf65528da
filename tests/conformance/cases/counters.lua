local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

cases["counters start at 0, and add returns the new value"] = function()
  local counters = coord.counters(own "n", { size = 3 })
  equal({ counters:get(2), counters:add(2, 5), counters:add(2, -7) }, { 0, 5, -2 })
  equal({ counters:add(0), counters:add(0, 2.0), counters:min() }, { 1, 3, -2 })
  counters:set(1, math.mininteger)
  equal(counters:min(), math.mininteger)
end

cases["min follows any writes, at any size"] = function()
  local random = check.random(1)
  for _, size in ipairs { 1, 2, 3, 7, 8, 13 } do
    local counters, model = coord.counters(own("n" .. size), { size = size }), {}
    for i = 1, size do
      model[i] = 0
    end
    for _ = 1, 40 do
      local i = random(size)
      model[i] = random(30) - 5
      counters:set(i - 1, model[i])
      equal(counters:min(), math.min(table.unpack(model)))
    end
  end
end

cases["an add that would pass 64 bits is refused"] = function()
  local counters = coord.counters(own "n", { size = 1 })
  counters:set(0, math.maxinteger)
  raises("limit", counters.add, counters, 0, 1)
  equal(counters:get(0), math.maxinteger)
end

cases["wait_min waits for the slowest, and names it"] = function()
  local counters = coord.counters(own "n", { size = 3 })
  equal(counters:wait_min(0), 0)
  local low, high = counters:wait_min(1, { async = true }), counters:wait_min(3, { async = true })
  counters:set(0, 9)
  counters:set(2, 9)
  check.pending(low)
  raises("timeout: counter 1 is at 0", counters.wait_min, counters, 1, { timeout = 0 })
  counters:add(1, 2)
  equal(low:wait(), 2)
  check.pending(high)
  counters:add(1, 2)
  equal(high:wait(), 4)
end

cases["a counter is chosen by an index within the size"] = function()
  local counters = coord.counters(own "n", { size = 2 })
  raises("invalid: no counter 2", counters.get, counters, 2)
  raises("invalid: no counter -1", counters.add, counters, -1, 1)
  raises("invalid: integer", counters.add, counters, 0, 0.5)
  raises("invalid: integer", counters.set, counters, 0)
end

cases["adds from several workers each get a value of their own"] = {
  count = 4,
  run = function()
    local counters, seen = coord.counters(own "n", { size = 1 }), {}
    for i = 1, 100 do
      seen[i] = counters:add(0, 1)
    end
    return seen
  end,
  main = function(run)
    local all = {}
    for _, worker in ipairs(run:wait(own "w")) do
      table.move(worker.result, 1, 100, #all + 1, all)
    end
    table.sort(all)
    for i = 1, 400 do
      equal(all[i], i)
    end
  end,
}

cases["each wait ends when the least reaches its own value"] = function()
  local counters, waits = coord.counters(own "n", { size = 1 }), {}
  for _, value in ipairs { 30, 10, math.maxinteger, 20, 40 } do
    waits[value] = counters:wait_min(value, { async = true })
  end
  waits[20]:cancel()
  counters:set(0, 30)
  equal({ waits[10]:wait(), waits[30]:wait() }, { 30, 30 })
  check.fails("cancelled", waits[20])
  check.pending(waits[40])
  counters:set(0, math.maxinteger)
  equal(waits[math.maxinteger]:wait(), math.maxinteger)
end

return cases
