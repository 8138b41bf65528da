-- What is made of the ranks' flight recorders, for cases that gloo on a few CPUs does not give.
local check = require "check"
local collectives = require "coord.diagnose.collectives"
local stragglers = require "coord.diagnose.stragglers"
local symptoms = require "coord.diagnose.symptoms"
local worlds = require "coord.diagnose.worlds"

local tests = {}

-- One worker for each state. `false` is a rank that does not answer.
local function waits_of(states)
  local group, seen = { spec = { torch = true }, count = #states, members = {} }, {}
  for i, state in ipairs(states) do
    local member = { name = "r/" .. i - 1, group = group, host = { name = "h" } }
    local torch = { address = "h:1", rank = i - 1, size = #states, groups = { state or nil } }
    group.members[i] = member
    seen[member] = { { answered = state and true, torch = torch, threads = { {} } } }
  end
  local lines = {}
  for i, wait in ipairs(collectives.waits(worlds.of({ order = { group } }, seen))) do
    lines[i] = ("%s: %s [%s]"):format(wait.worker, wait.what, table.concat(wait.missing, " "))
  end
  return (table.concat(lines, "\n"):gsub(" in the default process group", ""))
end

local function call(name, number, size)
  local sizes = { { size or 4 } }
  return {
    name = name,
    number = number,
    sizes = sizes,
    dtypes = { "BFloat16" },
    tensors = 1,
    at = 0,
  }
end

local function pending(name, number, size, last)
  return { key = "0", last = last or number, pending = call("nccl:" .. name, number, size) }
end

function tests.a_rank_is_missing_if_it_is_behind_or_silent_and_not_if_it_has_passed()
  local states =
    { pending("reduce", 7, 4, 9), { key = "0", last = 6 }, false, { key = "0", last = 7 } }
  check.equal(waits_of(states), "r/0: reduce #7 of bfloat16[4] [r/1 r/2]")
end

function tests.of_different_sizes_the_rarer_is_missed_and_a_tie_misses_both_ways()
  local usual, odd = pending("all_reduce", 3), pending("all_reduce", 3, 5)
  check.equal(
    waits_of { usual, odd, usual }:match "^(.-)\nr/2",
    "r/0: all_reduce #3 of bfloat16[4] [r/1]\n"
      .. "r/1: all_reduce #3 of bfloat16[5], where ranks 0, 2 called all_reduce of bfloat16[4] []"
  )
  check.equal(
    waits_of { usual, odd },
    "r/0: all_reduce #3 of bfloat16[4] [r/1]\nr/1: all_reduce #3 of bfloat16[5] [r/0]"
  )
end

function tests.uneven_splits_are_no_mismatch()
  check.equal(
    waits_of { pending("all_to_all", 3, 1), pending("all_to_all", 3, 2) },
    "r/0: all_to_all #3 of bfloat16[1] []\nr/1: all_to_all #3 of bfloat16[2] []"
  )
end

function tests.the_peer_of_a_receive_is_numbered_within_its_group()
  local receives = { key = "1", ranks = { 0, 2 }, last = 0, transfer = call("nccl:recv 0<-1", 0) }
  check.equal(waits_of { receives, false, false }, "r/0: a receive from rank 2 [r/2]")
end

-- Each step has a collective in each of the groups. `work` gives a rank's seconds in a step.
local function stragglers_of(groups, work)
  local world, now = { size = 4, all = { 0, 1, 2, 3 }, ranks = {} }, {}
  for _, rank in ipairs(world.all) do
    local member = { name = "r/" .. rank, host = { name = "h" } }
    world.ranks[rank], now[rank] = { member = member, process = { torch = { arrivals = {} } } }, 0
  end
  local records = {}
  for step = 1, 100 do
    for _, rank in ipairs(world.all) do
      now[rank] = now[rank] + work(rank, step)
    end
    for key, ranks in ipairs(groups) do
      local last = 0
      for _, rank in ipairs(ranks) do
        local own = records[key .. " " .. rank]
        if not own then
          own = { key = key, ranks = ranks, at = 0, numbers = {}, times = {} }
          records[key .. " " .. rank] = own
          table.insert(world.ranks[rank].process.torch.arrivals, own)
        end
        own.numbers[step], own.times[step], last = step, now[rank] * 1e6, math.max(last, now[rank])
      end
      for _, rank in ipairs(ranks) do
        now[rank] = last
      end
    end
  end
  local found = {}
  for i, straggler in ipairs(stragglers.find(world, now[0])) do
    found[i] = ("%s %.1f"):format(straggler.worker, straggler.share)
  end
  return table.concat(found, ", ")
end

local ALL = { { 0, 1, 2, 3 } }

local function slow_if(is_slow, seconds)
  return function(rank, step)
    return is_slow(rank, step) and seconds or 0.1
  end
end

function tests.two_stragglers_share_the_waiting()
  check.equal(
    stragglers_of(
      ALL,
      slow_if(function(rank)
        return rank >= 2
      end, 0.3)
    ),
    "r/2 0.5, r/3 0.5"
  )
end

function tests.the_partner_of_a_straggler_is_none()
  local mesh = { { 0, 1 }, { 2, 3 }, { 0, 2 }, { 1, 3 } }
  check.equal(
    stragglers_of(
      mesh,
      slow_if(function(rank)
        return rank == 3
      end, 0.3)
    ),
    "r/3 0.5"
  )
end

function tests.checkpoints_noise_and_what_is_over_make_no_straggler()
  check.equal(
    stragglers_of(
      ALL,
      slow_if(function(rank, step)
        return rank == 0 and step % 49 == 0
      end, 8)
    ),
    ""
  )
  check.equal(
    stragglers_of(
      ALL,
      slow_if(function(rank, step)
        return rank == 1 and step < 20
      end, 0.3)
    ),
    ""
  )
  math.randomseed(1)
  check.equal(
    stragglers_of(ALL, function()
      return math.random() / 2
    end),
    ""
  )
end

function tests.a_victims_error_is_told_from_a_ranks_own()
  local gloo = "RuntimeError: [third_party/gloo/gloo/transport/tcp/pair.cc:547] "
  for message, symptom in pairs {
    [gloo .. "Connection closed by peer [127.0.0.1]:1"] = "closed",
    [gloo .. "Timed out waiting 5000ms for recv operation to complete"] = "timeout",
    ["RuntimeError: Application timeout caused pair closure"] = "timeout",
    ["DistStoreError: Timed out after 6 seconds waiting for clients"] = "timeout",
    ["DistBackendError: ncclRemoteError: A call failed"] = "closed",
    ["ConnectionResetError: [Errno 104] Connection reset by peer"] = false,
    ["TimeoutError: timed out"] = false,
  } do
    check.equal(symptoms.of_exception { message = message, causes = "" } or false, symptom)
  end
end

return tests
