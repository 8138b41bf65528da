-- The load balancer: it sends each query to the node that the routing policy chooses, and to
-- another if that one fails. A health check is always under way on each node, so the balancer sees
-- at once when a node dies or comes back, and soon when it hangs.
local coord = require "coord"
local engine = require "coord.engine"
local live_policy = require "serving.live_policy"
local queries = require "serving.queries"
local query_log = require "serving.query_log"
local routing = require "serving.routing"
local tables = require "coord.runtime.tables"

local balancer = {}

local TRIES = 3 -- so that a query which kills its worker cannot kill them all

---@class serving.NodeState: serving.NodeView
---@field up boolean
---@field calls table<coord.Future, true> the queries under way

---@class serving.Routed: serving.Query
---@field avoid? table<serving.NodeState, true> the nodes that have no worker for it
---@field granted? coord.Future while it is held; resolved with its node

---@class serving.Balancer
---@field config serving.Config
---@field models table<string, serving.Served>
---@field nodes serving.NodeState[]
---@field held serving.Routed[] oldest first
---@field held_of table<string, integer> by model
---@field policy serving.LivePolicy
---@field routing serving.LivePolicy
local Balancer = {}
Balancer.__index = Balancer

---@param query serving.Routed
---@return serving.NodeState[]
function Balancer:candidates(query)
  local nodes, avoid = {}, query.avoid
  for _, node in ipairs(self.nodes) do
    nodes[#nodes + 1] = node.up and not (avoid and avoid[node]) and node or nil
  end
  return nodes
end

---@param query serving.Routed
---@param nodes serving.NodeState[]
local function copy(query, nodes)
  return query, table.move(nodes, 1, #nodes, 1, {})
end

---Chooses a query's node, and counts the query in its load.
---@param query serving.Routed
---@return serving.NodeState?
function Balancer:assign(query)
  local nodes, node = self:candidates(query), nil
  if nodes[1] and self.policy.current.name == "clock" then
    node = routing.idle(query, nodes)
  elseif nodes[1] then
    node = self.routing:ask(copy, function(chosen)
      if chosen and not tables.find(nodes, chosen) then
        return "it must return one of the nodes that it is given, or nil"
      end
    end, query, nodes)
  end
  if node then
    node.load = node.load + 1
  end
  return node --[[@as serving.NodeState?]]
end

---@param query serving.Routed
function Balancer:unhold(query)
  for at, each in ipairs(self.held) do
    if each == query then
      table.remove(self.held, at)
      query.granted, self.held_of[query.model] = nil, self.held_of[query.model] - 1
      return
    end
  end
end

---Offers the held queries to the policy again, oldest first.
function Balancer:release()
  local at = 1
  while self.held[at] do
    local query = self.held[at]
    local granted, node = query.granted, self:assign(query)
    if node and granted then
      self:unhold(query)
      granted:resolve(node)
    elseif not query.avoid and self.policy.current.name == "clock" then
      return -- no node is idle
    else
      at = at + 1
    end
  end
end

---Holds a query until it has a node, or no time left.
---@param query serving.Routed
---@return serving.NodeState?
function Balancer:hold(query)
  local granted = coord.future()
  query.granted, self.held_of[query.model] = granted, self.held_of[query.model] + 1
  table.insert(self.held, query)
  pcall(granted.wait, granted, { timeout = math.max(query.deadline - coord.now(), 0) })
  if query.granted then
    return self:unhold(query)
  end
  return granted:wait()
end

---@param node serving.NodeState
---@param why string
function Balancer:lose(node, why)
  if node.up and not engine.stopping() then
    node.up = false
    io.stderr:write(("%s is out of use: %s\n"):format(node.name, why))
    for call in pairs(node.calls) do
      call:cancel()
    end
  end
end

---@param node serving.NodeState
function Balancer:monitor(node)
  local silence, known = self.config.silence, false
  while not engine.stopping() do
    local request = { hold = node.up and silence / 4 or 0 }
    local answered, reply = pcall(coord.call, node.name, "alive", request, { timeout = silence })
    if not answered then
      local silent = reply.code == "timeout"
      self:lose(node, silent and ("it was silent for %g s"):format(silence) or reply.message)
      coord.sleep(silent and 0 or silence / 4)
    elseif not reply then
      node.up = false -- it is being stopped
      coord.sleep(silence / 4)
    elseif not node.up and request.hold == 0 then
      if known then
        io.stderr:write(("%s is in use again\n"):format(node.name))
      end
      node.up, known = true, true
      self:release()
    end
  end
end

---@param node serving.NodeState
---@param request table
---@param timeout number
---@return serving.Answer
local function ask(node, request, timeout)
  local call = coord.call(node.name, "query", request, { timeout = timeout, async = true })
  node.calls[call] = true
  local answered, answer = pcall(call.wait, call)
  node.calls[call] = nil
  if not answered then
    error(answer, 0)
  end
  return answer
end

---@param query serving.Routed
---@param node serving.NodeState
---@return serving.Answer
function Balancer:send(query, node)
  local left = query.deadline - coord.now()
  local timeout = math.max(left, 0) + self.models[query.model].target + 2 * self.config.patience
  local request = { model = query.model, input = query.input, left = left }
  local answered, answer = pcall(ask, node, request, timeout)
  node.load = node.load - 1
  if not answered then
    local raised = answer --[[@as { code: string, message: string }]]
    local why = raised.code == "cancelled" and "it stopped answering" or raised.message
    self:lose(node, why)
    answer = queries.failed("node_lost", "%s was lost: %s", node.name, why)
    answer.node = node.name
  end
  self:release()
  return answer
end

---Returns the answer for a held query that got no node before its deadline.
---@param query serving.Routed
---@return serving.Answer
function Balancer:expired(query)
  if self:candidates(query)[1] then
    return { outcome = "dropped", reason = "deadline", policy = self.policy.current.name }
  end
  return queries.failed("no_node", "no node was answering before the deadline")
end

---@param query serving.Routed
---@return serving.Answer
function Balancer:route(query)
  local answer
  for try = 1, TRIES do
    local node = self:assign(query)
    if not node and self.held_of[query.model] >= self.config.capacity then
      return answer or queries.full(query.model, self.config.capacity)
    end
    node = node or self:hold(query)
    if not node then
      return answer or self:expired(query)
    end
    answer = self:send(query, node)
    answer.tries = try
    local again = answer.reason == "node_lost"
    if answer.reason == "worker_lost" then
      query.avoid = query.avoid or {}
      query.avoid[node] = true
      again = self:candidates(query)[1] ~= nil
    end
    if not again or coord.now() >= query.deadline then
      break
    end
  end
  return answer
end

---@param config serving.Config
---@return serving.Balancer
local function new(config)
  local self = { config = config, nodes = {}, held = {}, held_of = {} }
  setmetatable(self, Balancer)
  self.models = queries.by_name(config.models)
  for name in pairs(self.models) do
    self.held_of[name] = 0
  end
  for i, weight in ipairs(config.weights) do
    local name = ("%s/%d"):format(config.nodes, i - 1)
    self.nodes[i] = { name = name, rank = i - 1, weight = weight, load = 0, up = false, calls = {} }
  end
  local function changed()
    self:release()
  end
  self.policy, self.routing =
    live_policy.watch("policy", changed), live_policy.watch("routing", changed)
  return self
end

---The function of the balancer's process.
---@param w coord.Worker
---@return serving.Report
function balancer.run(w)
  local config = w.config
  local self, unanswered = new(config), 0
  local log <close> = query_log.open(config.models, {
    path = config.rows and ("%s/%s"):format(w.run_dir, config.rows),
    append = w.attempt > 0,
    metrics = config.metrics,
  })
  local function report()
    return log:report()
  end
  for _, node in ipairs(self.nodes) do
    coord.spawn(self.monitor, self, node)
  end
  coord.handle("query", function(request)
    local arrived = coord.now()
    local query, answer = queries.admit(request, self.models)
    if query then
      unanswered = unanswered + 1
      answer = self:route(query --[[@as serving.Routed]])
      unanswered = unanswered - 1
      if answer.reason and engine.stopping() then
        answer = queries.failed("stopped", "the service is being stopped")
      end
      queries.mark_if_late(answer, query.deadline, coord.now())
    end
    log:record(query or { arrived = arrived }, answer --[[@as serving.Answer]])
    return answer
  end)
  coord.handle("report", report)
  coord.handle("nodes", function()
    local views = {}
    for i, node in ipairs(self.nodes) do
      views[i] = { name = node.name, up = node.up, load = node.load, weight = node.weight }
    end
    return views
  end)
  coord.ready()
  coord.serve()
  while unanswered > 0 do -- their waits have raised `stopped`, so they only have to run once
    coord.future():ready()
  end
  return report()
end

return balancer
