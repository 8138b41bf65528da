-- A worker makes `operations` calls of many kinds. After a tenth of them and at the end, it notes
-- the memory that it, its agent and the coordinator hold.
local coord = require "coord"

local args = coord.args { operations = 10000000 }
local IN_A_ROUND = 20

local function status_of(pid, field)
  local file <close> = assert(io.open(("/proc/%s/status"):format(pid)))
  return tonumber(file:read("a"):match(field .. ":%s*(%d+)"))
end

local function held(pid)
  return (status_of(pid, "RssAnon") + status_of(pid, "RssShmem")) * 1024
end

local function prepare()
  local store, small = coord.store, coord.tensor("f32", { 16 })
  local barrier, flags = coord.barrier("b"), coord.flags("f", { rows = 1, cols = 1 })
  local counters, buffer = coord.counters("n", { size = 1 }), coord.buffer("m", { slots = 1 })
  local queue, team = coord.queue("q", { capacity = 1 }), coord.team("w")
  store:watch("watched", function() end)
  return function(i)
    assert(barrier:wait() == i and counters:add(0) == i and store:add("watched") == i)
    flags:set(0, 0)
    flags:take(0, 0)
    assert(buffer:put(0, small) == i and #buffer:get(0) == 16)
    queue:put({ i })
    queue:ack(select(2, queue:lease()))
    store:put("keys/" .. i, i, { ephemeral = true })
    assert(store:cas("keys/" .. i, i, 0) and store:delete("keys/" .. i))
    coord.queue("queue" .. i, { capacity = 1 }):destroy()
    assert(not pcall(queue.get, queue, { timeout = 0 }))
    queue:get({ async = true }):cancel()
    team:allreduce(small, "sum")
    assert(coord.call("main", "echo", i) == i and coord.call("w/0", "echo", i) == i)
  end
end

local function echo(value)
  return value
end

local function work(w)
  local round, rounds, memory = prepare(), args.operations // IN_A_ROUND, {}
  coord.handle("echo", echo)
  for i = 1, rounds do
    round(i)
    if i == rounds // 10 or i == rounds then
      memory[i == rounds and "last" or "first"] = held(w.pid)
        + held(status_of(w.pid, "PPid"))
        + coord.call("main", "held", "self")
    end
  end
  return memory
end

return coord.experiment {
  groups = { w = { run = work } },
  main = function(run)
    coord.handle("echo", echo)
    coord.handle("held", held)
    return run:wait("w")[1].result
  end,
}
