-- The cost model that says how long a simulated device takes for a group. It is fitted to a
-- profile, and shares neither form nor features with the predictor that policies use.
--
-- A segment has two costs: launching it, which is the same for any input, and computing it, which
-- grows as a power of the batch and of the length. The parts' launch costs are joined by one norm,
-- their computing costs by another, and those two by a third; a constant is added. A norm's
-- exponent is 1 where costs add up and large where the greatest hides the rest, and is fitted too.
local arguments = require "serving.arguments"
local coord = require "coord"
local nn = require "coord.nn"

local dense = require("coord.tensor").dense

local cost_model = {}

local STEPS, ROWS_A_STEP, RATE = 1500, 48, 0.05
local SMALL_ERROR = 0.02 -- the gradient is clipped here (Huber loss), so the fit follows medians
local SPREADS, NEIGHBOURS = 256, 8
local USUAL_BATCH, USUAL_LENGTH = 16, 32

local exp, log = math.exp, math.log

-- All weights are logarithms, except each model's two exponents. These four come first.
local CONSTANT, LAUNCHING, COMPUTING, JOINING = 1, 2, 3, 4

---A fitted cost model. It is a plain value, so it can be sent to a worker.
---@class serving.CostModel
---@field weights number[]
---@field models table<string, { at: integer, segments: integer }> from `at`: the powers of batch
---and length, then each segment's launch cost, then each one's computing cost
---@field spreads number[][] a sample of the rows' medians, rising, with their relative deviations
---@field error number the mean relative error on the profile's rows

---Returns the prefix sums of each model's segment costs, so that a range's cost is one subtraction.
---@param fitted serving.CostModel
---@return number[]
local function prefix_sums(fitted)
  local sums, weights = {}, fitted.weights
  for _, model in pairs(fitted.models) do
    local sum = 0
    for i = model.at + 2, model.at + 1 + 2 * model.segments do
      sums[i], sum = sum, sum + exp(weights[i])
    end
    sums[model.at + 2 + 2 * model.segments] = sum
  end
  return sums
end

---@param values number[]
---@param weight number the logarithm of the exponent
---@return number norm
---@return number[] slopes of the norm, by each value
---@return number slope by the weight
local function norm_of(values, weight)
  local exponent, most = exp(weight), math.max(table.unpack(values))
  local sum, slopes, by_weight = 0, {}, 0
  for i, value in ipairs(values) do
    slopes[i] = (value / most) ^ exponent
    sum = sum + slopes[i]
  end
  local norm = most * sum ^ (1 / exponent)
  for i, value in ipairs(values) do
    local share = slopes[i] / sum
    slopes[i], by_weight = share * norm / value, by_weight + share * norm * log(value / norm)
  end
  return norm, slopes, by_weight
end

---@param part serving.Part
---@return number, number
local function sizes_of(part)
  return log(part.batch / USUAL_BATCH), part.length > 0 and log(part.length / USUAL_LENGTH) or 0
end

---@param fitted serving.CostModel
---@param sums number[]
---@param group serving.Group
---@return number seconds
---@return fun(gradient: number[], edges: number[], factor: number) backward adds `factor` times the
---gradient; that of a range of costs goes to the range's two ends in `edges`
local function forward(fitted, sums, group)
  local weights, launches, computings, scales = fitted.weights, {}, {}, {}
  for i, part in ipairs(group) do
    local model, batch, length = fitted.models[part.model], sizes_of(part)
    local launch, computing = model.at + 2, model.at + 2 + model.segments
    scales[i] = exp(weights[model.at] * batch + weights[model.at + 1] * length)
    launches[i] = sums[launch + part.last] - sums[launch + part.first]
    computings[i] = scales[i] * (sums[computing + part.last] - sums[computing + part.first])
  end
  local launching, by_launch, by_launching = norm_of(launches, weights[LAUNCHING])
  local computing, by_cost, by_computing = norm_of(computings, weights[COMPUTING])
  local both, by_kind, by_joining = norm_of({ launching, computing }, weights[JOINING])
  local constant = exp(weights[CONSTANT])

  local function backward(gradient, edges, factor)
    local function add(list, at, slope)
      list[at] = list[at] + factor * slope
    end
    add(gradient, CONSTANT, constant)
    add(gradient, LAUNCHING, by_kind[1] * by_launching)
    add(gradient, COMPUTING, by_kind[2] * by_computing)
    add(gradient, JOINING, by_joining)
    for i, part in ipairs(group) do
      local model, batch, length = fitted.models[part.model], sizes_of(part)
      local at, of_launch, of_cost = model.at, by_kind[1] * by_launch[i], by_kind[2] * by_cost[i]
      add(gradient, at, of_cost * computings[i] * batch)
      add(gradient, at + 1, of_cost * computings[i] * length)
      add(edges, at + 2 + part.first, of_launch)
      add(edges, at + 2 + part.last, -of_launch)
      add(edges, at + 2 + model.segments + part.first, of_cost * scales[i])
      add(edges, at + 2 + model.segments + part.last, -of_cost * scales[i])
    end
  end
  return constant + both, backward
