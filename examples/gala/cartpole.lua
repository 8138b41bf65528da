-- CartPole-v1: push a cart left or right to keep the pole on it upright. Every step earns 1.
local GRAVITY = 9.8
local CART_MASS, POLE_MASS = 1.0, 0.1
local MASS = CART_MASS + POLE_MASS
local HALF_LENGTH = 0.5
local FORCE = 10.0
local TICK = 0.02 -- seconds
local MAX_POSITION, MAX_ANGLE = 2.4, math.rad(12)
local MAX_STEPS = 500

local abs, cos, sin = math.abs, math.cos, math.sin

---@class CartPole
---@field position number
---@field velocity number
---@field angle number
---@field spin number
---@field steps integer taken in this episode, which is also its return
---@field private random fun(): number
local CartPole = { OBSERVATIONS = 4 }
CartPole.__index = CartPole

---@param random fun(): number uniform in [0, 1)
---@return CartPole
function CartPole.new(random)
  local self = setmetatable({ random = random }, CartPole)
  self:reset()
  return self
end

---Starts an episode, close to rest.
function CartPole:reset()
  local random = self.random
  self.position, self.velocity = 0.1 * random() - 0.05, 0.1 * random() - 0.05
  self.angle, self.spin = 0.1 * random() - 0.05, 0.1 * random() - 0.05
  self.steps = 0
end

---Writes the state into a row of a flat matrix.
---@param matrix number[]
---@param row integer from 1
function CartPole:observe(matrix, row)
  local at = (row - 1) * CartPole.OBSERVATIONS
  matrix[at + 1], matrix[at + 2] = self.position, self.velocity
  matrix[at + 3], matrix[at + 4] = self.angle, self.spin
end

---One Euler step.
---@param right boolean which way to push
---@return boolean ended the pole fell, the cart left the track, or the time ran out
function CartPole:step(right)
  local sine, cosine = sin(self.angle), cos(self.angle)
  local force = right and FORCE or -FORCE
  local push = (force + POLE_MASS * HALF_LENGTH * self.spin * self.spin * sine) / MASS
  local inertia = HALF_LENGTH * (4 / 3 - POLE_MASS * cosine * cosine / MASS)
  local angular = (GRAVITY * sine - cosine * push) / inertia
  local linear = push - POLE_MASS * HALF_LENGTH * angular * cosine / MASS

  self.position, self.velocity = self.position + TICK * self.velocity, self.velocity + TICK * linear
  self.angle, self.spin = self.angle + TICK * self.spin, self.spin + TICK * angular
  self.steps = self.steps + 1
  return abs(self.position) > MAX_POSITION or abs(self.angle) > MAX_ANGLE or self.steps >= MAX_STEPS
end

return CartPole
