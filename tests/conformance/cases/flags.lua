local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

local function matrix(init)
  return coord.flags(own "f", { rows = 3, cols = 70, init = init })
end

cases["flags start clear, or as init says"] = function()
  equal(matrix():get(2, 69), false)
  local set = coord.flags(own "set", { rows = 2, cols = 2, init = true })
  equal(set:get({ 0, 1 }, { 0, 1 }), true)
  set:clear(1, 0)
  equal({ set:get(0, { 0, 1 }), set:get(1, 0), set:get(1, 1) }, { true, false, true })
end

cases["lists choose every pair of a row and a column, and no other"] = function()
  local flags = matrix()
  flags:set({ 0, 2 }, { 1, 63, 64, 65, 69 })
  flags:clear(2, { 63, 63 })
  local found = {}
  for row = 0, 2 do
    for col = 0, 69 do
      found[#found + 1] = flags:get(row, col) and row * 100 + col or nil
    end
  end
  equal(found, { 1, 63, 64, 65, 69, 201, 264, 265, 269 })
end

cases["an empty list chooses nothing"] = function()
  local flags = matrix()
  flags:set({}, 0)
  flags:take(0, {})
  equal({ flags:get({}, {}), flags:get(0, 0) }, { true, false })
  raises("invalid: never end", flags.wait, flags, 0, {}, { any = true })
end

cases["a wait is for all of them at one moment"] = function()
  local flags = matrix()
  local waiting = flags:wait(1, { 0, 1 }, { async = true })
  flags:set(1, 0)
  flags:clear(1, 0)
  flags:set(1, 1)
  check.pending(waiting)
  flags:set(1, 0)
  waiting:wait()
  equal(flags:get(1, { 0, 1 }), true)
end

cases["a wait sees a flag that is set and at once cleared"] = function()
  local flags = matrix()
  local waiting = flags:wait(0, 0, { async = true })
  flags:set(0, 0, { async = true })
  flags:clear(0, 0)
  equal(waiting:ready(), true)
end

cases["any waits for one, and says which"] = function()
  local flags = matrix()
  for _, chosen in ipairs { { 1, 5 }, { 1, { 4, 5 } }, { { 0, 1 }, 5 }, { { 0, 1 }, { 4, 5 } } } do
    local waiting = flags:wait(chosen[1], chosen[2], { any = true, async = true })
    flags:set(2, 5)
    flags:set(1, 6)
    check.pending(waiting)
    flags:set(1, 5)
    equal({ waiting:wait() }, { 1, 5 })
    flags:clear({ 1, 2 }, { 5, 6 })
  end
end

cases["value = false waits for clear flags"] = function()
  local flags = matrix(true)
  local all = flags:wait(0, { 1, 2 }, { value = false, async = true })
  local one = check.pending(flags:wait(0, { 1, 2 }, { value = false, any = true, async = true }))
  flags:clear(0, 2)
  equal({ one:wait() }, { 0, 2 })
  check.pending(all)
  flags:clear(0, 1)
  all:wait()
end

cases["take clears all of its flags, or none"] = function()
  local flags = matrix()
  flags:set(0, 0)
  raises("timeout: [0][1]", flags.take, flags, 0, { 0, 1 }, { timeout = check.BRIEF })
  equal(flags:get(0, 0), true)
  flags:set(0, { 1, 2 })
  flags:take(0, { 0, 1 })
  equal({ flags:get(0, 0), flags:get(0, 1), flags:get(0, 2) }, { false, false, true })
end

cases["take with any clears only the flag that it returns"] = function()
  local flags = matrix()
  flags:set(1, { 3, 4 })
  equal({ flags:take(1, { 2, 3, 4 }, { any = true }) }, { 1, 3 })
  equal({ flags:get(1, 3), flags:get(1, 4) }, { false, true })
end

cases["a take wakes those who wait for the flag to be clear"] = function()
  local flags = matrix(true)
  local waiting = check.pending(flags:wait(0, 0, { value = false, async = true }))
  flags:take(0, 0)
  waiting:wait()
end

cases["a call with one bad index changes nothing"] = function()
  local flags = matrix()
  raises("invalid: no column 70", flags.set, flags, 0, { 0, 70 })
  raises("invalid: no row -1", flags.set, flags, { 0, -1 }, 0)
  for _, index in ipairs { 0.5, "0", true, { { 0 } }, { x = 0 }, check.filled(0) } do
    raises("invalid: integer", flags.set, flags, index, 0)
  end
  raises("invalid: integer", flags.set, flags, 0)
  equal(flags:get(0, 0.0), false)
end

cases["one flag lets one taker through at a time"] = {
  count = 4,
  run = function()
    local lock = coord.flags(own "lock", { rows = 1, cols = 1, init = true })
    local total = coord.counters(own "total", { size = 1 })
    for _ = 1, 40 do
      lock:take(0, 0)
      total:set(0, total:get(0) + 1)
      lock:set(0, 0)
    end
    coord.barrier(own "end"):wait()
    equal(total:get(0), 160)
  end,
}

cases["a set of several is never seen half done"] = {
  count = 2,
  run = function(w)
    local flags = matrix()
    for _ = 1, 100 do
      if w.rank == 0 then
        flags:set({ 0, 2 }, { 0, 69 })
        flags:wait(0, 0, { value = false })
      else
        flags:wait({ 0, 2 }, { 0, 69 }, { any = true })
        flags:take({ 0, 2 }, { 0, 69 }, { timeout = 0 })
      end
    end
  end,
}

for size, rounds in pairs { [4] = 60, [300000] = 8 } do
  cases[("a put of %d floats is there for whoever sees the flag set after it"):format(size)] = {
    count = 2,
    run = function(w)
      local flags, buffer = matrix(), coord.buffer(own "m", { slots = 1 })
      for round = 1, rounds do
        if w.rank == 0 then
          buffer:put(0, check.filled(round, size), { async = true })
          coord.store:put(own "k", check.filled(round, size), { async = true })
          flags:set(0, 0)
          flags:take(1, 0)
        else
          flags:take(0, 0)
          equal(buffer:get(0, { timeout = 0 })[size], round + 0.0)
          equal(coord.store:get(own "k")[size], round + 0.0)
          flags:set(1, 0)
        end
      end
    end,
  }
end

cases["a wait for any of very many flags ends for those, and for no others"] = function()
  local flags, many = coord.flags(own "f", { rows = 6000, cols = 6000 }), {}
  for i = 1, 2500 do
    many[i] = 5000 - 2 * i
  end
  local wide = flags:take({ 1, 3 }, many, { any = true, async = true })
  local tall = flags:take(many, { 1, 3 }, { any = true, async = true })
  flags:set({ 1, 2 }, { 5, 5998 })
  flags:set({ 5, 5998 }, { 1, 2 })
  check.pending(wide)
  check.pending(tall)
  flags:set(3, 70)
  equal({ wide:wait() }, { 3, 70 })
  check.pending(tall)
  flags:set(70, 3)
  equal({ tall:wait() }, { 70, 3 })
end

cases["a wait for all looks again at the flags that it had passed"] = function()
  local flags = coord.flags(own "f", { rows = 1, cols = 3 })
  flags:set(0, { 0, 1 })
  local waiting = check.pending(flags:wait(0, { 0, 1, 2 }, { async = true }))
  flags:clear(0, 0)
  flags:set(0, 2)
  check.pending(waiting)
  flags:set(0, 0)
  waiting:wait()
end

cases["a call with very many flags ends the waits for those, and no others"] = function()
  local flags, many = coord.flags(own "f", { rows = 100, cols = 100 }), {}
  for i = 1, 99 do
    many[i] = i
  end
  local other = flags:wait(0, { 1, 2 }, { any = true, async = true })
  local taking = flags:take(many, many, { async = true })
  flags:set(many, many)
  taking:wait()
  equal(flags:get(99, 99), false)
  check.pending(other):cancel()
end

return cases
