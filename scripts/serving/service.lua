-- Starts a service: its nodes, each node's workers on that node's host, and the balancer.
local arguments = require "serving.arguments"
local balancer = require "serving.balancer"
local coord = require "coord"
local cost_model = require "serving.cost_model"
local generator = require "serving.generator"
local live_policy = require "serving.live_policy"
local models = require "serving.models"
local node = require "serving.node"
local predictor = require "serving.predictor"
local simulated = require "serving.simulated"
local tables = require "coord.runtime.tables"

local service = {}

local DEFAULTS = {
  predictor = false,
  profile = false,
  models = false,
  targets = false,
  workers = false,
  nodes = 1,
  weights = false,
  gpus = 0,
  policy = false,
  routing = false,
  capacity = 256,
  patience = 10,
  silence = 1,
  prefix = "",
  rows = false,
  metrics = true,
}
local TARGET = 0.15
local MAX_RESTARTS = { 100, per = 600 }

---The configuration that is sent to a service's processes.
---@class serving.Config
---@field models serving.Served[]
---@field predictor serving.PredictorState
---@field balancer string its name
---@field nodes string their group
---@field workers string their group; a node's workers have adjacent ranks, in the models' order
---@field weights number[] one for each node
---@field simulated boolean
---@field capacity integer
---@field patience number
---@field silence number
---@field rows? string
---@field metrics boolean

