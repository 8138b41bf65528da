-- Predicting how long an operator group takes. docs/formats.md describes a predictor's file.
local arguments = require "serving.arguments"
local coord = require "coord"
local errors = require "coord.runtime.errors"
local features = require "serving.features"
local files = require "coord.runtime.files"
local json = require "coord.json"
local models = require "serving.models"
local nn = require "coord.nn"
local regression = require "serving.regression"
local tables = require "coord.runtime.tables"

local dense = require("coord.tensor").dense
local matmul, add_bias, activate = dense.matmul, dense.add_bias, dense.activate
local exp = math.exp

local predictor = {}

local FORMAT, KIND = 1, "predictor"
local FEWEST_ROWS, HELD_OUT, STEPS = 10, 0.2, 20000
local CACHE_SIZE = 61 -- slots of each model's cache of whole queries' times

---A predictor as a plain value, which is saved in its file and can be sent to another worker.
---@class serving.PredictorState
---@field format integer
---@field kind string
---@field models { name: string, segments: integer }[] in the order of their slots
---@field combinations string[][] the sets of models that were timed together
---@field layers { weights: number[], bias: number[] }[]

---@class serving.Predictor
---@field models string[]
---@field state serving.PredictorState
---@field package encode fun(group: serving.Group, into: number[], tensor?: coord.Tensor): number[]
---@field package features number[] a copy of `input`
---@field package caches table<string, { segments: integer, [integer]: table }> by model
---@field package input coord.Tensor
---@field package layers { weights: coord.Tensor, bias: coord.Tensor, output: coord.Tensor }[]
local Predictor = {}
Predictor.__index = Predictor

