-- A node: it queues the queries for one device, asks the policy for each group, and has the workers
-- run it. While one group runs the next is planned, for the time at which this one should end.
--
-- Only `Node:answer` answers a query, and only once. Groups are planned and run by the one task
-- of `Node:work`; any other task that changes the queues calls `Node:wake`.
local coord = require "coord"
local device = require "serving.device"
local live_policy = require "serving.live_policy"
local model_queues = require "serving.model_queues"
local predictor = require "serving.predictor"
local queries = require "serving.queries"

local node = {}

local POLICY_RETRY = 0.001 -- after a policy chose to run nothing
local REPLAN_INTERVAL = 0.02 -- while a group takes longer than was predicted
local WORKER_RETRY = 1 -- after a worker could not be reached
local SHORT_WAIT = { timeout = 0.0005 } -- a group that ends so soon is not worth planning during
local NONE = {}

---@class serving.Admitted: serving.Query
---@field query integer
---@field answer? coord.Future until it has ended
---@field running? boolean

---@class serving.Plan
---@field group { of: serving.Admitted, [string]: any }[]
---@field to_drop serving.Admitted[] to be dropped when it starts
---@field policy string

---@class serving.Node
---@field name string
---@field config serving.Config
---@field models table<string, serving.Served>
---@field predictor serving.Predictor
---@field device serving.Device
---@field waiting serving.ModelQueues
---@field policy serving.LivePolicy
---@field check fun(group: any, dropped: any): string?
---@field absent table<string, true> the models whose worker is not answering
---@field calls table<string, coord.Future> those of the running group, by model
---@field last_id integer
---@field changed? boolean since the last plan was begun
---@field wakeup? coord.Future resolved at the next change
local Node = {}
Node.__index = Node

function Node:wake()
  local wakeup = self.wakeup
  self.changed, self.wakeup = true, nil
  if wakeup then
    wakeup:resolve()
  end
end

---@param query serving.Admitted
---@param answer serving.Answer
function Node:answer(query, answer)
  local future = query.answer
  if future then
    self.waiting:remove(query)
    query.answer, answer.policy = nil, answer.policy or self.policy.current.name
    future:resolve(answer)
  end
end

---@param query serving.Admitted
function Node:drop(query)
  if query.answer and query.first > 0 and not query.running then
    self.device:forget(query.model, query.query)
  end
  self:answer(query, { outcome = "dropped", reason = "deadline" })
end