---@param options table<string, any>
---@return serving.Served[]
local function served_of(options)
  local names, targets = options.models or options.predictor.models, options.targets or TARGET
  local text = "a device serves a list of 1 to %d models; say which with `models`"
  local most, served, seen = models.MOST_TOGETHER, {}, {}
  arguments.check(type(names) == "table" and names[1] and #names <= most, text, most)
  for _, name in ipairs(names) do
    arguments.check(not seen[name], "the model '%s' is named twice", name)
    seen[name] = true
  end
  predictor.new(options.predictor.state, names)
  local segments = {}
  for _, model in ipairs(options.predictor.state.models) do
    segments[model.name] = model.segments
  end
  for i, name in ipairs(names) do
    local known = models.find(name) or { batches = { 4, 8, 16, 32 }, lengths = { 0 } }
    local target = type(targets) ~= "table" and targets or targets[name]
    arguments.check_positive(target, "the target of " .. name)
    served[i] = {
      name = name,
      segments = segments[name],
      target = target,
      batches = known.batches,
      lengths = known.lengths,
      sequences = known.lengths[1] ~= 0,
    }
  end
  return served
end

---@param options table<string, any>
---@return serving.Config
local function config_of(options)
  local fitted = type(options.predictor) == "table" and options.predictor.state
  arguments.check(fitted, "a service needs a `predictor`, from serving.predictor's load or fit")
  arguments.check(
    not options.workers ~= not options.profile,
    "give either `workers` or a `profile`"
  )
  for name, whole in pairs { nodes = true, capacity = true, patience = false, silence = false } do
    arguments.check_positive(options[name], ("`%s`"):format(name), whole)
  end
  local given, weights = options.weights, {}
  local text = "`weights` must be a list with a number for each of the %d nodes"
  arguments.check(
    not given or type(given) == "table" and #given == options.nodes,
    text,
    options.nodes
  )
  for i = 1, options.nodes do
    weights[i] = not given and 1 or given[i]
    arguments.check_positive(weights[i], "a weight")
  end
  return {
    models = served_of(options),
    predictor = fitted,
    balancer = options.prefix .. "balancer/0",
    nodes = options.prefix .. "node",
    workers = options.prefix .. "worker",
    weights = weights,
    simulated = not options.workers,
    capacity = options.capacity,
    patience = options.patience,
    silence = options.silence,
    rows = options.rows or nil,
    metrics = options.metrics,
  }
end

---Returns a function that gives the group's fields for a simulated worker.
---@param profile serving.Profile
---@param config serving.Config
---@return fun(name: string): table
---@return number error of its times, on the profile's rows
local function simulated_workers(profile, config)
  for _, model in ipairs(config.models) do
    local text = "the profile does not have %s in %d segments, as the predictor does"
    arguments.check(
      profile.segments[model.name] == model.segments,
      text,
      model.name,
      model.segments
    )
  end
  local costs = cost_model.fit(profile)
  return function(name)
    return { run = simulated, config = { cost_model = costs, segments = profile.segments[name] } }
  end,
    costs.error
end

---@param hosts coord.HostView[]
---@param name? string
---@return coord.HostView?
local function named(hosts, name)
  for _, host in ipairs(hosts) do
    if host.name == name then
      return host
    end
  end
end

---Places each node on its previous host if that is available, or else on the one with fewest nodes.
---@param node_hosts string[] each node's host, by rank; the policy updates it
---@return coord.PlacementPolicy
local function node_placement(node_hosts)
  return function(w, hosts) ---@cast w -nil
    local counts, best = {}, hosts[1]
    for _, name in pairs(node_hosts) do
      counts[name] = (counts[name] or 0) + 1
    end
    for _, host in ipairs(hosts) do
      best = (counts[host.name] or 0) < (counts[best.name] or 0) and host or best
    end
    best = named(hosts, node_hosts[w.rank]) or best
    node_hosts[w.rank] = best.name
    return best
  end
end

---The group of all the nodes' workers. Each runs on its node's host, and sees that node's GPU.
---@param run table
---@param config serving.Config
---@param fields_of fun(name: string): table
---@return table
local function worker_group(run, config, fields_of)
  local each, width = {}, #config.models
  for i, model in ipairs(config.models) do
    each[i] = fields_of(model.name)
  end
  local function node_of(w)
    return run:workers(("%s/%d"):format(config.nodes, w.rank // width))[1]
  end
  local function field(name)
    return function(w)
      return each[w.rank % width + 1][name]
    end
  end
  return {
    count = width * #config.weights,
    run = each[1].run,
    cmd = each[1].cmd and field "cmd",
    config = field "config",
    env = function(w)
      local env = { CUDA_VISIBLE_DEVICES = table.concat(node_of(w).gpus or {}, ",") }
      return tables.copy(field "env"(w) or {}, env)
    end,
    placement = function(w, hosts)
      return named(hosts, node_of(w).host)
    end,
  }
end

---Tells a node when one of its workers has died, which it would otherwise learn by a timeout.
---@param run table
---@param config serving.Config
local function report_deaths(run, config)
  run:on("worker", function(worker)
    if worker.group == config.workers and (worker.state == "error" or worker.state == "lost") then
      local width = #config.models
      local name, model = ("%s/%d"):format(config.nodes, worker.rank // width), worker.rank % width
      local options = { timeout = config.patience } -- the node may have died with it
      pcall(coord.call, name, "worker_ended", config.models[model + 1].name, options)
    end
  end)
end

---@class serving.Service
---@field config serving.Config
---@field device_error? number the mean relative error of simulated workers on their profile
---@field private run table
---@field private groups string[]
local Service = {}
Service.__index = Service

---Sends the service a load, and returns the report.
---@param options table
---@return serving.Report
function Service:load(options)
  return generator.run(self.config, options)
end

---Returns the report of all the queries that the balancer has answered since it started.
---@return serving.Report
function Service:report()
  return coord.call(self.config.balancer, "report")
end

function Service:stop()
  for i = #self.groups, 1, -1 do
    self.run:stop(self.groups[i])
  end
end

---Starts a service, and waits until it answers.
---@param run table
---@param given table
---@return serving.Service
function service.start(run, given)
  local options = arguments.options(given, DEFAULTS, "serving.start")
  local config, prefix = config_of(options), options.prefix
  arguments.check(type(options.workers or print) == "function", "`workers` must be a function")
  live_policy.publish("policy", options.policy or live_policy.published "policy" or "abacus")
  live_policy.publish(
    "routing",
    options.routing or live_policy.published "routing" or "least_loaded"
  )
  local fields_of, device_error = options.workers, nil
  if not fields_of then
    fields_of, device_error = simulated_workers(options.profile, config)
  end
  local workers = worker_group(run, config, fields_of)
  local function start(name, fields)
    fields.daemon, fields.max_restarts = true, MAX_RESTARTS
    run:start(name, fields)
  end

  -- Until the service has answered once, a failure is a mistake in its set-up, and ends the run.
  start(config.nodes, {
    count = options.nodes,
    run = node.run,
    config = config,
    gpus = options.gpus,
    ready = "call",
    placement = node_placement {},
  })
  start(config.workers, workers)
  start(prefix .. "balancer", {
    run = balancer.run,
    config = config,
    ready = "call",
    placement = function(_, hosts)
      return hosts[1] -- the coordinator's, whose loss would end the run anyway
    end,
  })
  local groups = { config.workers, config.nodes, prefix .. "balancer" }
  run:wait(groups, { ready = true })
  for _, group in ipairs(groups) do
    run:policy(group, { restart = "worker" })
  end
  report_deaths(run, config)
  local self = { config = config, device_error = device_error, run = run, groups = groups }
  return setmetatable(self, Service)
end

return service
