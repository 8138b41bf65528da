-- A node's queues, one for each model and oldest first. A query is in one from its arrival until
-- its last segment starts or it is dropped.
local model_queues = {}

---@class serving.ModelQueues
---@field queues serving.Query[][] in the order of the models
---@field of table<string, serving.Query[]> the queues by model
---@field count integer
---@field private members table<serving.Query, true>
---@field private models table<string, serving.Served>
local ModelQueues = {}
ModelQueues.__index = ModelQueues

---@param models serving.Served[]
---@return serving.ModelQueues
function model_queues.new(models)
  local self = { queues = {}, of = {}, count = 0, members = {}, models = {} }
  for i, model in ipairs(models) do
    self.queues[i] = {}
    self.of[model.name], self.models[model.name] = self.queues[i], model
  end
  return setmetatable(self, ModelQueues)
end

---@param query serving.Query
function ModelQueues:add(query)
  local queue = self.of[query.model]
  local at = #queue + 1
  while at > 1 and queue[at - 1].query > query.query do -- it was set aside, and is put back
    at = at - 1
  end
  table.insert(queue, at, query)
  self.members[query], self.count = true, self.count + 1
end

---@param query serving.Query
---@return boolean was_waiting
function ModelQueues:remove(query)
  if not self.members[query] then
    return false
  end
  local queue, at = self.of[query.model], 1
  while queue[at] ~= query do
    at = at + 1
  end
  table.remove(queue, at)
  self.members[query], self.count = nil, self.count - 1
  return true
end

---Returns a policy's arguments with copies of the queues, which the policy may then change.
---@param queues serving.Query[][]
---@return serving.Query[][], any ...
function model_queues.copy(queues, ...)
  local copies = {}
  for i, queue in ipairs(queues) do
    copies[i] = table.move(queue, 1, #queue, 1, {})
  end
  return copies, ...
end

---@param list any
---@return boolean
local function is_list(list)
  return type(list) == "table" and (#list > 0 or next(list) == nil)
end

---Says what is wrong with a policy's answer, if anything.
---@param group any
---@param dropped any
---@return string?
function ModelQueues:check_answer(group, dropped)
  group, dropped = group or {}, dropped or {}
  if not is_list(group) or not is_list(dropped) then
    return "it must return a list of parts, and may add a list of queries to drop"
  end
  local chosen = {}
  for i = 1, #group do
    local part = group[i]
    local query = type(part) == "table" and (part.of or part) or {}
    if not self.members[query] then
      return ("part %d is neither a waiting query nor a prefix of one"):format(i)
    elseif chosen[query.model] then
      return ("the group has two parts for %s"):format(query.model)
    end
    local last, segments = part.last, self.models[query.model].segments
    if math.type(last) ~= "integer" or last <= query.first or last > segments then
      local text = "part %d ends at %s, and must at an integer from %d to %d"
      return text:format(i, last, query.first + 1, segments)
    end
    chosen[query.model] = query
  end
  for i = 1, #dropped do
    local query = dropped[i]
    if not self.members[query] or chosen[query.model] == query then
      return ("item %d of those to drop is no waiting query, or is in the group"):format(i)
    end
  end
end

return model_queues
