-- The load generator. It is open loop: a query is sent when it is due, whatever has become of the
-- others, and its latency and its deadline count from then even if it is sent late.
local arguments = require "serving.arguments"
local arrivals = require "serving.arrivals"
local coord = require "coord"
local engine = require "coord.engine"
local models = require "serving.models"
local nn = require "coord.nn"
local queries = require "serving.queries"
local query_log = require "serving.query_log"

local generator = {}

local MAX_UNANSWERED = 100000
local SENT_IN_A_ROW = 64 -- a generator that is behind reads the answers after this many

local DEFAULTS = {
  rate = false,
  queries = false,
  rates = false,
  period = 60,
  batches = false,
  lengths = false,
  seed = 1,
  to = false,
  rows = false,
  metrics = true,
}

---@param list any
---@param what string
local function check_sizes(list, what)
  arguments.check(not list or type(list) == "table" and list[1], "%s must be a list", what)
  for _, size in ipairs(list or {}) do
    arguments.check_positive(size, "each of " .. what, true)
  end
end

---Checks a load's options. A single rate becomes a table with one endless period.
---@param given any
---@return table<string, any>
function generator.options(given)
  local options = arguments.options(given, DEFAULTS, "a load")
  arguments.check(not options.rate ~= not options.rates, "a load has either `rate` or `rates`")
  arguments.check(math.type(options.seed) == "integer", "`seed` must be an integer")
  arguments.check_positive(options.period, "`period`")
  check_sizes(options.batches, "`batches`")
  check_sizes(options.lengths, "`lengths`")
  if options.rate or options.queries then
    arguments.check_positive(options.queries or nil, "`queries`", true)
  end
  if options.rate then
    arguments.check_positive(options.rate, "`rate`")
    options.rates, options.period = { options.rate }, math.huge
  elseif type(options.rates) == "string" then
    options.rates = arrivals.read(options.rates)
  end
  arguments.check(type(options.rates) == "table" and options.rates[1], "`rates` must be a list")
  for _, rate in ipairs(options.rates) do
    local fits = type(rate) == "number" and rate >= 0 and rate < math.huge
    arguments.check(fits, "each of `rates` must be a number, 0 or more, not %s", rate)
  end
  return options
end

---Returns a function that draws a query's model, batch and length, each uniformly.
---@param config serving.Config
---@param options table<string, any>
---@return fun(): serving.Served, integer, integer
local function sampler(config, options)
  local random = nn.random(-1 - options.seed)
  local function one_of(list)
    return list[1 + math.floor(random() * #list)]
  end
  return function()
    local model = one_of(config.models)
    local batch = one_of(options.batches or model.batches)
    return model, batch, model.sequences and one_of(options.lengths or model.lengths) or 0
  end
end

---Returns a function that gives an input, made once for each shape. A simulated worker reads only
---the batch size and the length, so its input has no other dimensions.
---@param config serving.Config
---@return fun(model: string, batch: integer, length: integer): coord.Tensor
local function inputs(config)
  local made = {}
  return function(model, batch, length)
    local key = ("%s %d %d"):format(model, batch, length)
    made[key] = made[key]
      or not config.simulated and models.find(model) and models.input(model, batch, length)
      or coord.tensor("u8", { batch, length > 0 and length or nil })
    return made[key]
  end
end

---@param to string
---@param query serving.Query
---@param timeout number
---@return serving.Answer
local function send(to, query, timeout)
  local request = { model = query.model, input = query.input, left = query.deadline - coord.now() }
  local answered, answer = pcall(coord.call, to, "query", request, { timeout = timeout })
  if not answered then
    return queries.failed("no_answer", "%s", answer)
  end
  queries.mark_if_late(answer, query.deadline, coord.now())
  return answer
end

---Sends a load, and waits for the end of every query. A stop ends it early.
---@param config serving.Config
---@param given table
---@return serving.Report
function generator.run(config, given)
  local options, w = generator.options(given), coord.self()
  local to, draw, input_of = options.to or config.balancer, sampler(config, options), inputs(config)
  local next_due = arrivals.poisson(options.rates, options.period, nn.random(options.seed))
  local path = given.rows ~= false and ("%s/%s"):format(w.run_dir, options.rows or "queries.csv")
  local log <close> =
    query_log.open(config.models, { path = path or nil, metrics = options.metrics })
  local began, unanswered, done = coord.now(), 1, coord.future()
  local function count_answer()
    unanswered = unanswered - 1
    if unanswered == 0 then
      done:resolve()
    end
  end
  local function send_and_record(query, timeout)
    log:record(query, send(to, query, timeout))
    count_answer()
  end

  log:begin(began)
  for sent = 1, options.queries or math.maxinteger do
    local offset = next_due()
    local due = began + (offset or 0)
    local early = math.max(due - coord.now(), 0)
    if not offset or (early > 0 or sent % SENT_IN_A_ROW == 0) and not pcall(coord.sleep, early) then
      break
    end
    local model, batch, length = draw()
    local query = { model = model.name, batch = batch, length = length, arrived = due }
    query.input, query.deadline = input_of(model.name, batch, length), due + model.target
    if unanswered > MAX_UNANSWERED then
      log:record(query, queries.failed("no_answer", "too many queries are unanswered"))
    else
      unanswered = unanswered + 1
      coord.spawn(send_and_record, query, 2 * model.target + 3 * config.patience)
    end
  end
  count_answer()
  local ended = pcall(done.wait, done)
  while not ended do -- after a stop, each query's task only has to run once to record its end
    ended = done:ready()
  end
  local lasted = not options.queries and not engine.stopping() and options.period * #options.rates
  return log:report(lasted or nil)
end

return generator