end

---Returns the gradient of the loss on a random batch of rows.
---@param fitted serving.CostModel
---@param rows serving.Timing[]
---@param random fun(): number
---@return number[]
local function gradient_of(fitted, rows, random)
  local sums, gradient, edges = prefix_sums(fitted), {}, { [#fitted.weights + 1] = 0 }
  for i = 1, #fitted.weights do
    gradient[i], edges[i] = 0, 0
  end
  for _ = 1, ROWS_A_STEP do
    local row = rows[1 + math.floor(random() * #rows)]
    local seconds, backward = forward(fitted, sums, row.group)
    local off = math.max(-1, math.min(1, log(seconds / row.median) / SMALL_ERROR))
    backward(gradient, edges, off / seconds)
  end
  for _, model in pairs(fitted.models) do
    local slope = 0
    for i = model.at + 2, model.at + 1 + 2 * model.segments do
      slope = slope + edges[i]
      gradient[i] = slope * exp(fitted.weights[i])
    end
  end
  return gradient
end

---@param profile serving.Profile
---@param rows serving.Timing[] by rising median
---@return serving.CostModel
local function initial_model(profile, rows)
  local usual = rows[(#rows + 1) // 2].median
  local weights = { log(usual / 50), log(4), log(1.2), log(4) }
  local fitted = { weights = weights, models = {}, spreads = {}, error = 0 }
  for _, name in ipairs(profile.models) do
    local model = { at = #weights + 1, segments = profile.segments[name] }
    fitted.models[name] = model
    table.move({ 0.9, 0.5 }, 1, 2, #weights + 1, weights)
    for i = 1, 2 * model.segments do
      weights[#weights + 1] = log(usual / model.segments / (i > model.segments and 2 or 1))
    end
  end
  for i = 1, #rows, (#rows + SPREADS - 1) // SPREADS do
    table.insert(fitted.spreads, { rows[i].median, rows[i].deviation / rows[i].mean })
  end
  return fitted
end

---@param profile serving.Profile
---@return serving.CostModel
function cost_model.fit(profile)
  local rows = {}
  for _, row in ipairs(profile.rows) do
    rows[#rows + 1] = row.group[1] and row or nil
  end
  arguments.check(rows[1], "the profile has no row in which a segment ran")
  table.sort(rows, function(a, b)
    return a.median < b.median
  end)
  local fitted, random = initial_model(profile, rows), nn.random(1)
  local options = { beta1 = 0.9, beta2 = 0.999, eps = 1e-8 }
  local weights = coord.tensor("f32", { #fitted.weights }):copy(fitted.weights)
  local gradient = coord.tensor("f32", weights.shape)
  local mean, square = gradient:clone(), gradient:clone()
  for i = 1, STEPS do
    options.lr = RATE * (1 - (i - 1) / STEPS)
    gradient:copy(gradient_of(fitted, rows, random))
    dense.adam(weights, gradient, mean, square, i, options)
    fitted.weights = weights:totable()
    if i % 100 == 0 then
      coord.sleep(0)
    end
  end
  local median = cost_model.median(fitted)
  for _, row in ipairs(rows) do
    fitted.error = fitted.error + math.abs(median(row.group) / row.median - 1) / #rows
  end
  return fitted
end

---@param fitted serving.CostModel
---@return fun(group: serving.Group): number
function cost_model.median(fitted)
  local sums = prefix_sums(fitted)
  return function(group)
    return (forward(fitted, sums, group))
  end
end

---Returns a function that samples a group's time. The noise is log-normal about the median, with
---the spread of a measured row that has a similar median.
---@param fitted serving.CostModel
---@param random fun(): number
---@return fun(group: serving.Group): number
function cost_model.sampler(fitted, random)
  local median_of, spreads = cost_model.median(fitted), fitted.spreads
  return function(group)
    local median, at = median_of(group), 1
    while at < #spreads and spreads[at][1] < median do
      at = at + 1
    end
    local low, high = math.max(at - NEIGHBOURS, 1), math.min(at + NEIGHBOURS, #spreads)
    local spread = spreads[low + math.floor(random() * (high - low + 1))][2]
    local normal = math.sqrt(-2 * log(1 - random())) * math.cos(2 * math.pi * random())
    return median * exp(math.sqrt(log(1 + spread ^ 2)) * normal)
  end
end

return cost_model
