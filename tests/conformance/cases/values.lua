local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

local store = coord.store

-- Every way in which a value travels: each begins to send one, and returns how to receive it.
local function routes(server)
  local buffer, queue = coord.buffer(own "m", { slots = 1 }), coord.queue(own "q", { capacity = 1 })
  local async = { async = true }
  local function by(send, receive)
    return function(value)
      local sending = send(value)
      return function()
        return receive(sending:wait())
      end
    end
  end
  local function to_store(value)
    return store:put(own "k", value, async)
  end
  return {
    buffer = by(function(value)
      return buffer:put(0, value, async)
    end, function()
      return (buffer:get(0))
    end),
    queue = by(function(value)
      return queue:put(value, async)
    end, function()
      return queue:get()
    end),
    store = by(to_store, function()
      return store:get(own "k")
    end),
    list = by(to_store, function()
      return store:list(own "k")[own "k"]
    end),
    watch = by(function(value)
      local seen = coord.future()
      seen.watch = store:watch(own "watched", function(_, new)
        seen.watch:cancel()
        seen:resolve(new)
      end)
      store:put(own "watched", value, async)
      return seen
    end, function(value)
      return value
    end),
    call = by(function(value)
      return coord.call(server, "echo", value, async)
    end, function(value)
      return value
    end),
    call_all = by(function(value)
      return coord.call_all(server, "echo", value, async)
    end, function(replies)
      return assert(replies[1].ok, replies[1].error) and replies[1].value
    end),
    each = by(function(value)
      return coord.call_all(server, "echo", nil, { each = { [server] = value }, async = true })
    end, function(replies)
      return assert(replies[1].ok, replies[1].error) and replies[1].value
    end),
  }
end

-- A case that calls `body(route, name)` for every route.
local function on_every_route(body)
  return {
    run = function()
      for name, route in pairs(routes(own "server/0")) do
        local passed, problem = pcall(body, route, name)
        assert(passed, ("by %s: %s"):format(name, problem))
      end
    end,
    groups = {
      server = {
        daemon = true,
        run = function()
          coord.handle("echo", function(value)
            return value
          end)
          coord.serve()
        end,
      },
    },
  }
end

local function arrive_whole(make)
  return on_every_route(function(route)
    for _, value in ipairs(make()) do
      equal(route(value)(), value)
    end
  end)
end

cases["numbers keep their type and their bits"] = arrive_whole(function()
  local integers = {}
  for bits = 0, 63 do
    local power = 1 << bits
    integers[bits + 1] = { power, power - 1, 1 - power, -power, -power - 1 }
  end
  return { integers, 0, 1.0, 0.1, 2 ^ 63, 5e-324, 1e308, math.huge, -math.huge, 0 / 0 }
end)

cases["nil, booleans and the sign of zero arrive"] = on_every_route(function(route)
  equal({ route(nil)(), route(true)(), route(false)() }, { nil, true, false })
  equal(1 / route(-0.0)(), -math.huge)
end)

cases["strings are any bytes, of any length"] = arrive_whole(function()
  local strings = { "", "\0", "é\xff\xfe\0 return os.exit()" }
  for bits = 4, 20 do
    local text = ("%d"):format(bits):rep(1 << bits):sub(1, 1 << bits)
    strings[#strings + 1] = { text:sub(2), text, text .. "\0" }
  end
  return strings
end)

cases["lists, maps and what lies between keep their keys"] = arrive_whole(function()
  local long, wide, shared = {}, {}, { 1 }
  for i = 1, 70000 do
    long[i] = i
  end
  for i = 1, 300 do
    wide["key " .. i] = { i }
  end
  return {
    {},
    { {}, { {} } },
    { 1, nil, 3 },
    { 1, 2, name = "x" },
    { [0] = "a", [-1] = "b", [1.5] = "c", [true] = false, [""] = 0, ["1"] = 1, [1] = "1" },
    { shared, shared },
    long,
    wide,
  }
end)

cases["tensors keep their dtype, shape and elements"] = arrive_whole(function()
  local tensors = {}
  for dtype in ("bool i8 u8 i32 i64 u64 f16 bf16 f32 f64"):gmatch("%S+") do
    local tensor = coord.tensor(dtype, { 3, 1, 2 })
    for i = 1, 6 do
      tensor[i] = dtype == "bool" and i % 2 or dtype == "u64" and -i or i
    end
    tensors[dtype] = tensor
  end
  local many = {}
  for i = 1, 300 do
    many[i] = check.filled(i, i)
  end
  local empty, scalar = coord.tensor("f32", { 2, 0 }), coord.tensor("f64", {}):fill(2)
  return { tensors, tensors.f16, empty, scalar, { many, "between", empty, check.filled(1, 20001) } }
end)

cases["what is sent is a snapshot, and what is received never changes"] = on_every_route(
  function(route)
    for _, size in ipairs { 4, 2000, 300000 } do
      local value = { tensor = check.filled(1, size), note = "first" }
      local receive = route(value)
      value.tensor:fill(2)
      value.note = "second"
      local first = receive()
      local second = route(value)()
      local forwarded = route(second)
      second.tensor:fill(3)
      equal(forwarded().tensor:sum(), 2.0 * size)
      equal(
        { first.note, first.tensor:sum(), value.tensor:sum() },
        { "first", size + 0.0, 2.0 * size }
      )
    end
  end
)

cases["writing to a received tensor changes nobody else's"] = {
  count = 3,
  run = function(w)
    local buffer, barrier = coord.buffer(own "m", { slots = 1 }), coord.barrier(own "b")
    if w.rank == 0 then
      buffer:put(0, check.filled(10, 200000))
    end
    local mine = buffer:get(0):scale(w.rank)
    barrier:wait()
    equal({ mine:sum(), buffer:get(0):sum() }, { 2e6 * w.rank, 2e6 })
  end,
}

cases["a value nests 128 deep and no deeper"] = on_every_route(function(route, name)
  local deepest = check.nested(name == "each" and 127 or 128)
  equal(route(deepest)(), deepest)
  raises("limit: 128", route, check.nested(129))
end)

cases["what is not a value is refused, with its place"] = function()
  local queue, loop = coord.queue(own "q", { capacity = 1 }), {}
  loop.self = loop
  raises("limit: hold itself", queue.put, queue, loop)
  raises("invalid: a function cannot be sent (at [a][2])", queue.put, queue, { a = { 1, print } })
  raises("invalid: cannot be sent", queue.put, queue, { queue })
  raises("invalid: cannot be sent", queue.put, queue, { [print] = 1 })
  raises("invalid: cannot be sent", queue.put, queue, coord.spawn(tostring, 1))
  raises("invalid: cannot be sent", queue.put, queue, coord.future())
  equal(queue:size(), 0)
end

cases["a worker's result is any value"] = {
  count = 3,
  run = function(w)
    if w.rank == 2 then
      return coord.result("early")
    end
    return w.rank == 1 and { check.filled(2), check.nested(127), "\xff" }
  end,
  main = function(run)
    local workers = run:wait(own "w")
    equal({ workers[1].result, workers[3].result }, { false, "early" })
    equal(workers[2].result, { check.filled(2), check.nested(127), "\xff" })
  end,
}

return cases
