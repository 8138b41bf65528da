-- The operator groups that a profile times. They follow from the seed, and every round has one for
-- each combination of models and batch sizes: so a profile that was cut short is balanced, and one
-- with more rounds begins as one with fewer does.
local models = require "serving.models"
local nn = require "coord.nn"
local problem = require "serving.problem"
local regression = require "serving.regression"

local ALL_AT_WORK, NEW, FINISHING = 0.6, 0.4, 0.4 -- chances
local MOST_TRIES = 10

---@class serving.DrawOptions
---@field models string[]
---@field together? integer models in a group; all of them, up to 4
---@field batches? integer[] in place of each model's own
---@field lengths? integer[] likewise, for those that take sequences
---@field rounds integer
---@field seed? integer

---@param sizes integer[]? nil or empty for the default
---@param default integer[]
---@param what string
---@return integer[]
local function sizes_or(sizes, default, what)
  for _, size in ipairs(sizes or {}) do
    problem.check(math.type(size) == "integer" and size > 0, "%s count from 1, not %s", what, size)
  end
  return sizes and sizes[1] and sizes or default
end

---Every way to choose `together` of the models, and a batch size for each.
---@param options serving.DrawOptions
---@return { model: serving.Model, batch: integer, lengths: integer[] }[][]
local function combinations(options)
  local names, named, found, chosen = options.models, {}, {}, {}
  local most = math.min(#names, models.MOST_TOGETHER)
  local together = options.together or most
  problem.check(#names > 0, "name the models to profile")
  problem.check(together >= 1 and together <= most, "together is 1 to %d, not %s", most, together)
  for _, name in ipairs(names) do
    problem.check(not named[name], "the model %s is named twice", name)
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

---A group such as a policy makes. A new query starts at 0; at least one query finishes; and some
---models may have no work, which is an empty part.
---@param combination { model: serving.Model, batch: integer, lengths: integer[] }[]
---@param random fun(): number
---@return serving.Group
---@return string key the same for groups that are the same work
local function draw(combination, random)
  local function between(least, most)
    return least + math.floor(random() * (most - least + 1))
  end
  local turns, group, key = {}, {}, {}
  for slot = 1, #combination do
    turns[slot] = slot
  end
  regression.shuffle(turns, random)
  local at_work = random() < ALL_AT_WORK and #combination or between(1, #combination)
  for slot, choice in ipairs(combination) do
    local name, segments, first, last = choice.model.name, choice.model.segments, 0, 0
    local length = choice.lengths[between(1, #choice.lengths)]
    if turns[slot] <= at_work then
      first = random() < NEW and 0 or between(0, segments - 1)
      last = (turns[slot] == 1 or random() < FINISHING) and segments or between(first + 1, segments)
      key[#key + 1] = table.concat({ name, first, last, choice.batch, length }, ",")
    end
    group[slot] =
      { model = name, first = first, last = last, batch = choice.batch, length = length }
  end
  return group, table.concat(key, ",")
end

---@param options serving.DrawOptions
---@return fun(): serving.Group next_group one that has not come before, unless few are left
---@return integer count
return function(options)
  problem.check(options.rounds >= 1, "rounds count from 1, not %s", options.rounds)
  local all, random, seen, drawn = combinations(options), nn.random(options.seed or 1), {}, 0
  local function next_group()
    local group, key
    for _ = 1, MOST_TRIES do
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
