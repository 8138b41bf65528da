local check = require "check"
local queueing = require "coord.queueing"

local equal = check.equal
local tests = {}

-- Random clients on one host of 8 CPUs and 2 GPUs. Each round a request comes, and an actor ends.
-- Returns the longest wait in rounds, and the CPU rounds that each client has had.
local function play(policy, seed, arrivals)
  math.randomseed(seed)
  local free, waiting, running, longest, used = { cpus = 8, gpus = 2 }, {}, {}, 0, { 0, 0 }
  local clients = { { share = 0, number = 1 }, { share = 0, number = 2 } }
  local function account(request, sign)
    free.cpus, free.gpus = free.cpus - sign * request.cpus, free.gpus - sign * request.gpus
    request.client.share = request.client.share + sign * request.cpus / 8
  end
  for round = 1, 400 do
    for _, request in ipairs(arrivals(round, clients)) do
      request.memory, request.came = 0, round
      table.insert(waiting, request)
    end
    repeat
      local places = {}
      for i, request in ipairs(waiting) do
        request.lacks, places[request] = {}, i
        for resource, amount in pairs(free) do
          request.lacks[#request.lacks + 1] = request[resource] > amount and resource or nil
        end
        request.fits = not request.lacks[1]
      end
      local chosen = policy(waiting)
      assert(chosen or running[1] or not waiting[1], "an empty pool keeps nobody waiting")
      if chosen then
        assert(chosen.fits)
        account(chosen, 1)
        table.insert(running, table.remove(waiting, places[chosen]))
      end
    until not chosen
    for _, request in ipairs(running) do
      used[request.client.number] = used[request.client.number] + request.cpus
    end
    longest = math.max(longest, waiting[1] and round - waiting[1].came or 0)
    if running[1] then
      account(table.remove(running, math.random(#running)), -1)
    end
  end
  return longest, used
end

function tests.a_stream_of_small_requests_starves_no_large_one()
  for seed = 1, 10 do
    local longest = play(queueing.first_come, seed, function(round, clients)
      local small = { client = clients[1], cpus = 1, gpus = math.random(8) // 8 }
      if round == 1 then
        return { small, { client = clients[1], cpus = 2, gpus = 0 } }
      end
      return { round == 20 and { client = clients[2], cpus = 8, gpus = 2 } or small }
    end)
    assert(longest <= 8, longest)
  end
end

function tests.fair_share_gives_a_modest_client_as_much_as_a_greedy_one()
  local function arrivals(round, clients)
    local requests = {}
    for i = 1, round == 1 and 600 or 0 do
      requests[i] = { client = clients[i <= 300 and 1 or 2], cpus = 1, gpus = 0 }
    end
    return requests
  end
  local _, fair = play(queueing.fair_share, 1, arrivals)
  local _, in_order = play(queueing.first_come, 1, arrivals)
  equal(fair[1], fair[2])
  assert(in_order[1] > 2 * in_order[2])
end

return tests
