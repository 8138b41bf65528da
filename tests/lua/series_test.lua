local check = require "check"
local json = require "coord.json"
local series = require "coord.ui.series"
local tracks = require "coord.tracks"

local equal = check.equal
local tests = {}

local function line(name, value, step, worker)
  local time = 1798000000.25 + (step or 0)
  local record = { format = 1, name = name, value = value, step = step, time = time }
  record.worker = worker or "w/0"
  return json.encode(record) .. "\n"
end

function tests.every_number_reads_back_exactly()
  local read = series.new()
  math.randomseed(7)
  for step = 1, 3000 do
    local value = ({
      math.random(-1e6, 1e6),
      math.random(-1e6, 1e6) / 1000,
      (math.random() - 0.5) * 10.0 ^ math.random(-300, 300),
      (math.random() - 0.5) * 10.0 ^ math.random(-2, 16),
    })[step % 4 + 1]
    read:feed(line("x", value, step))
    local latest = read:latest("x")[1]
    assert(latest.value == value and latest.step == step, value)
  end
end

function tests.where_the_text_is_cut_makes_no_difference()
  local text = line("a", 1, 1) .. line('q"\\\n', 2.5, 2, "w/10") .. line('q"\\\n', 3, nil, "w/9")
  text = "\xef\xbb\xbf"
    .. text:gsub("\n", "\r\n\r\n")
    .. line("a", 4, 2)
    .. line("a", 5, 3):sub(1, -9)
  for cut = 0, #text do
    local read = series.new()
    read:feed(text:sub(1, cut))
    read:feed(text:sub(cut + 1))
    equal({ read:names(), read:workers('q"\\\n') }, { { "a", 'q"\\\n' }, { "w/9", "w/10" } })
    equal({ read:latest("a")[1].value, read.skipped, read.offset }, { 4, 0, #text })
  end
end

function tests.a_torn_line_costs_only_itself()
  local whole = line("a", 2, 2)
  for cut = 1, #whole - 2 do
    local read = series.new()
    read:feed(line("a", 1, 1) .. whole:sub(1, cut) .. "\n" .. line("a", 3, 3))
    equal({ read.skipped, (read.tracks.a["w/0"]:counts()) }, { 1, 2 })
  end
end

function tests.what_is_not_finite_is_the_latest_but_has_no_point()
  local read = series.new()
  read:feed(line("a", 1, 1) .. line("a", math.huge, 2) .. line("b", "text", 1))
  equal({ read:latest("a")[1].value, read.skipped }, { math.huge, 1 })
  equal({ read.tracks.a["w/0"]:counts() }, { 2, 1, 1 })
end

function tests.a_newer_format_is_refused()
  local read = series.new()
  local ran, problem = pcall(read.feed, read, '{"format":2}\n')
  assert(not ran and problem.message:find("format 2, from a newer release"))
end

function tests.past_its_bound_it_keeps_means_and_extremes_and_rare_metrics()
  local read = series.new(200)
  for step = 0, 9999 do
    read:feed(line("a", step == 777 and 1e4 or 0, step))
    read:feed(step % 500 == 0 and line("rare", 1, step) or "")
  end
  local values, _, points = read.tracks.a["w/0"]:counts()
  assert(values == 10000 and points > 50 and points < 250, points)
  local bin = tracks.bins({ read.tracks.a["w/0"] }, "step", 0, 9999, 1)[1]
  equal(bin, { 0.0, 0.0, 1.0, 1e4 })
  equal({ read.tracks.rare["w/0"]:counts() }, { 20, 0, 20 })
end

function tests.no_step_rate_is_taken_from_points_that_arrived_together()
  local latest, start = require("coord.ui.view.metrics").new(), require("coord.sys").time()
  local function rate_after(step, seconds)
    latest:count_steps { worker = "w/0", name = "x", step = step, time = start + seconds }
    return latest:step_rate("w/0")
  end
  assert(not rate_after(0, 0) and not rate_after(1, 0.001))
  equal(rate_after(50, 0.5), 100.0)
end

return tests
