-- Fitting times to features: a small network, and least squares to compare it with.
local coord = require "coord"
local nn = require "coord.nn"

local regression = {}

local HIDDEN, BATCH, RATE = 32, 32, 0.01

---@class serving.Example
---@field [integer] number its features
---@field time number

---@generic T
---@param list T[]
---@param random fun(): number
---@return T[] list
function regression.shuffle(list, random)
  for i = #list, 2, -1 do
    local j = math.floor(random() * i) + 1
    list[i], list[j] = list[j], list[i]
  end
  return list
end

---Returns copies whose features have mean 0 and deviation 1. Each is `(feature - mean) * scale`.
---@param examples serving.Example[]
---@return serving.Example[]
---@return number[] means
---@return number[] scales 0 for a feature that never varies
local function standardise(examples)
  local copies, means, scales = {}, {}, {}
  for i, example in ipairs(examples) do
    copies[i] = { time = example.time }
  end
  for j = 1, #examples[1] do
    local sum, squares = 0, 0
    for _, example in ipairs(examples) do
      sum = sum + example[j]
    end
    means[j] = sum / #examples
    for _, example in ipairs(examples) do
      squares = squares + (example[j] - means[j]) ^ 2
    end
    scales[j] = squares > 0 and math.sqrt(#examples / squares) or 0
    for i, example in ipairs(examples) do
      copies[i][j] = (example[j] - means[j]) * scales[j]
    end
  end
  return copies, means, scales
end

---Solves a symmetric, positive definite system, whose rows end with the right-hand side.
---@param rows number[][]
---@return number[]
local function solve(rows)
  local size, solution = #rows, {}
  for i, pivot in ipairs(rows) do
    for _, row in ipairs(rows) do
      local factor = row ~= pivot and row[i] / pivot[i] or 0
      for j = i, size + 1 do
        row[j] = row[j] - factor * pivot[j]
      end
    end
  end
  for i, row in ipairs(rows) do
    solution[i] = row[size + 1] / row[i]
  end
  return solution
end

---Ordinary least squares.
---@param examples serving.Example[]
---@return fun(features: number[]): number
function regression.linear(examples)
  local standard, means, scales = standardise(examples)
  local width, normal, mean_time = #means, {}, 0
  for _, example in ipairs(standard) do
    mean_time = mean_time + example.time / #standard
    example[width + 1] = example.time
  end
  for i = 1, width do
    normal[i] = {}
    for j = 1, width + 1 do
      local sum = i == j and 1e-6 or 0 -- keeps it solvable when features are constant or collinear
      for _, example in ipairs(standard) do
        sum = sum + example[i] * example[j]
      end
      normal[i][j] = sum
    end
  end
  local weights = solve(normal)
  return function(features)
    local time = mean_time
    for j, weight in ipairs(weights) do
      time = time + weight * (features[j] - means[j]) * scales[j]
    end
    return time
  end
end

---Folds the standardisation into the first layer, so that the network takes raw features.
---@param network coord.nn.Network
---@param means number[]
---@param scales number[]
local function fold(network, means, scales)
  local weights, bias = network.parameters[1], network.parameters[2]
  for j, scale in ipairs(scales) do
    for unit = 1, HIDDEN do
      local at = (j - 1) * HIDDEN + unit
      weights[at] = weights[at] * scale
      bias[unit] = bias[unit] - weights[at] * means[j]
    end
  end
end

---Trains a network of three hidden layers to predict the logarithm of the time. Adam minimises the
---mean absolute error of that logarithm, which is close to the time's relative error.
---@param examples serving.Example[]
---@param options { steps: integer, seed: integer, progress: fun(step: integer, loss: number)? }
---@return coord.nn.Network
function regression.network(examples, options)
  local standard, means, scales = standardise(examples)
  local width, random = #means, nn.random(options.seed)
  local network = nn.network({ width, HIDDEN, HIDDEN, HIDDEN, 1 }, "relu", options.seed)
  local output_bias = network.parameters[#network.parameters]
  network.parameters[#network.parameters - 1]:scale(0.1)
  for _, example in ipairs(standard) do
    output_bias[1] = output_bias[1] + math.log(example.time) / #standard
  end
  local schedule = { lr = RATE }
  local descend = nn.adam(network, schedule)
  local batch, flat, targets = coord.tensor("f32", { BATCH, width }), {}, {}
  local taken, loss = #standard, 0
  for step = 1, options.steps do
    for row = 1, BATCH do
      taken = taken % #standard + 1
      local example = (taken == 1 and regression.shuffle(standard, random) or standard)[taken]
      table.move(example, 1, width, (row - 1) * width + 1, flat)
      targets[row] = math.log(example.time)
    end
    local outputs = network:forward(batch:copy(flat))
    for row = 1, BATCH do
      local miss = outputs[row] - targets[row]
      outputs[row], loss = (miss > 0 and 1 or -1) / BATCH, loss + math.abs(miss)
    end
    network:backward(outputs)
    schedule.lr = RATE * (1 + math.cos(math.pi * (step - 1) / options.steps)) / 2
    descend()
    if options.progress and step % 500 == 0 then
      options.progress(step, loss / (500 * BATCH))
      loss = 0
    end
  end
  fold(network, means, scales)
  return network
end

return regression
