-- A node: it queues the queries for one device, asks the policy for each group, and has the workers
-- run it. While one group runs the next is planned, for the time at which this one should end.
--
-- Only `Node:conclude` answers a query, and only once. Groups are planned and run by the one task
-- of `Node:work`; whoever else changes the queues rings its bell.
local coord = require "coord"
local device = require "serving.device"
local predictor = require "serving.predictor"
local queries = require "serving.queries"
local rules = require "serving.rules"
local waiting = require "serving.waiting"

local node = {}

local ASK_AGAIN = 0.001 -- after a policy chose to run nothing
local LOOK_AGAIN = 0.02 -- while a group takes longer than was predicted
local CALL_AGAIN = 1 -- after a worker could not be reached
local NO_ACTIVATION = "is at segment 0," -- from a worker that was replaced between two parts
local NONE = {}

---@class serving.Admitted: serving.Query
---@field query integer
---@field answer? coord.Future until it has ended
---@field running? boolean

---@class serving.Plan
---@field group { of: serving.Admitted, [string]: any }[]
---@field time number predicted
---@field condemned serving.Admitted[]
---@field earliest number if it started sooner, it might drop a query for nothing
---@field latest number if it started later, it might be late where it was planned not to be
---@field policy string

---@class serving.Node
---@field name string
---@field config serving.Config
---@field models table<string, serving.Served>
---@field predictor serving.Predictor
---@field device serving.Device
---@field waiting serving.Waiting
---@field policy serving.Follower
---@field check fun(group: any, dropped: any): string?
---@field absent table<string, true> the models whose worker is not answering
---@field calls table<string, coord.Future> those of the running group, by model
---@field last_id integer
---@field bell? coord.Future resolved, and removed, when the last plan may no longer be the best
local Node = {}
Node.__index = Node

function Node:ring()
  local bell = self.bell
  if bell then
    self.bell = nil
    bell:resolve()
  end
end

---@param query serving.Admitted
---@param answer serving.Answer
function Node:conclude(query, answer)
  local future = query.answer
  if future then
    self.waiting:remove(query)
    query.answer, answer.policy = nil, answer.policy or self.policy.rule.name
    future:resolve(answer)
  end
end

---@param query serving.Admitted
function Node:drop(query)
  if query.answer and query.first > 0 and not query.running then
    self.device:forget(query.model, query.query)
  end
  self:conclude(query, { outcome = "dropped", reason = "deadline" })
end

---Returns once a model's worker answers, and keeps no activation.
---@param model string
function Node:await_worker(model)
  while true do
    local call = self.device:forget(model)
    if pcall(call.wait, call) then
      self.absent[model] = nil
      return
    end
    coord.sleep(CALL_AGAIN)
  end
end

---@param model string
---@return serving.Answer
function Node:without_worker(model)
  return queries.failed("worker_lost", "%s is not answering", self.device.workers[model])
end

