local nn = require "coord.nn"
local tensors = require "coord.tensor"

local tensor, dense = tensors.new, tensors.dense

local function fails(code, text, ...)
  require("check").raises(("%s: %s"):format(code, text), ...)
end

local function random_matrix(rows, columns, seed)
  local random, matrix = nn.random(seed), tensor("f32", { rows, columns })
  for i = 1, #matrix do
    matrix[i] = 2 * random() - 1
  end
  return matrix
end

local function check_gradients(activation)
  local network = nn.network({ 3, 5, 4, 2 }, activation, 1)
  for i = 2, #network.parameters, 2 do
    network.parameters[i]:fill(0.1) -- with zero biases a dead layer puts the next on ReLU's kink
  end
  local batch, direction = random_matrix(6, 3, 2), random_matrix(6, 2, 3)
  network:forward(batch)
  network:backward(direction)
  local function loss_with(parameter, i, value)
    parameter[i] = value
    return dense.dot(network:forward(batch), direction)
  end
  for p, parameter in ipairs(network.parameters) do
    for i = 1, #parameter do
      local value, h = parameter[i], 1e-3
      local rise = loss_with(parameter, i, value + h) - loss_with(parameter, i, value - h)
      parameter[i] = value
      assert(math.abs(rise / (2 * h) - network.gradients[p][i]) < 2e-3, p .. ", " .. i)
    end
  end
end

-- The mean square error on fresh points, after training on minibatches of x * y.
local function error_after_training(network, step)
  local function errors(seed)
    local batch, target = random_matrix(32, 2, seed), tensor("f32", { 32, 1 })
    for row = 1, 32 do
      target[row] = batch[2 * row - 1] * batch[2 * row]
    end
    return network:forward(batch):axpy(-1, target)
  end
  for seed = 1, 600 do
    network:backward(errors(seed):scale(1 / 32))
    step()
  end
  local last = errors(0)
  return dense.dot(last, last) / 32
end

return {
  ["tanh gradients match finite differences"] = function()
    check_gradients("tanh")
  end,

  ["ReLU gradients match finite differences"] = function()
    check_gradients("relu")
  end,

  ["the seed alone decides the first weights"] = function()
    local function first_weight(seed)
      return nn.network({ 2, 2 }, "tanh", seed).parameters[1][1]
    end
    assert(first_weight(1) == first_weight(1) and first_weight(1) ~= first_weight(2))
    assert(nn.random(0)() == (0xe220a8397b1dcdaf >> 11) * 0x1p-53) -- SplitMix64's first output
  end,

  ["first weights have a variance of one over the inputs"] = function()
    local weights = nn.network({ 100, 100 }, "tanh", 1).parameters[1]
    assert(math.abs(weights:sum() / #weights) < 0.005)
    assert(math.abs(dense.dot(weights, weights) / #weights - 0.01) < 0.001)
  end,

  ["clipping shortens only a gradient that is too long"] = function()
    local network = nn.network({ 1, 1 }, "tanh", 1)
    local weight, bias = network.gradients[1]:fill(3), network.gradients[2]:fill(4)
    assert(network:clip(10) == 5 and weight[1] == 3)
    assert(network:clip(2.5) == 5 and weight[1] == 1.5 and bias[1] == 2)
  end,

  ["Adam fits a function with three ReLU layers"] = function()
    local network = nn.network({ 2, 32, 32, 32, 1 }, "relu", 1)
    assert(error_after_training(network, nn.adam(network)) < 0.002)
  end,

  ["RMSprop fits a function with a tanh layer"] = function()
    local network = nn.network({ 2, 16, 1 }, "tanh", 1)
    assert(error_after_training(network, nn.rmsprop(network)) < 0.01)
  end,

  ["an optimizer reads its options at every step"] = function()
    local network, options = nn.network({ 1, 1 }, "tanh", 1), { lr = 0 }
    local step, bias = nn.adam(network, options), network.parameters[2]
    network.gradients[2]:fill(1)
    step()
    assert(bias[1] == 0)
    options.lr = 0.5
    step()
    assert(math.abs(bias[1] + 0.5) < 1e-5)
  end,

  ["mistakes are named"] = function()
    local network = nn.network({ 2, 1 }, "tanh", 1)
    fails("invalid", 'did you mean "relu"', nn.network, { 2, 1 }, "ReLU", 1)
    fails("invalid", "two sizes", nn.network, { 2 }, "tanh", 1)
    fails("invalid", "seed", nn.network, { 2, 1 }, "tanh")
    fails("invalid", "forward before", network.backward, network, tensor("f32", { 1, 1 }))
    fails("mismatch", "f32[4, 3] by f32[2, 1]", network.forward, network, tensor("f32", { 4, 3 }))
    fails("invalid", 'did you mean "beta2"', nn.adam(network, { betta2 = 1 }))
    fails("invalid", "beta1", nn.rmsprop(network, { beta1 = 0.9 }))
  end,
}