---Waits until a model's worker answers, and has it discard all its activations.
---@param model string
function Node:await_worker(model)
  while true do
    local call = self.device:forget(model)
    if pcall(call.wait, call) then
      self.absent[model] = nil
      return
    end
    coord.sleep(WORKER_RETRY)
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
    self:answer(queue[#queue] --[[@as serving.Admitted]], self:without_worker(model))
  end
  if self.calls[model] then
    self.calls[model]:cancel() -- or it would wait for the worker's replacement
  end
  if not self.absent[model] then
    self.absent[model] = true
    coord.spawn(pcall, self.await_worker, self, model)
  end
  self:wake()
end

---Drops the queries that a policy has left waiting for a whole target past their deadline.
---@param now number
function Node:drop_expired(now)
  local queues, models = self.waiting.queues, self.config.models
  for i = 1, #queues do
    local queue = queues[i]
    while queue[1] and now > queue[1].deadline + models[i].target do
      self:drop(queue[1] --[[@as serving.Admitted]])
    end
  end
end

---Converts a policy's answer to the form that the device takes.
---@param parts serving.Group
---@return serving.Group
local function group_of(parts)
  local group = {}
  for i = 1, #parts do
    local query = parts
      [i] --[[@as table]]
      .of or parts[i]
    group[i] = {
      of = query,
      query = query.query,
      input = query.input,
      model = query.model,
      first = query.first,
      last = parts[i].last,
      batch = query.batch,
      length = query.length,
    }
  end
  return group
end

---Asks the policy until it returns a group or drops nothing. The running group may end sooner than
---predicted, so a query that can still meet its deadline now is dropped only if the plan starts.
---@param now number
---@param start number when the device should be free
---@return serving.Plan?
function Node:plan(now, start)
  local queued, to_drop, parts = self.waiting, {}, nil
  self.changed = false
  self:drop_expired(now)
  while queued.count > 0 do
    local dropped
    parts, dropped =
      self.policy:ask(model_queues.copy, self.check, queued.queues, self.predictor, start)
    for i = 1, #(dropped or NONE) do
      if start == now or dropped[i].deadline <= now then
        self:drop(dropped[i])
      elseif queued:remove(dropped[i]) then
        to_drop[#to_drop + 1] = dropped[i]
      end
    end
    if parts and parts[1] or not (dropped and dropped[1]) then
      break
    end
  end
  for i = #to_drop, 1, -1 do
    queued:add(to_drop[i])
  end
  if parts and parts[1] then
    return { group = group_of(parts), to_drop = to_drop, policy = self.policy.current.name }
  end
end

---@param plan serving.Plan
---@return coord.Future[] calls
function Node:begin(plan)
  local calls = self.device:start(plan.group)
  for i = 1, #plan.to_drop do
    self:drop(plan.to_drop[i])
  end
  for i = 1, #calls do
    local part = plan.group[i]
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
  for i = 1, #calls do
    local part = plan.group[i]
    local query, ran, result = part.of, pcall(calls[i].wait, calls[i])
    query.running, self.calls[part.model] = nil, nil
    if ran and part.first > 0 and device.has_forgotten(result) then
      local worker = self.device.workers[part.model]
      self:answer(query, queries.failed("worker_lost", "%s was replaced meanwhile", worker))
      self:wake()
    elseif ran and part.last == query.last then
      self:answer(query, { outcome = "on_time", output = result, policy = plan.policy })
    elseif ran and not query.answer then
      self.device:forget(query.model, query.query)
    elseif not ran and result.code == "remote" then
      self:answer(query, queries.failed("model_error", "%s", result.message))
      self:wake()
    elseif not ran then
      self:answer(query, self:without_worker(query.model))
      self:lose_worker(query.model)
    end
  end
end

---Waits for a future, and returns whether it was ready within the timeout and before `other`.
---@param future coord.Future
---@param timeout number
---@param other? coord.Future
---@return boolean
local function await_ready(future, timeout, other)
  local ready, done = pcall(coord.wait, { future, other }, { timeout = timeout })
  if
    not ready and done --[[@as table]].code ~= "timeout"
  then
    error(done, 0)
  end
  return ready and done[1] == future
end

---@return coord.Future change ready once the last plan may no longer be the best
function Node:next_change()
  local wakeup = self.wakeup or coord.future()
  self.wakeup = wakeup
  if self.changed then
    self:wake()
  end
  return wakeup
end

---@param plan serving.Plan
---@return number seconds
function Node:predict(plan)
  return math.min(self.config.patience, self.predictor:time(plan.group))
end

---Plans the next group while one runs. It starts halfway through, since new arrivals would undo an
---earlier plan, and plans again at each change. It returns no plan if the running group ends so
---early that the plan would drop a query needlessly, or so late that it would miss a deadline.
---@param running serving.Plan
---@param calls coord.Future[]
---@param began number
---@return serving.Plan?
function Node:plan_ahead(running, calls, began)
  local ended, time = coord.wait(calls, { count = #calls, async = true }), self:predict(running)
  if await_ready(ended, math.max(began + time / 2 - coord.now(), 0)) then
    return nil
  end
  local plan, start, latest
  repeat
    local now = coord.now()
    start = math.max(began + time, now)
    plan, latest = self:plan(now, start), math.huge
    for _, part in ipairs(plan and plan.group or NONE) do
      latest = math.min(latest, part.of.deadline)
    end
    latest = plan and math.max(start, latest - self:predict(plan))
  until await_ready(ended, start - now + REPLAN_INTERVAL, self:next_change())
  local now = coord.now()
  return plan and now <= latest and (now >= start or not plan.to_drop[1]) and plan or nil
end

---@param plan serving.Plan
---@return serving.Plan? next
function Node:run(plan)
  local calls, began, following = self:begin(plan), coord.now(), nil
  for i = #calls, 1, -1 do -- the last call usually ends last
    if not pcall(calls[i].wait, calls[i], SHORT_WAIT) then
      following = self:plan_ahead(plan, calls, began)
      break
    end
  end
  self:finish(plan, calls)
  return not self.changed and following or nil
end

function Node:work()
  local plan
  while true do
    local now = coord.now()
    plan = plan or self:plan(now, now)
    if plan then
      plan = self:run(plan)
    else
      await_ready(self:next_change(), self.waiting.count > 0 and POLICY_RETRY or math.huge)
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
  self:wake()
  local answer = future:wait()
  queries.mark_if_late(answer, query.deadline, coord.now())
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
    waiting = model_queues.new(config.models),
    absent = {},
    calls = {},
    last_id = w.attempt << 40, -- a worker may still get the ids of an earlier attempt
  }, Node)
  function self.check(group, dropped)
    return self.waiting:check_answer(group, dropped)
  end
  self.policy = live_policy.watch("policy", function()
    self:wake()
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