---@param self serving.Predictor
---@param group serving.Group
---@return number
local function evaluate(self, group)
  local x, layers = self.input, self.layers
  self.encode(group, self.features, x)
  for i = 1, #layers - 1 do
    local layer = layers[i]
    x = activate(add_bias(matmul(layer.output, x, layer.weights), layer.bias), "relu")
  end
  local last = layers[#layers]
  return exp(add_bias(matmul(last.output, x, last.weights), last.bias)[1])
end

---Predicts the seconds from a group's dispatch until all of it has ended. It allocates nothing.
---Policies ask about each waiting query alone at every decision, so those times are cached.
---@param group serving.Group
---@return number
function Predictor:time(group)
  local query = #group == 1 and group[1]
  local cache = query and query.first == 0 and self.caches[query.model]
  if not (query and cache and query.last == cache.segments) then
    return evaluate(self, group)
  end
  local batch, length = query.batch, query.length or 0
  local numbers = type(batch) == "number" and type(length) == "number"
  local entry = numbers and cache[(batch + 7 * length) % CACHE_SIZE + 1]
  if not entry then
    return evaluate(self, group)
  elseif entry.batch ~= batch or entry.length ~= length then
    entry.time, entry.batch, entry.length = evaluate(self, group), batch, length
  end
  return entry.time
end

---Writes the file whole or not at all.
---@param path string
---@param options? { keep: boolean? } with `keep`, a file that is there gets a number in its name
function Predictor:save(path, options)
  local keep = options and options.keep and files.head(path, 1) ~= ""
  local why = keep and select(2, files.set_aside(path))
    or select(2, files.replace(path, json.encode(self.state) .. "\n"))
  if why then
    errors.raise("io", "the predictor cannot be written: %s", why)
  end
end

---@param list any
---@param holds fun(item: any): any
---@return boolean
local function is_list_of(list, holds)
  for i = 1, type(list) == "table" and #list or 0 do
    if not holds(list[i]) then
      return false
    end
  end
  return type(list) == "table" and #list > 0
end

---@param state table
---@return string? field the first that is damaged
local function damaged_field(state)
  local function is_model(model)
    return type(model) == "table" and type(model.name) == "string" and math.type(model.segments)
  end
  local function is_combination(names)
    return is_list_of(names, function(name)
      return type(name) == "string"
    end)
  end
  local function is_weight(weight)
    return math.type(weight) and math.abs(weight) < 1e30
  end
  if not is_list_of(state.models, is_model) then
    return "models"
  elseif not is_list_of(state.combinations, is_combination) then
    return "combinations"
  end
  local width = select(2, features(state.models))
  local function is_layer(layer)
    local fits = type(layer) == "table"
      and is_list_of(layer.weights, is_weight)
      and is_list_of(layer.bias, is_weight)
      and #layer.weights == width * #layer.bias
    width = fits and #layer.bias or 0
    return fits
  end
  return not (is_list_of(state.layers, is_layer) and width == 1) and "layers" or nil
end

---@param state any
---@param what string
local function check_format(state, what)
  local versioned = type(state) == "table" and math.type(state.format) == "integer"
  if versioned and state.format > FORMAT then
    local format = "%s has format %d, and this coord reads up to %d; upgrade, or train it again"
    errors.raise("mismatch", format, what, state.format, FORMAT)
  elseif not versioned or state.kind ~= KIND then
    errors.raise("invalid", "%s is not a predictor; train.lua makes one from a profile", what)
  end
  local field = state.format < 1 and "format" or damaged_field(state)
  if field then
    errors.raise("invalid", "%s is damaged in its field '%s'; train it again", what, field)
  end
end

---@param state serving.PredictorState
---@param names string[] the models to be served
---@param what string
local function check_models(state, names, what)
  local wanted, covered, shown = tables.set(names), false, {}
  for i, combination in ipairs(state.combinations) do
    local found = 0
    for _, name in ipairs(combination) do
      found = found + (wanted[name] and 1 or 0)
    end
    covered, shown[i] = covered or found == #names, table.concat(combination, " with ")
  end
  if not covered then
    local format = "%s is for %s, not for %s; profile those together, and train on that"
    errors.raise(
      "mismatch",
      format,
      what,
      table.concat(shown, ", or "),
      table.concat(names, " with ")
    )
  end
  for _, model in ipairs(state.models) do
    local defined = wanted[model.name] and models.find(model.name)
    if defined and defined.segments ~= model.segments then
      local format = "%s is for %s in %s segments, and it has %d now; profile and train again"
      errors.raise("mismatch", format, what, model.name, model.segments, defined.segments)
    end
  end
end

---@param state any
---@param names string[]?
---@param what string
---@return serving.Predictor
local function build(state, names, what)
  check_format(state, what)
  if names then
    check_models(state, names, what)
  end
  local made = { state = state, models = {}, features = {}, layers = {}, caches = {} }
  for i, model in ipairs(state.models) do
    made.models[i] = model.name
    made.caches[model.name] = { segments = model.segments }
    for at = 1, CACHE_SIZE do
      made.caches[model.name][at] = { batch = false, length = false, time = 0 }
    end
  end
  local encode, width = features(made.models)
  made.encode, made.input = encode, coord.tensor("f32", { 1, width })
  for i, layer in ipairs(state.layers) do
    made.layers[i] = {
      weights = coord.tensor("f32", { width, #layer.bias }):copy(layer.weights),
      bias = coord.tensor("f32", { #layer.bias }):copy(layer.bias),
      output = coord.tensor("f32", { 1, #layer.bias }),
    }
    width = #layer.bias
  end
  return setmetatable(made, Predictor)
end

---Makes a predictor from the `state` of another.
---@param state serving.PredictorState
---@param names? string[] the models to be served: a predictor for other models is refused
---@return serving.Predictor
function predictor.new(state, names)
  return build(state, names, "the predictor")
end

---@param path string
---@param names? string[] the models to be served: a predictor for other models is refused
---@return serving.Predictor
function predictor.load(path, names)
  local parsed, state = pcall(json.decode, files.read_text(path))
  if not parsed then
    errors.raise("invalid", "%s is not a predictor, or is cut short: %s", path, state.message)
  end
  return build(state, names, path)
end

---@param profile serving.Profile
---@param network coord.nn.Network
---@return serving.PredictorState
local function state_of(profile, network)
  local slots, layers = {}, {}
  for i, name in ipairs(profile.models) do
    slots[i] = { name = name, segments = profile.segments[name] }
  end
  for i = 1, #network.parameters // 2 do
    local weights, bias = table.unpack(network.parameters, 2 * i - 1)
    layers[i] = { weights = weights:totable(), bias = bias:totable() }
  end
  local combinations = profile.combinations
  return {
    format = FORMAT,
    kind = KIND,
    models = slots,
    combinations = combinations,
    layers = layers,
  }
end

---@class serving.FitOptions
---@field seed? integer of the split and the first weights; 1
---@field steps? integer of Adam; 20,000
---@field progress? fun(step: integer, loss: number) called now and then; it may wait

---Fits the network and the linear baseline on 80% of the rows, chosen at random.
---@param profile serving.Profile
---@param options? serving.FitOptions
---@return serving.Predictor
---@return { mape_mlp: number, mape_linear: number } errors mean and relative, on the other rows
function predictor.fit(profile, options)
  options = options or {}
  local seed, steps, count = options.seed or 1, options.steps or STEPS, #profile.rows
  local text = "training needs %d rows or more, and the profile has %d"
  arguments.check(count >= FEWEST_ROWS, text, FEWEST_ROWS, count)
  local whole = math.type(steps) == "integer"
  arguments.check(whole and steps >= 1, "steps must be a whole number from 1, not %s", steps)
  ---@type serving.Timing[]
  local rows = regression.shuffle(table.move(profile.rows, 1, count, 1, {}), nn.random(seed))
  local held, encode, examples = math.floor(count * HELD_OUT + 0.5), features(profile.models), {}
  for i = held + 1, count do
    examples[i - held] = encode(rows[i].group, { time = rows[i].median })
  end
  local network =
    regression.network(examples, { steps = steps, seed = seed, progress = options.progress })
  local fitted, linear = predictor.new(state_of(profile, network)), regression.linear(examples)
  local mape = { mape_mlp = 0, mape_linear = 0 }
  for i = 1, held do
    local group, median = rows[i].group, rows[i].median
    mape.mape_mlp = mape.mape_mlp + math.abs(fitted:time(group) / median - 1) / held
    mape.mape_linear = mape.mape_linear + math.abs(linear(encode(group, {})) / median - 1) / held
  end
  return fitted, mape
end

return predictor
