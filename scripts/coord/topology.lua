-- Topologies say who sends to whom. A topology is a function of (rank, size, peers, run) that
-- returns the rounds of one period. Each round is a list of the ranks to send to; the ranks to
-- receive from are derived from everyone's rounds.
local errors = require "coord.runtime.errors"
local tables = require "coord.runtime.tables"

local topology = {}

local LONGEST_PERIOD = 1 << 16

---@alias coord.Topology fun(rank: integer, size: integer, peers: integer, run: table?): integer[][]
---@class coord.TopologySpec
---@field rounds coord.Topology
---@field peers integer
---@field name? string
---@field default? boolean the script has given none

---For each rank from 0, the rounds of the whole group's period. Each round is a pair of lists: the
---ranks that it sends to, and the ranks that it receives from.
---@alias coord.Schedules table<integer, integer[][][]>

---@param a integer
---@param b integer
---@return integer
local function gcd(a, b)
  return b == 0 and a or gcd(b, a % b)
end

---Rounds that cycle through the offsets, taking `peers` of them at a time.
---@param rank integer
---@param size integer
---@param offsets integer[]
---@param peers integer
---@return integer[][]
local function in_turn(rank, size, offsets, peers)
  local ranks, seen = {}, { [rank] = true }
  for _, offset in ipairs(offsets) do
    local other = (rank + offset) % size
    if not seen[other] then
      ranks[#ranks + 1], seen[other] = other, true
    end
  end
  if peers >= #ranks then
    return { ranks }
  end
  local rounds = {}
  for round = 0, #ranks // gcd(#ranks, peers) - 1 do
    rounds[round + 1] = {}
    for i = 1, peers do
      rounds[round + 1][i] = ranks[(round * peers + i - 1) % #ranks + 1]
    end
  end
  return rounds
end

---@param first integer
---@param last integer
---@param step? integer
---@return integer[]
local function range(first, last, step)
  local numbers = {}
  for number = first, last, step or 1 do
    numbers[#numbers + 1] = number
  end
  return numbers
end

---The powers of `base` below `size`.
---@param base integer
---@param size integer
---@return integer[]
local function powers(base, size)
  local numbers, power = {}, 1
  while power < size do
    numbers[#numbers + 1], power = power, power * base
  end
  return numbers
end

---Each distance in the direction `sign`, and then in the other.
---@param distances integer[]
---@param sign integer
---@return integer[]
local function both_ways(distances, sign)
  local offsets = {}
  for i, distance in ipairs(distances) do
    offsets[2 * i - 1], offsets[2 * i] = sign * distance, -sign * distance
  end
  return offsets
end

---Odd ranks go up first and even ranks down, so that each round pairs them off.
---@param rank integer
---@param size integer
---@return integer
local function bipartite_sign(rank, size)
  if size % 2 == 1 and size > 1 then
    errors.raise("invalid", "a bipartite topology needs an even number of workers, not %d", size)
  end
  return rank % 2 == 1 and 1 or -1
end

---@type table<string, coord.Topology>
topology.named = {
  ring = function(rank, size, peers)
    return in_turn(rank, size, range(1, math.min(peers, size)), size)
  end,
  biring = function(rank, size)
    return in_turn(rank, size, { 1, -1 }, size)
  end,
  complete = function(rank, size)
    return in_turn(rank, size, range(1, size - 1), size)
  end,
  exponential = function(rank, size, peers)
    local rounds, fan = {}, math.min(peers, size)
    for i, power in ipairs(powers(fan + 1, size)) do
      rounds[i] = in_turn(rank, size, range(power, fan * power, power), size)[1]
    end
    return rounds[1] and rounds or { {} }
  end,
  two_way_exponential = function(rank, size, peers)
    return in_turn(rank, size, both_ways(powers(2, size), 1), peers)
  end,
  linear = function(rank, size, peers)
    return in_turn(rank, size, both_ways(range(1, size - 1, 2), 1), peers)
  end,
  bipartite_exponential = function(rank, size, peers)
    local distances = powers(2, size)
    for i = 2, #distances do
      distances[i] = 1 + distances[i]
    end
    return in_turn(rank, size, both_ways(distances, bipartite_sign(rank, size)), peers)
  end,
  bipartite_linear = function(rank, size, peers)
    return in_turn(rank, size, both_ways(range(1, size - 1, 2), bipartite_sign(rank, size)), peers)
  end,
}

---@param value any
---@return boolean
local function is_list(value)
  return type(value) == "table" and tables.count(value) == #value
end

---Validates one round that a topology has returned, and removes duplicates and the rank itself.
---@param targets any
---@param rank integer
---@param size integer
---@return integer[]
local function clean_round(targets, rank, size)
  local ranks, seen = {}, { [rank] = true }
  if not is_list(targets) then
    errors.raise(
      "invalid",
      "a topology returns a list of rounds, each a list of ranks, as in { { 1 } }; "
        .. "for rank %d a round is %s",
      rank,
      errors.show(targets)
    )
  end
  for _, target in ipairs(targets) do
    local other = type(target) == "number" and math.tointeger(target)
    if not other or other < 0 or other >= size then
      errors.raise(
        "invalid",
        "the topology has rank %d send to %s, and the ranks are 0 to %d",
        rank,
        errors.show(target),
        size - 1
      )
    elseif not seen[other] then
      ranks[#ranks + 1], seen[other] = other, true
    end
  end
  return ranks
end

---Validates what a topology has returned for one rank.
---@param rounds any
---@param rank integer
---@param size integer
---@return integer[][] a copy, with at least one round
function topology.clean(rounds, rank, size)
  if not is_list(rounds) then
    errors.raise(
      "invalid",
      "a topology returns a list of rounds, from index 1, and for rank %d it returned %s",
      rank,
      errors.show(rounds)
    )
  end
  local cleaned = { {} }
  for i, targets in ipairs(rounds) do
    cleaned[i] = clean_round(targets, rank, size)
  end
  return cleaned
end

---@param rounds_of coord.Topology
---@param size integer
---@param peers integer
---@return coord.Schedules
function topology.schedules(rounds_of, size, peers)
  local own, period = {}, 1
  for rank = 0, size - 1 do
    own[rank] = topology.clean(rounds_of(rank, size, peers), rank, size)
    period = period // gcd(period, #own[rank]) * #own[rank]
    if period > LONGEST_PERIOD then
      errors.raise("limit", "a topology repeats after at most %d rounds", LONGEST_PERIOD)
    end
  end
  local schedules = {}
  for rank = 0, size - 1 do
    schedules[rank] = {}
    for round = 1, period do
      local targets = own[rank][(round - 1) % #own[rank] + 1]
      schedules[rank][round] = { table.move(targets, 1, #targets, 1, {}), {} }
    end
  end
  for rank = 0, size - 1 do
    for round, pair in ipairs(schedules[rank]) do
      for _, other in ipairs(pair[1]) do
        table.insert(schedules[other][round][2], rank)
      end
    end
  end
  return schedules
end

---Who sends to whom, over the whole period.
---@param size integer
---@param most integer
---@param rounds_of fun(rank: integer): integer[][] the ranks that it sends to, in each round
---@return integer[][] pairs of ranks
---@return boolean complete false if there are more than `most`, and these are the first
function topology.edges(size, most, rounds_of)
  local edges = {}
  for rank = 0, size - 1 do
    local seen = { [rank] = true }
    for _, round in ipairs(rounds_of(rank)) do
      for _, other in ipairs(round) do
        if not seen[other] and #edges == most then
          return edges, false
        end
        edges[#edges + 1], seen[other] = not seen[other] and { rank, other } or nil, true
      end
    end
  end
  return edges, true
end

return topology
