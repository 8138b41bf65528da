-- GALA (gossip-based actor-learner architectures): each learner trains A2C on its own CartPoles,
-- and after every step averages its weights with its peers'. There is no server.
--
--   coord run examples/gala/experiment.lua learners=8 topology=exponential
local a2c = require "a2c"
local coord = require "coord"

local args = coord.args {
  learners = 4,
  seed = 1,
  topology = "ring",
  peers = 1,
  staleness = 0,
  mode = "gala", -- or "sync", "push_sum", or "none" to train without gossip
}

local UPDATES, REPORT_EVERY = 1000, 200
local FIRST_RATE = 0.01 -- falls linearly to 0
local EPISODES = 100

---Seeds that differ for every run and purpose: 0 for the first weights, 1 for the evaluation, and
---one more for each learner.
---@param purpose integer
---@return integer
local function seed_for(purpose)
  return args.seed * 1000000 + purpose
end

---@param w { rank: integer }
---@return coord.Tensor[] parameters
local function learn(w)
  local network = a2c.network(seed_for(0))
  local learner = a2c.learner(network, seed_for(2 + w.rank))
  local gossip = args.mode ~= "none"
    and coord.gossip("weights", { mode = args.mode, staleness = args.staleness })

  for update = 1, UPDATES do
    learner:update(FIRST_RATE * (1 - (update - 1) / UPDATES))
    if gossip then
      gossip:mix(network.parameters)
    end
    if update % REPORT_EVERY == 0 then
      print(("update %4d of %d: return %5.1f"):format(update, UPDATES, learner.recent_return))
      coord.metric("return", learner.recent_return, update)
    end
  end

  if gossip then
    gossip:leave()
  end
  return network.parameters
end

---@param learners { result: coord.Tensor[] }[]
---@return coord.nn.Network
local function mean_network(learners)
  local network = a2c.network(seed_for(0))
  for i, mean in ipairs(network.parameters) do
    mean:fill(0)
    for _, learner in ipairs(learners) do
      mean:axpy(1 / #learners, learner.result[i])
    end
  end
  return network
end

---How far apart the learners ended: the root mean square of a weight's distance from its mean.
---@param learners { result: coord.Tensor[] }[]
---@param means coord.Tensor[]
---@return number
local function spread(learners, means)
  local squares, count = 0, 0
  for _, learner in ipairs(learners) do
    for i, mean in ipairs(means) do
      for j = 1, #mean do
        squares = squares + (learner.result[i][j] - mean[j]) ^ 2
      end
      count = count + #mean
    end
  end
  return math.sqrt(squares / count)
end

return coord.experiment {
  name = "gala",
  groups = {
    learner = {
      count = args.learners,
      topology = { args.topology, peers = args.peers },
      run = learn,
    },
  },
  main = function(run)
    local learners = run:wait("learner")
    local network = mean_network(learners)
    local result = {
      mean_return = a2c.evaluate(network, EPISODES, seed_for(1)),
      spread = spread(learners, network.parameters),
    }
    print(("mean return %.1f over %d episodes"):format(result.mean_return, EPISODES))
    return result
  end,
}
