local check = require "check"
local coord = require "coord"
local files = require "coord.runtime.files"
local json = require "coord.json"
local predictor = require "serving.predictor"
local profile = require "serving.profile"
local sampling = require "serving.sampling"

local PAIR = { "resnet50", "bert" }

local function work(part)
  return (part.last - part.first) * part.batch * 1e-4
end

-- A profile of the pair, in which a group takes `law` of the work of its two parts.
local function profile_of(law, rounds)
  local next_group, count = sampling { models = PAIR, rounds = rounds }
  local lines = { profile.header(2) }
  for _ = 1, count do
    local group = next_group()
    local time = law(work(group[1]), work(group[2]), group)
    lines[#lines + 1] = profile.line { group = group, median = time, mean = time, deviation = 0 }
  end
  return profile.parse(table.concat(lines, "\n"), "made")
end

local function overlapping(a, b)
  return 0.002 + math.max(a, b) + 0.3 * math.min(a, b)
end

local made = profile_of(overlapping, 40)
local fitted, errors = predictor.fit(made, { steps = 3000 })

local CNN = { model = "resnet50", first = 2, last = 18, batch = 16, length = 0 }
local BERT = { model = "bert", first = 0, last = 9, batch = 8, length = 32 }

local function saved(change)
  local state, path = json.decode(json.encode(fitted.state)), coord.self().run_dir .. "/p.json"
  change(state)
  files.replace(path, json.encode(state))
  return path
end

local tests = {}

function tests.the_network_learns_what_a_line_cannot()
  assert(errors.mape_mlp < 0.05 and errors.mape_mlp < errors.mape_linear / 2, json.encode(errors))
  check.near(fitted:time { CNN, BERT } / overlapping(work(CNN), work(BERT)), 1, 0.1)
  check.near(fitted:time { BERT } / overlapping(0, work(BERT)), 1, 0.15)
end

function tests.the_baseline_is_exact_on_a_line()
  local line = profile_of(function(_, _, group)
    return 0.001 * (5 + group[1].last - group[1].first + 2 * group[2].last)
  end, 5)
  check.near(select(2, predictor.fit(line, { steps = 1 })).mape_linear, 0, 1e-6)
end

function tests.the_error_is_that_of_rows_which_were_not_trained_on()
  local random = check.random(1)
  local noise = profile_of(function()
    return random(1000) * 1e-4
  end, 3)
  local learnt, held_out = predictor.fit(noise, { steps = 1500 })
  local close = 0
  for _, row in ipairs(noise.rows) do
    close = close + (math.abs(learnt:time(row.group) / row.median - 1) < 0.1 and 1 or 0)
  end
  assert(close > 0.6 * #noise.rows and held_out.mape_mlp > 0.3, close)
end

function tests.neither_order_nor_empty_parts_nor_earlier_questions_matter()
  local both, alone = fitted:time { CNN, BERT }, fitted:time { CNN }
  check.equal(fitted:time { BERT, CNN }, both)
  check.equal(fitted:time { { model = "bert", first = 5, last = 5, batch = 8 }, CNN }, alone)
  check.raises("not_found: not for vgg16", fitted.time, fitted, { { model = "vgg16" } })
  check.raises("invalid: not two for bert", fitted.time, fitted, { BERT, BERT })
  check.equal(fitted:time { CNN, BERT }, both)
end

function tests.what_is_remembered_of_whole_queries_changes_no_answer()
  local nothing = { model = BERT.model, first = 0, last = 0, batch = 1 }
  for _ = 1, 2 do
    for _, batch in ipairs { 1, 2, 62, 1.5, 8, 123 } do
      for _, length in ipairs { 0, 1, 61 } do
        local whole = { model = CNN.model, first = 0, batch = batch, length = length }
        whole.last = made.segments[CNN.model]
        check.equal(fitted:time { whole }, fitted:time { whole, nothing })
      end
    end
  end
end

function tests.a_prediction_allocates_nothing()
  local groups = { { CNN, BERT }, { BERT } }
  collectgarbage("stop")
  fitted:time(groups[1])
  local before = collectgarbage("count")
  for i = 1, 100 do
    fitted:time(groups[i % 2 + 1])
  end
  local after = collectgarbage("count")
  collectgarbage("restart")
  check.equal(after, before)
end

function tests.a_seed_gives_one_predictor()
  local function state(seed)
    return json.encode(predictor.fit(made, { steps = 5, seed = seed }).state)
  end
  assert(state(1) == state(1) and state(1) ~= state(2))
end

function tests.one_that_is_saved_or_sent_predicts_the_same()
  local path = coord.self().run_dir .. "/saved.json"
  fitted:save(path)
  files.replace(path, "\u{feff}" .. files.read(path):gsub("\n", "\r\n"))
  coord.store:put("predictor", fitted.state)
  local sent = predictor.new(coord.store:get("predictor"))
  for _, copy in ipairs { predictor.load(path, PAIR), sent } do
    check.equal(copy:time { CNN, BERT }, fitted:time { CNN, BERT })
  end
  local unwritten =
    check.raises("io: cannot be written: no/p.json", fitted.save, fitted, "no/p.json")
  assert(unwritten.message:find("No such file"))
end

function tests.one_for_other_models_is_refused()
  local path = saved(function() end)
  assert(predictor.load(path, { "bert" }))
  local message = "mismatch: is for bert with resnet50, not for bert with vgg16"
  check.raises(message, predictor.load, path, { "bert", "vgg16" })
  saved(function(state)
    state.combinations = { { "bert" }, { "resnet50" } }
  end)
  check.raises("mismatch: is for bert, or resnet50, not for", predictor.load, path, PAIR)
  saved(function(state)
    state.models[1].segments = 24
  end)
  check.raises(
    "mismatch: is for bert in 24 segments, and it has 12 now",
    predictor.load,
    path,
    PAIR
  )
end

function tests.a_newer_format_is_refused_with_both_numbers()
  local path = saved(function(state)
    state.format, state.kind, state.layers = 2, nil, "another kind"
  end)
  check.raises("mismatch: has format 2, and this coord reads up to 1", predictor.load, path)
end

function tests.a_damaged_file_is_refused()
  for field, change in pairs {
    models = function(state)
      state.models[2] = "bert"
    end,
    combinations = function(state)
      state.combinations = nil
    end,
    layers = function(state)
      table.remove(state.layers[2].weights)
    end,
  } do
    check.raises(
      ("invalid: damaged in its field '%s'"):format(field),
      predictor.load,
      saved(change)
    )
  end
  local path = saved(function() end)
  for _, text in ipairs { files.read(path):sub(1, 900), "", "[]", "7", '{ "format": 1 }' } do
    files.replace(path, text)
    check.raises("invalid: is not a predictor", predictor.load, path)
  end
end

function tests.too_few_rows_are_refused()
  local few = profile.parse(profile.header(1) .. "\nbert,0,12,4,8,5,5,0", "few")
  check.raises("invalid: needs 10 rows or more, and the profile has 1", predictor.fit, few)
end

return tests
