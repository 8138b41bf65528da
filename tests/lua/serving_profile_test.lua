local check = require "check"
local files = require "coord.runtime.files"
local models = require "serving.models"
local profile = require "serving.profile"
local profiler = require "serving.profiler"
local sampling = require "serving.sampling"
local stopwatch = require "serving.stopwatch"

local HEADER = "model,start,end,bs,seq_len,model,start,end,bs,seq_len,median,mean,var\n"
local ROWS = [[
resnet50,0,18,4,0,bert,3,12,8,64,12500.5,12625.25,250.0
resnet50,7,7,16,0,bert,0,12,4,16,1500.0,1750.0,0.0
]]
local CLEAN = HEADER .. ROWS

local function parse(text)
  return profile.parse(files.decode(text), "p.csv")
end

local function with_cell(column, text)
  local at = 0
  local row = ROWS:match("[^\n]*"):gsub("[^,]+", function()
    at = at + 1
    return at == column and text
  end)
  return "a title\n" .. CLEAN .. "\n" .. row
end

local function all_drawn(options)
  local next_group, count = sampling(options)
  local groups = {}
  for i = 1, count do
    groups[i] = next_group()
  end
  return groups
end

local tests = {}

function tests.a_profile_is_read_in_seconds_without_its_empty_parts()
  local bert = { model = "bert", first = 0, last = 12, batch = 4, length = 16 }
  local read = parse(CLEAN)
  check.equal(read.models, { "bert", "resnet50" })
  check.equal(read.segments, { bert = 12, resnet50 = 18 })
  check.equal(read.combinations, { { "bert", "resnet50" } })
  check.equal(read.rows[2], { group = { bert }, median = 0.0015, mean = 0.00175, deviation = 0.0 })
  check.equal(#read.rows[1].group, 2)
end

function tests.a_line_reads_back()
  local row = parse(CLEAN).rows[1]
  row.mean = 0.013
  check.equal(parse(profile.header(2) .. "\n" .. profile.line(row)).rows, { row })
  check.equal(profile.header(2) .. "\n", HEADER)
end

function tests.a_profile_as_people_save_it_reads_like_a_clean_one()
  local semicolons = CLEAN:gsub(",", ";")
  for name, text in pairs {
    semicolons = semicolons,
    tabs = CLEAN:gsub(",", "\t"),
    crlf = CLEAN:gsub("\n", "\r\n"),
    cr = CLEAN:gsub("\n", "\r"),
    mark = "\u{feff}" .. CLEAN,
    utf16 = "\xff\xfe" .. CLEAN:gsub(",", "\t"):gsub(".", "%0\0"),
    blank_rows = "\n" .. CLEAN:gsub("\n", "\n\n,,,,,,,,,,,,\n  \n"),
    title = "Profile of a model, 3 May; A100\n\n" .. CLEAN,
    comment = HEADER .. "# the second day\n" .. ROWS,
    no_last_newline = CLEAN:sub(1, -2),
    quotes = CLEAN:gsub("[^,\n]+", '"%0"'),
    spaces = CLEAN:gsub(",", " , "),
    capitals = CLEAN:upper(),
    decimal_commas = semicolons:gsub("%.", ","),
    grouped = CLEAN:gsub("12500%.5", '"12,500.5"'),
    grouped_with_points = semicolons:gsub("%.", ","):gsub("12500", "12.500"),
    exponent = CLEAN:gsub("1500%.0", "1.5E+03"),
    pandas = ",model,start,end,bs,seq_len,model.1,start.1,end.1,bs.1,seq_len.1,median,mean,var\n"
      .. ROWS:gsub("resnet50", "0,%0"),
    joined = HEADER .. ROWS:gsub("\n", "\n\u{feff}" .. HEADER, 1),
    everything = "\u{feff}Times\r\n\r\n" .. semicolons:gsub("\n", ";\r\n\r\n"),
  } do
    local same, problem = pcall(function()
      check.equal(parse(text), parse(CLEAN))
    end)
    assert(same, ("%s: %s"):format(name, problem))
  end
end

function tests.a_bad_cell_is_named_by_row_and_column()
  for _, case in ipairs {
    { 1, "#REF!", "column 1 (model): expected a model's name, found '#REF!'" },
    { 6, "bert.", "column 6 (model): expected a model's name" },
    { 6, "resnet50", "column 6 (model): expected a model that is not in this row already" },
    { 2, "-1", "column 2 (start): expected a whole number from 0 to 18, found '-1'" },
    { 3, "19", "column 3 (end): expected a whole number from 0 to 18, found '19'" },
    { 8, "2", "column 8 (end): expected a whole number from 3 to 12, found '2'" },
    { 4, "0", "column 4 (bs): expected a whole number from 1" },
    { 9, "4.5", "column 9 (bs)" },
    { 10, "0x10", "column 10 (seq_len)" },
    { 11, "fast", "column 11 (median): expected microseconds, above 0, found 'fast'" },
    { 11, "0", "column 11 (median)" },
    { 11, "1e999", "column 11 (median)" },
    { 11, '"1,5"', "column 11 (median)" },
    { 12, "", "column 12 (mean): expected microseconds, above 0, found nothing" },
    { 13, "nan", "column 13 (var)" },
    { 13, "1,5", "column 14: expected no more cells than the header has" },
  } do
    check.raises("invalid: p.csv: row 6, " .. case[3], parse, with_cell(case[1], case[2]))
  end
  check.raises("invalid: row 4, column 4 (bs)", parse, CLEAN .. "resnet50,0,1")
end

function tests.a_comma_that_could_be_either_mark_is_not_guessed_at()
  local text = "model;start;end;bs;seq_len;median;mean;var\nvgg16;0;19;4;0;1,250;1300;5\n"
  check.raises("invalid: row 2, column 6 (median)", parse, text)
end

function tests.mixed_decimal_marks_are_named_however_few_have_one_of_them()
  local stray_first = HEADER .. ROWS:gsub("12500%.5", '"12500,5"')
  local cause = "found '12625.25', whose decimal mark differs from that of '12500,5' before it"
  check.raises("invalid: " .. cause, parse, stray_first)
  check.raises("invalid: found '1,5', whose decimal mark differs", parse, with_cell(11, '"1,5"'))
end

function tests.what_is_no_profile_is_refused()
  check.raises("invalid: p.csv is not a profile", parse, ROWS)
  check.raises("invalid: p.csv is not a profile", parse, "")
  check.raises(
    "invalid: the column 'mean' once, and has it nowhere",
    parse,
    (CLEAN:gsub("mean", "x"))
  )
  check.raises("invalid: the column 'model' twice, and has it once", parse, CLEAN:sub(7))
  check.raises("not_found: absent.csv", profile.read, "absent.csv")
  check.raises("io: .: Is a directory", profile.read, ".")
end

function tests.a_model_that_is_not_defined_has_as_many_segments_as_its_rows_show()
  check.equal(parse((CLEAN:gsub("resnet50,0,18", "mine,0,40"))).segments.mine, 40)
end

function tests.models_are_defined_once_and_checked()
  models.define("own", { segments = 3, shape = { 5 }, lengths = { 2 } })
  check.equal(models.input("own", 4, 2).shape, { 4, 2, 5 })
  check.equal(models.input("inception_v3", 1, 0).shape, { 1, 3, 299, 299 })
  check.raises("exists", models.define, "own", { segments = 3 })
  check.raises("invalid: needs `segments`", models.define, "other", {})
  check.raises("invalid: no field 'batchs'", models.define, "other", { segments = 1, batchs = {} })
  check.raises(
    "invalid: `lengths` of the model",
    models.define,
    "other",
    { segments = 1, lengths = {} }
  )
  check.raises("not_found: choose from: bert,", models.get, "Bert")
  check.raises("invalid: can only be simulated", models.worker, "own")
  check.raises("invalid: cpu or cuda", models.worker, "bert", { device = "gpu" })
end

function tests.drawn_groups_are_those_that_policies_make()
  local names = { "resnet50", "vgg16", "bert", "inception_v3", "vgg19" }
  local groups, sizes = all_drawn { models = names, batches = { 4, 8 }, rounds = 5 }, {}
  check.equal(#groups, 5 * 16 * 5)
  for _, group in ipairs(groups) do
    local at_work, finishes = 0, false
    for _, part in ipairs(group) do
      local segments = models.get(part.model).segments
      assert(0 <= part.first and part.first <= part.last and part.last <= segments)
      assert((part.length > 0) == (part.model == "bert"))
      at_work = at_work + (part.first < part.last and 1 or 0)
      finishes = finishes or part.last == segments
    end
    assert(#group == 4 and finishes)
    sizes[at_work] = true
  end
  check.equal(sizes, { true, true, true, true })
end

function tests.more_rounds_begin_as_fewer_do()
  local few = all_drawn { models = { "resnet50", "bert" }, rounds = 2 }
  local more = all_drawn { models = { "resnet50", "bert" }, rounds = 3 }
  check.equal(table.move(more, 1, #few, 1, {}), few)
end

function tests.a_profiler_refuses_what_it_cannot_use()
  local group = { { model = "bert", first = 0, last = 1, batch = 1, length = 8 } }
  check.raises("invalid: no option 'out'", profiler.new, { models = { "bert" }, out = "a.csv" })
  check.raises("invalid: name the models", profiler.new, {})
  check.raises("invalid: name the worker of bert", profiler.time, {}, group, 1)
  check.raises("invalid: repeats count from 1", profiler.time, { bert = "w/0" }, group, 0)
  local unresumed = profiler.new { models = { "bert" } }
  check.raises("invalid: must resume", unresumed.step, unresumed, { bert = "w/0" })
end

function tests.times_are_summarised()
  local summary = stopwatch.summary { 4.0, 1.0, 9.0, 2.0 }
  check.equal({ summary.median, summary.mean, summary.p99 }, { 3.0, 4.0, 9.0 })
  check.near(summary.deviation, math.sqrt(38 / 3), 1e-12)
  check.equal(stopwatch.summary { 2.0 }, { median = 2.0, mean = 2.0, deviation = 0.0, p99 = 2.0 })
end

return tests
