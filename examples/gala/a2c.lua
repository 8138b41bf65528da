-- Advantage actor-critic on CartPole. One hidden layer is shared by the policy and the value: a row
-- of the network's output holds the logits of pushing left and right, then the state's value.
local CartPole = require "cartpole"
local coord = require "coord"
local nn = require "coord.nn"

local HIDDEN = 32
local SIMULATORS, STEPS = 16, 5 -- an update learns from this many steps of each
local DISCOUNT = 0.99
local REWARD = 0.1 -- scaled from 1, so that errors of the value do not drown the policy's gradient
local VALUE_WEIGHT, ENTROPY_WEIGHT = 0.5, 0.01
local MAX_GRADIENT_NORM = 0.5
local LEFT, RIGHT, VALUE, OUTPUTS = 1, 2, 3, 3

local a2c = {}

---A network whose policy starts out close to a coin toss.
---@param seed integer
---@return coord.nn.Network
function a2c.network(seed)
  local network = nn.network({ CartPole.OBSERVATIONS, HIDDEN, OUTPUTS }, "tanh", seed)
  local head = network.parameters[3]
  for at = 0, #head - 1, OUTPUTS do
    head[at + LEFT], head[at + RIGHT] = 0.01 * head[at + LEFT], 0.01 * head[at + RIGHT]
  end
  return network
end

---@param network coord.nn.Network
---@param states number[] a flat matrix
---@return number[] outputs a flat matrix
local function predict(network, states)
  local shape = { #states // CartPole.OBSERVATIONS, CartPole.OBSERVATIONS }
  return network:forward(coord.tensor("f32", shape):copy(states)):totable()
end

---@param network coord.nn.Network
---@param simulators CartPole[]
---@return number[] outputs for the state that each simulator is in
local function look(network, simulators)
  local states = {}
  for row, simulator in ipairs(simulators) do
    simulator:observe(states, row)
  end
  return predict(network, states)
end

---@param outputs number[]
---@param row integer
---@return number odds the logarithm of the odds of pushing right
local function log_odds(outputs, row)
  local at = (row - 1) * OUTPUTS
  return outputs[at + RIGHT] - outputs[at + LEFT]
end

---The softmax of two logits, from their difference.
---@param odds number
---@return number
local function chance(odds)
  return 1 / (1 + math.exp(-odds))
end

---@param count integer
---@param random fun(): number
---@return CartPole[]
local function new_simulators(count, random)
  local simulators = {}
  for i = 1, count do
    simulators[i] = CartPole.new(random)
  end
  return simulators
end

---@class a2c.Learner
---@field network coord.nn.Network
---@field recent_return number a running mean over its episodes
---@field private random fun(): number
---@field private simulators CartPole[]
---@field private options coord.nn.Options
---@field private descend fun()
local Learner = {}
Learner.__index = Learner

---@param network coord.nn.Network
---@param seed integer of its episodes and its choices
---@return a2c.Learner
function a2c.learner(network, seed)
  local random = nn.random(seed)
  local options = { beta2 = 0.99, eps = 1e-5 }
  return setmetatable({
    network = network,
    recent_return = 0,
    random = random,
    simulators = new_simulators(SIMULATORS, random),
    options = options,
    descend = nn.rmsprop(network, options),
  }, Learner)
end

---Follows the policy for STEPS steps. The lists have a row for each step of each simulator.
---@private
---@return number[] states
---@return boolean[] went_right
---@return boolean[] ended
function Learner:roll_out()
  local states, went_right, ended = {}, {}, {}
  for step = 0, STEPS - 1 do
    local outputs = look(self.network, self.simulators)
    for i, simulator in ipairs(self.simulators) do
      local row = step * SIMULATORS + i
      simulator:observe(states, row)
      went_right[row] = self.random() < chance(log_odds(outputs, i))
      ended[row] = simulator:step(went_right[row])
      if ended[row] then
        self.recent_return = self.recent_return + 0.1 * (simulator.steps - self.recent_return)
        simulator:reset()
      end
    end
  end
  return states, went_right, ended
end

---The discounted return of each row, with the network's estimate for what follows the roll-out.
---@private
---@param ended boolean[]
---@return number[]
function Learner:returns(ended)
  local outputs, returns = look(self.network, self.simulators), {}
  for i = 1, SIMULATORS do
    local future = outputs[(i - 1) * OUTPUTS + VALUE]
    for row = (STEPS - 1) * SIMULATORS + i, 1, -SIMULATORS do
      future = REWARD + (ended[row] and 0 or DISCOUNT * future)
      returns[row] = future
    end
  end
  return returns
end

---The gradient, with respect to the outputs, of the mean over the rows of
---  -advantage * log(chance of the action) + VALUE_WEIGHT * advantage^2 - ENTROPY_WEIGHT * entropy
---where the first term holds the advantage constant.
---@param outputs number[]
---@param went_right boolean[]
---@param returns number[]
---@return coord.Tensor
local function loss_gradient(outputs, went_right, returns)
  local rows, gradient = #went_right, {}
  for row = 1, rows do
    local at, odds = (row - 1) * OUTPUTS, log_odds(outputs, row)
    local advantage, right = returns[row] - outputs[at + VALUE], chance(odds)
    local policy = advantage * (right - (went_right[row] and 1 or 0))
    local slope = policy + ENTROPY_WEIGHT * odds * right * (1 - right)
    gradient[at + LEFT] = -slope
    gradient[at + RIGHT] = slope
    gradient[at + VALUE] = -2 * VALUE_WEIGHT * advantage
  end
  return coord.tensor("f32", { rows, OUTPUTS }):copy(gradient):scale(1 / rows)
end

---Gathers one batch of experience and takes one optimiser step.
---@param rate number
function Learner:update(rate)
  local states, went_right, ended = self:roll_out()
  local returns = self:returns(ended)
  self.network:backward(loss_gradient(predict(self.network, states), went_right, returns))
  self.network:clip(MAX_GRADIENT_NORM)
  self.options.lr = rate
  self.descend()
end

---The mean return of always taking the likelier action.
---@param network coord.nn.Network
---@param episodes integer
---@param seed integer
---@return number
function a2c.evaluate(network, episodes, seed)
  local running, total = new_simulators(episodes, nn.random(seed)), 0
  while #running > 0 do
    local outputs, still_running = look(network, running), {}
    for i, simulator in ipairs(running) do
      total = total + 1
      if not simulator:step(log_odds(outputs, i) > 0) then
        still_running[#still_running + 1] = simulator
      end
    end
    running = still_running
  end
  return total / episodes
end

return a2c
