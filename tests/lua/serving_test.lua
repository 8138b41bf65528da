local arrivals = require "serving.arrivals"
local check = require "check"
local cost_model = require "serving.cost_model"
local nn = require "coord.nn"
local outcomes = require "serving.outcomes"
local search = require "serving.search"
local serving = require "serving"

local ABACUS = { "abacus", "abacus_bisect", "abacus_linear", "abacus_doubling" }

-- A segment takes a second, and parts take their sum.
local adding = {
  time = function(_, group)
    local sum = 0
    for _, part in ipairs(group) do
      sum = sum + part.last - part.first
    end
    return sum
  end,
}

local function query(model, last, deadline, fields)
  local made = fields or {}
  made.model, made.last, made.deadline = model, last, deadline
  made.first, made.arrived, made.batch, made.length = made.first or 0, made.arrived or 0, 1, 0
  return made
end

-- A policy's answer in words, for queues of one query each.
local function decision(policy, now, ...)
  local queues, words = {}, {}
  for i, head in ipairs { ... } do
    queues[i] = { head }
  end
  local group, dropped = serving.policies[policy](queues, adding, now)
  for _, part in ipairs(group or {}) do
    words[#words + 1] = ("%s %d-%d"):format(part.model, part.first, part.last)
  end
  for _, each in ipairs(dropped or {}) do
    words[#words + 1] = "drop " .. each.model
  end
  return table.concat(words, ", ")
end

local function abacus_says(expected, ...)
  for _, name in ipairs(ABACUS) do
    check.equal(decision(name, ...), expected)
  end
end

local function shares(route, nodes)
  local counts = { 0, 0, 0 }
  math.randomseed(1)
  for _ = 1, 6000 do
    local rank = serving.routing[route]({}, nodes).rank
    counts[rank] = counts[rank] + 1 / 6000
  end
  return counts
end

local function near_all(actual, expected, tolerance)
  for i, value in ipairs(expected) do
    check.near(actual[i], value, tolerance)
  end
end

local tests = {}

function tests.each_search_finds_the_longest_prefix_and_asks_only_between_its_ends()
  for name, find in pairs(search) do
    for high = 4, 56 do
      for longest = 3, high - 1 do
        local found = find(function(point)
          assert(point > 3 and point < high, name)
          return point <= longest
        end, 3, high)
        check.equal({ name, found }, { name, longest })
      end
    end
  end
end

function tests.no_search_returns_a_point_that_does_not_fit_when_the_predictor_wavers()
  local random = nn.random(1)
  for _ = 1, 300 do
    local fitting = { [0] = true }
    for point = 1, 51 do
      fitting[point] = random() * 52 > point
    end
    for _, find in pairs(search) do
      local found = find(function(point)
        return fitting[point]
      end, 0, 52)
      assert(fitting[found] and not fitting[found + 1])
    end
  end
end

function tests.the_baselines_order_the_heads_by_arrival_time_alone_or_headroom()
  local heads = {
    query("short", 2, 50, { arrived = 2 }),
    query("old", 9, 40, { arrived = 1 }),
    query("urgent", 5, 30, { arrived = 3 }),
  }
  check.equal(decision("fcfs", 5, table.unpack(heads)), "old 0-9")
  check.equal(decision("sjf", 5, table.unpack(heads)), "short 0-2")
  check.equal(decision("edf", 29, table.unpack(heads)), "urgent 0-5")
  for _, name in ipairs { "fcfs", "sjf", "edf" } do
    check.equal(decision(name, 30, table.unpack(heads)), "drop urgent")
  end
end

function tests.abacus_runs_the_most_urgent_whole_then_whole_queries_then_one_prefix()
  local a, b, c, d = query("a", 4, 12), query("b", 3, 90), query("c", 20, 95), query("d", 1, 99)
  abacus_says("a 0-4, b 0-3, c 0-5", 0, d, c, b, a)
  abacus_says("a 0-4, b 0-3, c 0-2", 3, d, c, b, a)
  abacus_says("a 0-4, b 0-3", 5, d, c, b, a)
  abacus_says("a 0-4", 8, d, c, b, a)
  abacus_says("a 0-4, c 5-13", 0, a, query("c", 20, 95, { first = 5 }))
end

function tests.abacus_drops_any_head_that_cannot_fit_alone()
  abacus_says("drop a", 9, query("a", 4, 12), query("b", 3, 90))
  abacus_says("drop b", 0, query("a", 4, 12), query("b", 30, 20))
end

function tests.abacus_gives_no_prefix_to_a_query_that_would_be_late_all_the_same()
  abacus_says("a 0-4, b 0-8", 0, query("a", 4, 12), query("b", 20, 24))
  abacus_says("a 0-4", 0, query("a", 4, 12), query("b", 20, 23))
end

function tests.abacus_shortens_a_prefix_that_would_make_a_later_head_late()
  abacus_says("a 0-4, b 0-3", 0, query("a", 4, 12), query("b", 20, 30), query("c", 24, 31))
end

function tests.an_abacus_group_ends_within_the_headroom_of_each_of_its_queries()
  local random, searched = nn.random(2), 0
  local wavering = {
    time = function(_, group)
      local sum = adding:time(group)
      return sum + 3 * math.sin(7 * sum) + 3
    end,
  }
  for _ = 1, 500 do
    local queues = {}
    for i = 1, 4 do
      queues[i] = { query("m" .. i, 1 + math.floor(random() * 30), 20 + 80 * random()) }
    end
    for _, name in ipairs(ABACUS) do
      local group = serving.policies[name](queues, wavering, 0) or {}
      for _, part in ipairs(group) do
        assert(wavering:time(group) <= (part.of or part).deadline)
        searched = searched + (part.of and 1 or 0)
      end
    end
  end
  assert(searched > 500)
end

function tests.routing_is_even_by_weight_or_to_the_least_loaded()
  local nodes = {
    { rank = 1, weight = 1, load = 2 },
    { rank = 2, weight = 2, load = 1 },
    { rank = 3, weight = 5, load = 1 },
  }
  near_all(shares("random", nodes), { 1 / 3, 1 / 3, 1 / 3 }, 0.03)
  near_all(shares("weighted", nodes), { 1 / 8, 2 / 8, 5 / 8 }, 0.03)
  local least = shares("least_loaded", nodes)
  assert(least[1] == 0 and least[2] > 0.25 and least[3] > 0.25)
  check.equal(serving.routing.idle({}, nodes), nil)
  nodes[2].load = 0
  check.equal(serving.routing.idle({}, nodes), nodes[2])
end

function tests.arrivals_are_poisson_at_each_rate_of_a_table()
  local counts, gaps, last = { 0, 0, 0 }, 0, 0
  for time in arrivals.poisson({ 1000, 0, 200 }, 10, nn.random(1)) do
    assert(time >= last)
    counts[time // 10 + 1] = counts[time // 10 + 1] + 1
    gaps, last = gaps + (time < 10 and time - last > 0.001 and 1 or 0), time
  end
  near_all({ counts[1] / 10000, counts[3] / 2000 }, { 1, 1 }, 0.06)
  check.equal(counts[2], 0)
  near_all({ gaps / counts[1] }, { math.exp(-1) }, 0.02)
end

function tests.a_tally_gives_percentiles_of_the_completed_and_counts_the_rest_as_violated()
  local counted = outcomes.new()
  check.equal(counted:summary(0).p50, nil)
  for i = 1, 1000 do
    counted:add(i > 900 and "late" or "on_time", i / 1000)
  end
  for _ = 1, 100 do
    counted:add("dropped", 5)
    counted:add("failed", 5)
  end
  local summary = counted:summary(10)
  near_all({ summary.p50 / 0.5, summary.p99 / 0.99 }, { 1, 1 }, 0.0025)
  check.equal({ summary.queries, summary.violated, summary.goodput }, { 1200, 0.25, 90.0 })
end

function tests.a_simulated_device_follows_its_profile_on_groups_it_has_not_seen_with_their_noise()
  local random = nn.random(3)
  local function draw()
    local group, times = {}, {}
    for i, name in ipairs { "a", "b" } do
      local first, batch = math.floor(random() * 8), 4 << math.floor(random() * 4)
      local last = first + 1 + math.floor(random() * (8 - first))
      group[i] = { model = name, first = first, last = last, batch = batch, length = 0 }
      times[i] = (last ^ 2 - first ^ 2 + 5 * (last - first)) * (i * 8 + batch) * 1e-5
    end
    local median = math.max(times[1], times[2]) + 0.4 * math.min(times[1], times[2])
    return { group = group, median = median, mean = median, deviation = 0.1 * median }
  end
  local rows = {}
  for i = 1, 400 do
    rows[i] = draw()
  end
  local law = cost_model.fit { models = { "a", "b" }, segments = { a = 8, b = 8 }, rows = rows }
  local median, sample, off, squares = cost_model.median(law), cost_model.sampler(law, random), 0, 0
  for _ = 1, 1000 do
    local row = draw()
    off = off + math.abs(median(row.group) / row.median - 1) / 1000
    squares = squares + (sample(row.group) / median(row.group) - 1) ^ 2 / 1000
  end
  assert(off < 0.04, off)
  near_all({ math.sqrt(squares) }, { 0.1 }, 0.01)
end

local function rates_in(text)
  local path = os.tmpname()
  assert(io.open(path, "wb")):write(text):close()
  local read, rates = pcall(arrivals.read, path)
  os.remove(path)
  return read and rates or error(rates, 0)
end

function tests.a_rate_is_read_by_the_mark_that_its_table_shows()
  check.equal(rates_in "time;rate\n0;1.200\n1;800,5\n", { 1200, 800.5 })
  check.equal(rates_in "time;rate\n0;1.200\n1;800.5\n", { 1.2, 800.5 })
  check.equal(rates_in 'time,rate\n0.5,"1,200"\n', { 1200 })
  check.equal(rates_in "rate\n1.200\n1.200.000\n", { 1200, 1200000 })
end

function tests.other_columns_cannot_outnumber_the_mark_of_the_rates()
  check.equal(rates_in "rate;version;load\n7,5;1.2;0.25\n8;1.3;0.5\n", { 7.5, 8 })
end

function tests.a_total_and_the_second_line_of_a_note_are_no_periods()
  check.equal(rates_in 'time,rate,note\n0,5,"a\n1,9,b"\n1,6,\nTotal,11,\n', { 5, 6 })
end

function tests.a_rate_that_could_be_two_numbers_is_refused()
  for _, text in ipairs {
    "time;rate\n0;1.200\n1;800\n",
    "rate\n1,200\n",
    "day;rate\n01.02.2024;1.200\n",
    "time;rate\n0.5;1.200\n1.5;800,5\n",
  } do
    check.raises("invalid: which could be two numbers: write 1200 or", rates_in, text)
  end
end

function tests.a_table_of_rates_with_extra_cells_is_refused()
  for _, header in ipairs { "time,rate", "time,rate," } do
    check.raises("invalid: row 2, column 3: expected no more", rates_in, header .. "\n0,1,200\n")
  end
  check.raises("invalid: 'rate' twice", rates_in, "rate,rate\n1,2\n")
end

return tests
