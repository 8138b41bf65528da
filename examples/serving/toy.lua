-- The profile of a made-up device, for trying the examples without measuring one. A segment takes
-- longer for a larger input, and parts that run together partly overlap.
local models = require "serving.models"
local nn = require "coord.nn"

local ROWS_FOR_A_MODEL = 400

---@param part serving.Part
---@return number seconds
local function alone(part)
  return (part.last - part.first) * (400e-6 + 8e-6 * part.batch + 2e-6 * part.length)
end

---@param names string[]
---@return serving.Profile
return function(names)
  local random, rows, segments = nn.random(1), {}, {}
  local function between(low, high)
    return low + math.floor(random() * (high - low + 1))
  end
  local function part_of(model)
    local first = random() < 0.5 and 0 or between(0, model.segments - 1)
    return {
      model = model.name,
      first = first,
      last = random() < 0.5 and model.segments or between(first + 1, model.segments),
      batch = model.batches[between(1, #model.batches)],
      length = model.lengths[between(1, #model.lengths)],
    }
  end

  for i = 1, ROWS_FOR_A_MODEL * #names do
    local group, squares = {}, 0
    for at, name in ipairs(names) do
      segments[name] = models.get(name).segments
      if at == i % #names + 1 or random() < 0.6 then
        group[#group + 1] = part_of(models.get(name))
        squares = squares + alone(group[#group]) ^ 2
      end
    end
    local median = 300e-6 + math.sqrt(squares)
    rows[i] = { group = group, median = median, mean = median, deviation = 0.03 * median }
  end
  return { models = names, segments = segments, combinations = { names }, rows = rows }
end
