-- Seeded: values of every size are sent and called with, while their calls time out, are cancelled
-- and have their tensors overwritten at random. None may arrive torn, twice or out of order.
local check = require "check"
local coord = require "coord"

local COUNTS = { 3, check.LARGE, (1 << 18) + 64, 3 << 18 }
local MOMENT = 0.002

local function moment()
  return math.random() ^ 2 * MOMENT
end

local function tensors()
  local made = {}
  for i, count in ipairs(COUNTS) do
    made[i] = check.filled(0, count)
  end
  return made
end

-- Calls `fn(options)` in one of the ways that can end it early, and says whether it succeeded.
local function disturbed(fn)
  local way = math.random(4)
  local passed, problem
  if way <= 2 then
    passed, problem = pcall(fn, { timeout = way == 1 and moment() or nil })
  else
    local future = fn { async = true }
    coord.sleep(moment())
    local _ = way == 3 and future:cancel()
    passed, problem = pcall(future.wait, future)
  end
  assert(passed or problem.code == "timeout" or problem.code == "cancelled", problem)
  return passed
end

local function sends(seed, rounds)
  local function tensor_for(own, round)
    return own[round * (seed + round // 3) % #own + 1]
  end
  return {
    long = rounds > 100,
    function()
      math.randomseed(seed, 0)
      local team, own = coord.team "w", tensors()
      for round = 1, rounds do
        local x = tensor_for(own, round)
        repeat
          local sent = disturbed(function(options)
            return team:send(1, x:fill(round), options)
          end)
          x:fill(-1)
        until sent
      end
      coord.barrier("end"):wait()
    end,
    function()
      math.randomseed(seed, 1)
      local team, own = coord.team "w", tensors()
      for round = 1, rounds do
        local x = tensor_for(own, round)
        while
          not disturbed(function(options)
            return team:recv(0, x, options)
          end)
        do
          check.holds(x:fill(-2), -2)
        end
        check.holds(x, round)
      end
      coord.barrier("end"):wait()
    end,
  }
end

-- Each worker calls the others, and its own handler writes the tensors that it calls with.
local function calls(seed, rounds)
  return {
    long = rounds > 100,
    count = 3,
    function(w)
      math.randomseed(seed, w.rank)
      local own, latest, torn = tensors(), {}, nil
      coord.handle("take", function(args, caller)
        own[math.random(#own)]:fill(-1)
        local passed, problem = pcall(function()
          assert(args.round > (latest[caller] or 0), "a call came twice, or out of order")
          latest[caller] = args.round
          check.holds(args.x, args.round)
          check.holds(args.y, args.round)
        end)
        torn = torn or not passed and problem
        return args.x
      end)
      coord.barrier("start"):wait()
      for round = 1, rounds do
        local x, y = own[math.random(#own)], own[math.random(#own)]
        local target = "w/" .. (w.rank + math.random(2)) % 3
        disturbed(function(options)
          local args = { x = x:fill(round), y = y:fill(round), round = round }
          local reply = coord.call(target, "take", args, options)
          local _ = options.async or check.holds(reply, round)
          return reply
        end)
        x:fill(-3)
      end
      coord.barrier("end"):wait()
      assert(not torn, torn)
    end,
  }
end

return {
  disturbed_sends_arrive_whole_and_once = sends(1, 100),
  disturbed_calls_arrive_whole_and_in_order = calls(1, 60),
  many_disturbed_sends = sends(2, 2000),
  many_disturbed_calls = calls(2, 600),
}
