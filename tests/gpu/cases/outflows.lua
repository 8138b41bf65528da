-- Large values over TLS, which are read from the GPU as they are sent.
local check = require "check"
local coord = require "coord"

local COUNT = 6 << 20 -- more bytes than the sockets between two processes hold
local BYTES = 4 * COUNT

local function held()
  collectgarbage()
  return coord.gpu.stats().held
end

local function gate()
  return coord.self().run_dir .. "/gate"
end

local reader = check.server {
  away = function()
    local file <close> = assert(io.open(gate()))
    file:read "a"
  end,
  holds = function(args)
    check.holds(args.x, args.value)
  end,
  model = function(args)
    check.is_model(args.model, 5, 300)
    check.holds(args.host, 7, "cpu")
    check.holds(args.odd, 3)
  end,
}

-- Until the result is closed, w/1 reads nothing from its links.
local function send_away()
  coord.call("w/1", "ping")
  assert(os.execute(("mkfifo '%s'"):format(gate())))
  coord.call("w/1", "away", nil, { async = true })
  coord.sleep(0)
  return assert(io.open(gate(), "w"))
end

local function start(x, value)
  return coord.call("w/1", "holds", { x = x:fill(value), value = value }, { async = true })
end

local function sender(fn, strict)
  return {
    tls = true,
    strict = strict,
    function()
      fn()
      check.tell "done"
    end,
    reader,
  }
end

return {
  a_value_stays_on_the_gpu_until_the_network_has_taken_it = sender(function()
    local x = check.filled(0, COUNT)
    local away <close> = send_away()
    local call = start(x, 1)
    x:fill(2)
    check.equal(held(), 2 * BYTES)
    away:close()
    call:wait()
    check.equal(held(), BYTES)
    check.moved("sent", { staged = BYTES })
  end),

  chunks_may_end_anywhere_in_a_model = sender(function()
    coord.call("w/1", "ping")
    coord.call("w/1", "model", {
      model = check.model(5, 300),
      host = coord.tensor("u8", { (1 << 20) + 77 }):fill(7),
      odd = check.filled(3, (3 << 20) + 13, "u8"),
    })
  end),

  more_values_than_buffers_arrive_all_the_same = sender(function()
    local first, x = check.filled(0, COUNT), check.filled(0, 1 << 19)
    local away <close> = send_away()
    local calls = { start(first, 1) }
    for i = 2, 12 do
      calls[i] = start(x, i)
    end
    check.equal(held(), 2 * BYTES + 8 * (2 << 20))
    away:close()
    for _, call in ipairs(calls) do
      call:wait()
    end
    check.equal(held(), BYTES + (2 << 20))
  end),

  a_value_with_no_room_for_its_snapshot_is_staged_whole = sender(function()
    local x = check.filled(0, COUNT)
    coord.call("w/1", "ping")
    check.strict().leave_free(1 << 20)
    start(x, 4):wait()
    check.moved("sent", { staged = BYTES })
  end, true),

  a_gpu_that_fails_at_once_is_the_callers_error = sender(function()
    local x = check.filled(0, COUNT)
    coord.call("w/1", "ping")
    check.strict().fail("copy", 1, 1)
    check.raises("io", "cuda:0", function()
      start(x, 1):wait()
    end)
    check.equal(held(), BYTES)
    start(x, 2):wait()
  end, true),

  a_gpu_that_fails_midway_ends_the_link_and_delivers_nothing = sender(function()
    local x = check.filled(0, COUNT)
    local away <close> = send_away()
    local call = start(x, 1)
    check.strict().fail "copy"
    away:close()
    check.raises("peer_lost", "cuda:0 failed", call.wait, call)
    start(x, 2):wait()
    check.equal(held(), BYTES)
  end, true),

  a_large_send_arrives_whole = {
    function()
      local team = coord.team "w"
      for i = 1, 2 do
        team:send(1, { check.filled(i, 1 << 20), check.filled(-i, 1001) })
      end
    end,
    function()
      local team, x, y = coord.team "w", check.filled(0, 1 << 20), check.filled(0, 1001)
      for i = 1, 2 do
        team:recv(0, { x, y })
        check.holds(x, i)
        check.holds(y, -i)
      end
    end,
  },
}
