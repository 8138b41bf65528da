-- Samples the operator groups that a profile times. The seed determines them, and every round has
-- one for each combination of models and batch sizes. So a profile that was cut short is balanced,
-- and a profile with more rounds begins with the groups of one with fewer.
local arguments = require "serving.arguments"
local models = require "serving.models"
local nn = require "coord.nn"
local regression = require "serving.regression"

-- The probabilities that all models have work, that a query is new, and that it runs to its end.
local ALL_AT_WORK, NEW, FINISHING = 0.6, 0.4, 0.4
local MAX_TRIES = 10

---@class serving.SamplingOptions
---@field models string[]
---@field together? integer models in a group; all of them, up to 4
---@field batches? integer[] in place of each model's own
---@field lengths? integer[] in place of each sequence model's own
---@field rounds integer
---@field seed? integer

---@param sizes integer[]? nil or empty for the default
---@param default integer[]
---@param what string
---@return integer[]
local function sizes_or(sizes, default, what)
  for _, size in ipairs(sizes or {}) do
    arguments.check(
      math.type(size) == "integer" and size > 0,
      "%s count from 1, not %s",
      what,
      size
    )
  end
  return sizes and sizes[1] and sizes or default
end

---Lists every way to choose `together` of the models, and a batch size for each.
---@param options serving.SamplingOptions
---@return { model: serving.Model, batch: integer, lengths: integer[] }[][]
local function combinations(options)
  local names, named, found, chosen = options.models, {}, {}, {}
  local most = math.min(#names, models.MOST_TOGETHER)
  local together = options.together or most
  arguments.check(#names > 0, "name the models to profile")
  arguments.check(together >= 1 and together <= most, "together is 1 to %d, not %s", most, together)
  for _, name in ipairs(names) do
    arguments.check(not named[name], "the model %s is named twice", name)
    named[name] = true
  end
  local function choose(slot, from)
    if slot > together then
      found[#found + 1] = table.move(chosen, 1, together, 1, {})
      return
    end
    for i = from, #names do
      local model = models.get(names[i])
      local lengths =
        sizes_or(model.lengths[1] > 0 and options.lengths or nil, model.lengths, "lengths")
      for _, batch in ipairs(sizes_or(options.batches, model.batches, "batches")) do
        chosen[slot] = { model = model, batch = batch, lengths = lengths }
        choose(slot + 1, i + 1)
      end
    end
  end
  choose(1, 1)
  return found
end

---Draws a group like those that a policy makes. A new query starts at segment 0, at least one query
---finishes, and a model with no work has an empty part.
---@param combination { model: serving.Model, batch: integer, lengths: integer[] }[]
---@param random fun(): number
---@return serving.Group
---@return string key equal for groups that do the same work
local function draw(combination, random)
  local function between(least, most)
    return least + math.floor(random() * (most - least + 1))
  end
  local order, group, key = {}, {}, {}
  for slot = 1, #combination do
    order[slot] = slot
  end
  regression.shuffle(order, random)
  local at_work = random() < ALL_AT_WORK and #combination or between(1, #combination)
  for slot, choice in ipairs(combination) do
    local name, segments, first, last = choice.model.name, choice.model.segments, 0, 0
    local length = choice.lengths[between(1, #choice.lengths)]
    if order[slot] <= at_work then
      first = random() < NEW and 0 or between(0, segments - 1)
      last = (order[slot] == 1 or random() < FINISHING) and segments or between(first + 1, segments)
      key[#key + 1] = table.concat({ name, first, last, choice.batch, length }, ",")
    end
    group[slot] =
      { model = name, first = first, last = last, batch = choice.batch, length = length }
  end
  return group, table.concat(key, ",")
end

---@param options serving.SamplingOptions
---@return fun(): serving.Group next_group avoids repeating a group, unless few are left
---@return integer count
return function(options)
  arguments.check(options.rounds >= 1, "rounds count from 1, not %s", options.rounds)
  local all, random, seen, drawn = combinations(options), nn.random(options.seed or 1), {}, 0
  local function next_group()
    local group, key
    for _ = 1, MAX_TRIES do
      group, key = draw(all[drawn % #all + 1], random)
      if not seen[key] then
        break
      end
    end
    seen[key], drawn = true, drawn + 1
    return group
  end
  return next_group, #all * options.rounds
end
