-- Small dense networks on f32 tensors. A batch is a matrix with a row for each example.
--
-- A network's parameters are changed in place and never replaced, so the list can be handed to
-- gossip or a collective between steps.
local errors = require "coord.runtime.errors"
local tensor = require "coord.tensor"

local dense = tensor.dense

local nn = {}

---@param ... integer the shape
local function zeros(...)
  return tensor.new("f32", { ... })
end

---@param tensors coord.Tensor[]
---@return coord.Tensor[]
local function zeros_like(tensors)
  local made = {}
  for i, t in ipairs(tensors) do
    made[i] = tensor.new("f32", t.shape)
  end
  return made
end

---@param holds any
---@param message string
local function need(holds, message)
  if not holds then
    errors.raise("invalid", "%s", message)
  end
end

---A generator of floats in [0, 1) that depends on nothing but its seed (SplitMix64).
---@param seed integer
---@return fun(): number
function nn.random(seed)
  need(math.type(seed) == "integer", "a seed must be an integer")
  local state = seed
  return function()
    state = state + 0x9e3779b97f4a7c15
    local z = (state ~ (state >> 30)) * 0xbf58476d1ce4e5b9
    z = (z ~ (z >> 27)) * 0x94d049bb133111eb
    return ((z ~ (z >> 31)) >> 11) * 0x1p-53
  end
end

---@param random fun(): number
---@return number sample of the standard normal distribution
local function normal(random)
  return math.sqrt(-2 * math.log(1 - random())) * math.cos(2 * math.pi * random())
end

---@class coord.nn.Network
---@field sizes integer[] the width of the input, then of each layer
---@field activation "tanh"|"relu" applied after every layer but the last
---@field parameters coord.Tensor[] each layer's weights (inputs by outputs), then its bias
---@field gradients coord.Tensor[] of the parameters, from the last `backward`
---@field package inputs coord.Tensor[] of each layer, from the last `forward`
local Network = {}
Network.__index = Network

---Weights are normal with variance 1 / inputs (twice that for ReLU), and biases are zero.
---@param sizes integer[] the width of the input, then of each layer
---@param activation "tanh"|"relu"
---@param seed integer
---@return coord.nn.Network
function nn.network(sizes, activation, seed)
  need(type(sizes) == "table" and #sizes >= 2, "a network needs a list of at least two sizes")
  dense.activate(zeros(0), activation) -- refuses a wrong name now, with the nearest right one
  local random = nn.random(seed)
  local parameters = {}
  for layer = 1, #sizes - 1 do
    local weights = zeros(sizes[layer], sizes[layer + 1])
    local deviation = math.sqrt((activation == "relu" and 2 or 1) / sizes[layer])
    for i = 1, #weights do
      weights[i] = deviation * normal(random)
    end
    parameters[2 * layer - 1], parameters[2 * layer] = weights, zeros(sizes[layer + 1])
  end
  return setmetatable({
    sizes = table.move(sizes, 1, #sizes, 1, {}),
    activation = activation,
    parameters = parameters,
    gradients = zeros_like(parameters),
    inputs = {},
  }, Network)
end

---@param batch coord.Tensor
---@return coord.Tensor outputs a new matrix with a row for each of the batch's
function Network:forward(batch)
  need(type(batch) == "userdata", "forward needs a tensor")
  local rows, layers, x = batch.shape[1] or 0, #self.sizes - 1, batch
  local inputs = {}
  for layer = 1, layers do
    inputs[layer] = x
    x = dense.matmul(zeros(rows, self.sizes[layer + 1]), x, self.parameters[2 * layer - 1])
    dense.add_bias(x, self.parameters[2 * layer])
    if layer < layers then
      dense.activate(x, self.activation)
    end
  end
  self.inputs = inputs
  return x
end

---Sets `gradients`. The batch and the parameters must be as the last `forward` saw them.
---@param gradient coord.Tensor of the loss, with respect to the outputs of that `forward`
function Network:backward(gradient)
  need(#self.inputs > 0, "backward needs a forward before it")
  for layer = #self.inputs, 1, -1 do
    local input = self.inputs[layer]
    dense.matmul(self.gradients[2 * layer - 1], input, gradient, "a")
    dense.column_sums(self.gradients[2 * layer], gradient)
    if layer > 1 then
      local weights = self.parameters[2 * layer - 1]
      gradient = dense.matmul(tensor.new("f32", input.shape), gradient, weights, "b")
      dense.activate_backward(gradient, input, self.activation)
    end
  end
end

---Scales the gradients down so that their joint Euclidean norm is at most `limit`.
---@param limit number
---@return number norm as it was before
function Network:clip(limit)
  need(type(limit) == "number" and limit >= 0, "clip needs a limit of at least 0")
  local squares = 0
  for _, gradient in ipairs(self.gradients) do
    squares = squares + dense.dot(gradient, gradient)
  end
  local norm = math.sqrt(squares)
  if norm > limit then
    for _, gradient in ipairs(self.gradients) do
      gradient:scale(limit / norm)
    end
  end
  return norm
end

---@class coord.nn.Options
---@field lr? number
---@field beta1? number Adam only
---@field beta2? number
---@field eps? number

---@param network coord.nn.Network
---@param options? coord.nn.Options read at every step, so the rate can follow a schedule
---@return fun() step moves the parameters against their gradients
function nn.rmsprop(network, options)
  need(getmetatable(network) == Network, "rmsprop needs a network")
  local squares = zeros_like(network.parameters)
  return function()
    for i, weights in ipairs(network.parameters) do
      dense.rmsprop(weights, network.gradients[i], squares[i], options)
    end
  end
end

---@param network coord.nn.Network
---@param options? coord.nn.Options read at every step, so the rate can follow a schedule
---@return fun() step moves the parameters against their gradients
function nn.adam(network, options)
  need(getmetatable(network) == Network, "adam needs a network")
  local means, squares = zeros_like(network.parameters), zeros_like(network.parameters)
  local steps = 0
  return function()
    for i, weights in ipairs(network.parameters) do
      dense.adam(weights, network.gradients[i], means[i], squares[i], steps + 1, options)
    end
    steps = steps + 1
  end
end

return nn
