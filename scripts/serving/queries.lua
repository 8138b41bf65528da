-- The method `query`, which both a node and the balancer answer. A deadline travels as the time
-- that is left, and each process turns that into a time on its own clock.
local arguments = require "serving.arguments"
local coord = require "coord"

local queries = {}

local MAX_TIME_LEFT = 3600 -- seconds until a query's deadline

---@class serving.Served what is known of a model that is served
---@field name string
---@field segments integer
---@field target number seconds
---@field sequences boolean whether its inputs have a length
---@field batches integer[] what a load draws from
---@field lengths integer[]

---@class serving.Answer
---@field outcome "on_time" | "late" | "dropped" | "failed"
---@field output? any
---@field reason? string one word, for `dropped` and `failed`
---@field message? string
---@field node? string
---@field policy? string
---@field tries? integer

---@param reason string
---@param format string
---@return serving.Answer
function queries.failed(reason, format, ...)
  return { outcome = "failed", reason = reason, message = format:format(...) }
end

---@param model string
---@param capacity integer
---@return serving.Answer
function queries.full(model, capacity)
  local message = ("%d queries for %s are waiting already"):format(capacity, model)
  return { outcome = "dropped", reason = "full", message = message }
end

---Marks an on-time answer as late if the deadline has passed in this process.
---@param answer serving.Answer
---@param deadline number
---@param now number
function queries.mark_if_late(answer, deadline, now)
  if answer.outcome == "on_time" and now > deadline then
    answer.outcome = "late"
  end
end

---@param value any
---@param least integer
---@return integer?
local function count(value, least)
  local whole = type(value) == "number" and math.tointeger(value)
  return whole and whole >= least and whole or nil
end

---@param request table
---@param model serving.Served
---@return serving.Query? query
---@return string? fault
local function query_of(request, model)
  local input, left = request.input, request.left or model.target
  if type(input) ~= "userdata" then
    return nil, "`input` must be a tensor"
  elseif type(left) ~= "number" or left ~= left or left > MAX_TIME_LEFT then
    return nil, ("`left` must be a number of seconds, at most %d"):format(MAX_TIME_LEFT)
  end
  local shape = input.shape
  local batch = count(shape[1], 1)
  local length = not model.sequences and 0 or count(shape[2], 1)
  if not batch or not length then
    local form = model.sequences and "batch, length, ..." or "batch, ..."
    return nil, ("the input of %s must have the shape [%s]"):format(model.name, form)
  end
  local now = coord.now()
  return {
    model = model.name,
    first = 0,
    last = model.segments,
    batch = batch,
    length = length,
    input = input,
    arrived = now,
    deadline = now + left,
    query = nil, -- reserves a slot in the table for the id that a node adds
  }
end

---@param request any
---@param models table<string, serving.Served>
---@return serving.Query? query
---@return serving.Answer? refusal
function queries.admit(request, models)
  if type(request) ~= "table" or type(request.model) ~= "string" then
    return nil, queries.failed("invalid", "a query is { model = name, input = tensor }")
  end
  local model = models[request.model]
  if not model then
    local text = "no model '%s' is served here; there are: %s"
    return nil,
      queries.failed("unknown_model", text, request.model:sub(1, 60), arguments.choices(models))
  end
  local query, fault = query_of(request, model)
  return query, fault and queries.failed("invalid", "%s", fault)
end

---@param list serving.Served[]
---@return table<string, serving.Served>
function queries.by_name(list)
  local models = {}
  for _, model in ipairs(list) do
    models[model.name] = model
  end
  return models
end

return queries
