local check = require "check"
local topology = require "coord.topology"

local equal, raises = check.equal, check.raises
local tests = {}

-- A rank's rounds, as distances from it that are above -size / 2.
local function distances(name, size, peers, rank)
  local rounds = {}
  for i, round in ipairs(topology.schedules(topology.named[name], size, peers)[rank]) do
    rounds[i] = {}
    for j, other in ipairs(round[1]) do
      local ahead = (other - rank) % size
      rounds[i][j] = ahead > size / 2 and ahead - size or ahead
    end
  end
  return rounds
end

function tests.each_topology_has_its_rounds_among_eight()
  for name, rounds in pairs {
    ring = { { 1 } },
    biring = { { 1, -1 } },
    complete = { { 1, 2, 3, 4, -3, -2, -1 } },
    exponential = { { 1 }, { 2 }, { 4 } },
    two_way_exponential = { { 1 }, { -1 }, { 2 }, { -2 }, { 4 } },
    linear = { { 1 }, { -1 }, { 3 }, { -3 } },
    bipartite_exponential = { { 1 }, { -1 }, { 3 }, { -3 } },
    bipartite_linear = { { 1 }, { -1 }, { 3 }, { -3 } },
  } do
    equal({ name, distances(name, 8, 1, 5) }, { name, rounds })
  end
end

function tests.even_ranks_of_a_bipartite_topology_go_the_other_way()
  equal(distances("bipartite_linear", 8, 1, 2), { { -1 }, { 1 }, { -3 }, { 3 } })
  equal(
    distances("bipartite_exponential", 16, 2, 0),
    { { -1, 1 }, { -3, 3 }, { -5, 5 }, { 7, -7 } }
  )
  raises("invalid: even", distances, "bipartite_linear", 5, 1, 0)
end

function tests.each_round_takes_the_next_peers()
  equal(distances("ring", 8, 3, 0), { { 1, 2, 3 } })
  equal(distances("ring", 3, 100, 0), { { 1, -1 } })
  equal(distances("exponential", 27, 2, 0), { { 1, 2 }, { 3, 6 }, { 9, -9 } })
  equal(
    distances("two_way_exponential", 8, 2, 0),
    { { 1, -1 }, { 2, -2 }, { 4, 1 }, { -1, 2 }, { -2, 4 } }
  )
end

local function check_graph(schedules, size)
  local reached, count = { [0] = true }, 1
  for _ = 1, size do
    for rank = 0, size - 1 do
      for round, pair in ipairs(schedules[rank]) do
        local seen = { [rank] = true }
        equal(#pair[1], #pair[2])
        for _, other in ipairs(pair[1]) do
          assert(not seen[other], "a repeat, or an edge to itself")
          assert(
            (" %s "):format(table.concat(schedules[other][round][2], " ")):find(" " .. rank .. " ")
          )
          count = count + (reached[rank] and not reached[other] and 1 or 0)
          seen[other], reached[other] = true, reached[other] or reached[rank]
        end
      end
    end
    if count == size then
      return
    end
  end
  error("some are never reached")
end

function tests.every_topology_is_regular_and_connected_at_any_size()
  for name, rounds_of in pairs(topology.named) do
    for size = 1, 12 do
      for peers = 1, name:find("bipartite") and size % 2 == 1 and size > 1 and 0 or 3 do
        check_graph(topology.schedules(rounds_of, size, peers), size)
      end
    end
  end
end

function tests.a_users_rounds_are_cleaned_and_share_one_period()
  local schedules = topology.schedules(function(rank)
    return ({ [0] = { { 1, 1, 0 }, { 2.0 } }, { { 0 }, {}, {} }, {} })[rank]
  end, 3, 1)
  equal(#schedules[2], 6)
  equal({ schedules[0][1], schedules[0][4] }, { { { 1 }, { 1 } }, { { 2 }, { 1 } } })
  equal(schedules[2][2], { {}, { 0 } })
end

function tests.a_users_mistakes_are_named()
  for text, answer in pairs {
    ["it returned 1"] = 1,
    ["as in { { 1 } }"] = { 1 },
    ["send to 2, and the ranks are 0 to 1"] = { { 2 } },
    ["send to -1"] = { { -1 } },
    ["send to 0.5"] = { { 0.5 } },
    ['send to "1"'] = { { "1" } },
    ["from index 1"] = { [0] = { 1 } },
    ["a list of ranks"] = { { to = 1 } },
  } do
    raises("invalid: " .. text, topology.schedules, function()
      return answer
    end, 2, 1)
  end
end

return tests