---Fails a model's queries until its worker is back, so that they hold up no other model's.
---@param model string
function Node:lose_worker(model)
  local queue = self.waiting.of[model]
  while queue[1] do
    self:conclude(queue[#queue] --[[@as serving.Admitted]], self:without_worker(model))
  end
  if self.calls[model] then
    self.calls[model]:cancel() -- or it would wait for the worker's replacement
  end
  if not self.absent[model] then
    self.absent[model] = true
    coord.spawn(pcall, self.await_worker, self, model)
  end
  self:ring()
end

---Drops what a policy has left waiting for a whole target past its deadline.
---@param now number
function Node:sweep(now)
  for i, queue in ipairs(self.waiting.queues) do
    while queue[1] and now > queue[1].deadline + self.config.models[i].target do
      self:drop(queue[1] --[[@as serving.Admitted]])
    end
  end
end

---@param parts serving.Group a policy's answer
---@param condemned serving.Admitted[]
---@param start number
---@return serving.Plan
function Node:plan_of(parts, condemned, start)
  local group, deadline = {}, math.huge
  for i, part in ipairs(parts) do
    local query = part --[[@as table]].of or part
    group[i] = {
      of = query,
      query = query.query,
      input = query.input,
      model = query.model,
      first = query.first,
      last = part.last,
      batch = query.batch,
      length = query.length,
    }
    deadline = math.min(deadline, query.deadline)
  end
  local time = math.min(self.config.patience, self.predictor:time(group))
  return {
    group = group,
    condemned = condemned,
    time = time,
    earliest = condemned[1] and start or -math.huge,
    latest = math.max(start, deadline - time),
    policy = self.policy.rule.name,
  }
end

---Asks the policy until it has done dropping. The running group may end sooner than predicted, so a
---query that only `start` condemns is set aside, and dropped if the plan is carried out.
---@param now number
---@param start number when the device should be free
---@return serving.Plan?
function Node:plan(now, start)
  local queued, condemned, group, dropped = self.waiting, {}, nil, nil
  self.bell = self.bell or coord.future()
  self:sweep(now)
  while queued.count > 0 do
    group, dropped = self.policy:ask(waiting.copy, self.check, queued.queues, self.predictor, start)
    for _, query in ipairs(dropped or NONE) do
      if start == now or query.deadline <= now then
        self:drop(query)
      elseif queued:remove(query) then
        condemned[#condemned + 1] = query
      end
    end
    if group and group[1] or not (dropped and dropped[1]) then
      break
    end
  end
  for i = #condemned, 1, -1 do
    queued:add(condemned[i])
  end
  return group and group[1] and self:plan_of(group, condemned, start) or nil
end

---@param plan serving.Plan
---@return coord.Future[] calls
function Node:begin(plan)
  local calls = self.device:start(plan.group)
  for _, query in ipairs(plan.condemned) do
    self:drop(query)
  end
  for i, part in ipairs(plan.group) do
    local query, segments = part.of, self.models[part.model].segments
    self.calls[part.model] = calls[i]
    query.first, query.last, query.input, query.running = part.last, segments, nil, true
    if part.last == segments then
      self.waiting:remove(query)
    end
  end
  return calls
end

---@param plan serving.Plan
---@param calls coord.Future[] all ready
function Node:finish(plan, calls)
  for i, part in ipairs(plan.group) do
    local query, ran, result = part.of, pcall(calls[i].wait, calls[i])
    query.running, self.calls[part.model] = nil, nil
    if ran and part.last == query.last then
      self:conclude(query, { outcome = "on_time", output = result, policy = plan.policy })
    elseif ran and not query.answer then
      self.device:forget(query.model, query.query)
    elseif not ran and result.code == "remote" then
      local replaced = part.first > 0 and result.message:find(NO_ACTIVATION, 1, true)
      local reason = replaced and "worker_lost" or "model_error"
      self:conclude(query, queries.failed(reason, "%s", result.message))
      self:ring()
    elseif not ran then
      self:conclude(query, self:without_worker(query.model))
      self:lose_worker(query.model)
    end
  end
end

---Those of the futures that are ready once `count` are; none if that takes until the timeout.
---@param futures coord.Future[]
---@param count integer
---@param timeout number
---@return coord.Future[]
local function ready(futures, count, timeout)
  local enough, done = pcall(coord.wait, futures, { count = count, timeout = timeout })
  if not enough and done.code ~= "timeout" then
    error(done, 0)
  end
  return enough and done or NONE
end

---Plans the next group, and again at each change, until the running one has ended.
---@param calls coord.Future[]
---@param due number when they should end
---@return serving.Plan? plan if it still stands
function Node:plan_ahead(calls, due)
  local ended, plan = coord.wait(calls, { count = #calls, async = true }), nil
  repeat
    local now = coord.now()
    plan = self:plan(now, math.max(due, now))
  until ready({ ended, self.bell }, 1, math.max(due - now, 0) + LOOK_AGAIN)[1] == ended
  local now = coord.now()
  return plan and plan.earliest <= now and now <= plan.latest and plan or nil
end

---Runs a group. The next is planned from halfway through: sooner, arrivals would only undo the plan.
---@param plan serving.Plan
---@return serving.Plan? next
function Node:run(plan)
  local calls, due, following = self:begin(plan), coord.now() + plan.time, nil
  if not ready(calls, #calls, plan.time / 2)[1] then
    following = self:plan_ahead(calls, due)
  end
  self:finish(plan, calls)
  return self.bell and following or nil
end

function Node:work()
  local plan
  while true do
    local now = coord.now()
    plan = plan or self:plan(now, now)
    if plan then
      plan = self:run(plan)
    else
      local timeout = self.waiting.count > 0 and ASK_AGAIN or math.huge
      ready({ self.bell }, self.bell and 1 or 0, timeout)
    end
  end
end

---@param request any
---@return serving.Answer
function Node:query(request)
  local query, refusal = queries.admit(request, self.models)
  if not query then
    return refusal --[[@as serving.Answer]]
  elseif self.absent[query.model] then
    return self:without_worker(query.model)
  elseif #self.waiting.of[query.model] >= self.config.capacity then
    return queries.full(query.model, self.config.capacity)
  end
  ---@cast query serving.Admitted
  local future = coord.future()
  self.last_id = self.last_id + 1
  query.query, query.answer = self.last_id, future
  self.waiting:add(query)
  self:ring()
  local answer = future:wait()
  queries.judge(answer, query.deadline, coord.now())
  return answer
end

---@param w coord.Worker
---@return serving.Node
local function new(w)
  local config, workers = w.config, {}
  for i, model in ipairs(config.models) do
    workers[model.name] = ("%s/%d"):format(config.workers, w.rank * #config.models + i - 1)
  end
  local self = setmetatable({
    name = w.name,
    config = config,
    models = queries.by_name(config.models),
    predictor = predictor.new(config.predictor),
    device = device.new {
      workers = workers,
      timeout = config.patience,
      simulated = config.simulated,
    },
    waiting = waiting.new(config.models),
    absent = {},
    calls = {},
    last_id = w.attempt << 40, -- a worker may still hear from the node's last attempt
  }, Node)
  function self.check(group, dropped)
    return self.waiting:fault(group, dropped)
  end
  self.policy = rules.follow("policy", function()
    self:ring()
  end)
  return self
end

---The function of a node's process.
---@param w coord.Worker
function node.run(w)
  local self = new(w)
  for _, model in ipairs(self.config.models) do
    self:await_worker(model.name)
  end
  coord.handle("query", function(request)
    local answer = self:query(request)
    answer.node = self.name
    return answer
  end)
  coord.handle("alive", function(request)
    return (pcall(coord.sleep, request.hold)) -- false: it is being stopped
  end)
  coord.handle("worker_ended", function(model)
    self:lose_worker(model)
  end)
  coord.ready()
  self:work()
end

return node
