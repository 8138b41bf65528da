local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

local store = coord.store

-- A watch whose changes can be read one by one, as { key, value }.
local function watch(prefix)
  local changes = coord.queue(own("changes of " .. prefix), { capacity = 1000 })
  local handle = store:watch(own(prefix), function(key, value)
    changes:put { key:sub(#own "" + 1), value }
  end)
  return changes, handle
end

cases["a key holds what was last put, until it is deleted"] = function()
  equal(store:get(own "k"), nil)
  store:put(own "k", 1)
  store:put(own "k", false)
  equal({ store:get(own "k"), store:wait(own "k") }, { false, false })
  equal({ store:delete(own "k"), store:delete(own "k"), store:get(own "k") }, { true, false })
end

cases["a key and those below it are apart"] = function()
  store:put(own "a", 1)
  store:put(own "a/b/c", 2)
  equal(store:get(own "a/b"), nil)
  equal(store:delete(own "a/b"), false)
  store:delete(own "a")
  equal(store:get(own "a/b/c"), 2)
end

cases["list takes whole segments"] = function()
  for _, key in ipairs { "a", "a/b", "a/b/c", "a/b/é d", "a/bc", "ab" } do
    store:put(own(key), key)
  end
  local expected = { [own "a/b"] = "a/b", [own "a/b/c"] = "a/b/c", [own "a/b/é d"] = "a/b/é d" }
  equal(store:list(own "a/b"), expected)
  equal(store:list(own "a/b/"), expected)
  equal(store:list(own "nothing"), {})
  equal({ store:list("")[own "ab"], store:list()[own "a/bc"] }, { "ab", "a/bc" })
end

cases["odd paths are keys as they are written"] = function()
  local keys = { own "a/", own "a//b", own "a/../b", own "a/*", "/" .. own "a" }
  for i, key in ipairs(keys) do
    store:put(key, i)
  end
  local listed = store:list()
  for i, key in ipairs(keys) do
    equal({ store:get(key), listed[key] }, { i, i })
  end
  equal(store:get(own "a"), nil)
  raises("invalid: empty", store.put, store, "", 1)
  raises("invalid: zero byte", store.put, store, "a\0b", 1)
end

cases["wait returns the first value that its key is given"] = function()
  local waiting = store:wait(own "a", { async = true })
  store:put(own "a/b", 0)
  check.pending(waiting)
  store:put(own "a", 1, { async = true })
  store:delete(own "a")
  equal(waiting:wait(), 1)
  equal(raises("timeout: " .. own "a", store.wait, store, own "a", { timeout = 0 }).missing, {})
end

cases["add starts from 0, and keeps integers whole"] = function()
  local key = own "n"
  equal({ store:add(key, 2), store:add(key), store:add(key, -0.5) }, { 2, 3, 2.5 })
  store:put(key, math.maxinteger - 1)
  equal(store:add(key, 1), math.maxinteger)
  raises("limit", store.add, store, key, 1)
  raises("invalid: delta", store.add, store, key, "1")
  store:put(key, "text")
  raises("mismatch: " .. key, store.add, store, key, 1)
  equal(store:get(key), "text")
end

cases["cas compares by content, and nil stands for no key"] = function()
  local key = own "k"
  local function value(last)
    return { a = 1, b = { 2, "x" }, c = check.filled(last), d = true, e = 0.5 }
  end
  equal({ store:cas(key, 1, 2), store:get(key) }, { false })
  equal({ store:cas(key, nil, value(3)), store:cas(key, nil, 0) }, { true, false })
  equal({ store:cas(key, value(4), 0), store:cas(key, value(3), 5) }, { false, true })
  equal({ store:cas(key, "5", 0), store:cas(key, 5.0, nil) }, { false, true })
  equal(store:list(key), {})
end

cases["among racing workers one put without replace wins, and no update is lost"] = {
  count = 4,
  run = function(w)
    for i = 1, 25 do
      local won, problem = pcall(store.put, store, own("first/" .. i), w.rank, { replace = false })
      assert(won or problem.code == "exists", problem)
      equal(store:get(own("first/" .. i)) == w.rank, won)
      store:add(own "wins", won and 1 or 0)
      repeat
        local seen = store:get(own "swapped")
      until store:cas(own "swapped", seen, (seen or 0) + 1)
    end
    coord.barrier(own "end"):wait()
    equal({ store:get(own "wins"), store:get(own "swapped") }, { 25, 100 })
  end,
}

cases["a key with a ttl vanishes, unless it is put again without one"] = function()
  local changes = watch "t"
  store:put(own "t/kept", 1, { ttl = check.BRIEF, async = true })
  store:put(own "t/kept", 2)
  store:put(own "t/for ever", 3, { ttl = math.huge })
  store:put(own "t/gone", 4, { ttl = 2 * check.BRIEF })
  repeat
    local change = changes:get()
  until change[1] == "t/gone" and change[2] == nil
  equal(store:list(own "t"), { [own "t/kept"] = 2, [own "t/for ever"] = 3 })
  for _, ttl in ipairs { 0, -1, 0 / 0, "1" } do
    raises("invalid: ttl", store.put, store, own "k", 1, { ttl = ttl })
  end
end

for how, ending in pairs { returns = tostring, ["is killed"] = check.die } do
  cases["ephemeral keys vanish when their worker " .. how] = {
    ends = { [0] = how ~= "returns" and "error" or nil },
    run = function()
      for _, key in ipairs { "e/gone", "e/added to", "e/taken over", "e/made lasting" } do
        store:put(own(key), 1, { ephemeral = true })
      end
      store:put(own "e/made lasting", 2)
      store:watch(own "e", tostring)
      check.tell "put"
      check.await "taken"
      ending(0)
    end,
    main = function(run)
      check.await "put"
      store:add(own "e/added to", 1)
      store:put(own "e/taken over", 3, { ephemeral = true })
      local changes = watch "e/gone"
      check.tell "taken"
      run:wait(own "w")
      equal(store:list(own "e"), { [own "e/made lasting"] = 2, [own "e/taken over"] = 3 })
      equal(changes:get(), { "e/gone" })
    end,
  }
end

cases["a replacement finds its predecessor's ephemeral keys gone, and the others kept"] = {
  restart = "worker",
  run = function(w)
    store:put(own "owner", w.attempt, { ephemeral = true, replace = false })
    equal(store:add(own "attempts", 1), w.attempt + 1)
    return w.attempt < 2 and check.die()
  end,
}

cases["a durable key behaves as any other"] = function()
  local key, changes = own "d", watch "d"
  local calls = { store:put(key, 1, { durable = true, async = true }) }
  for i = 2, 4 do
    calls[i] = store:add(key, 1, { async = true })
  end
  equal({ calls[2]:wait(), calls[3]:wait(), calls[4]:wait() }, { 2, 3, 4 })
  raises("exists", store.put, store, key, 0, { replace = false })
  raises("invalid: durable", store.put, store, key, 0, { durable = true, ephemeral = true })
  equal(
    { store:cas(key, 4, 5, { timeout = 0 }), store:delete(key), store:get(key) },
    { true, true }
  )
  for value = 1, 6 do
    equal(changes:get(), { "d", value < 6 and value or nil })
  end
end

cases["a watch is told every later change at or below its prefix, in order"] = function()
  store:put(own "a/b/old", 0)
  local changes = watch "a/b"
  store:put(own "a/bc", 0)
  store:put(own "a", 0)
  store:put(own "a/b", false)
  store:add(own "a/b/n", 2)
  store:cas(own "a/b/n", 0, 9)
  store:cas(own "a/b/n", 2, 3)
  store:delete(own "a/b/never")
  store:delete(own "a/b/old")
  for _, change in ipairs { { "a/b", false }, { "a/b/n", 2 }, { "a/b/n", 3 }, { "a/b/old" } } do
    equal(changes:get(), change)
  end
end

cases["a slow watcher misses none of another worker's changes"] = {
  count = 2,
  run = function(w)
    local changes = w.rank == 0 and watch "n"
    coord.barrier(own "b"):wait()
    for i = 1, 200 do
      if changes then
        equal(changes:get(), { "n", i })
      else
        store:put(own "n", i, { async = i < 200 })
      end
    end
  end,
}

cases["a watcher that is behind is told of deletions and large values in order"] = function()
  local seen, expected, gate, last = {}, {}, coord.future(), coord.future()
  store:watch(own "k", function(_, value)
    gate:wait()
    seen[#seen + 1] = { value }
    return value == "last" and last:resolve()
  end)
  for i = 1, 60 do
    local value = i % 3 ~= 0 and ("x"):rep(i % 10 == 1 and 10000 or 10 * i) or nil
    expected[i] = { value }
    if value then
      store:put(own "k", value)
    else
      store:delete(own "k")
    end
  end
  expected[61] = { "last" }
  store:put(own "k", "last")
  gate:resolve()
  last:wait()
  equal(seen, expected)
end

cases["a cancelled watch is told nothing more, even of earlier changes"] = function()
  local calls, handle = 0, nil
  handle = store:watch(own "k", function()
    calls = calls + 1
    handle:cancel()
  end)
  local changes = watch "k"
  for i = 1, 3 do
    store:put(own "k", i, { async = true })
  end
  equal({ changes:get()[2], changes:get()[2], changes:get()[2], calls }, { 1, 2, 3, 1 })
  handle:cancel()
end

cases["a task that is being cancelled can still cancel its watch"] = function()
  local calls, task = 0, nil
  local handle = store:watch(own "k", function()
    calls = calls + 1
  end)
  task = coord.spawn(function()
    task:cancel()
    handle:cancel()
    calls = calls + 10
    coord.sleep(math.huge)
  end)
  check.fails("cancelled", task)
  store:put(own "k", 1)
  check.settle()
  equal(calls, 10)
end

cases["a watch whose callback raises fails its worker"] = {
  ends = { [0] = "error" },
  run = function()
    store:watch(own "k", check.fail)
    store:put(own "k", 1)
    coord.sleep(math.huge)
  end,
}

return cases
