-- The models that can be served: their segments, their inputs, and how their workers are started.
local arguments = require "serving.arguments"
local coord = require "coord"
local errors = require "coord.runtime.errors"

local models = {}

---@class serving.Model
---@field name string
---@field segments integer
---@field build string "module:function" in Python, which returns its modules in order
---@field shape integer[] of one example; a sequence's length comes before it
---@field dtype string of its input
---@field batches integer[] the batch sizes to profile and to draw queries from
---@field lengths integer[] the sequence lengths to use; `{ 0 }` unless it takes sequences

---How many models can share a device.
models.MOST_TOGETHER = 4

---@type table<string, serving.Model>
local known = {}

local DEFAULTS = { shape = {}, dtype = "f32", batches = { 4, 8, 16, 32 }, lengths = { 0 } }

---Adds a model. Call it at the top level of a script, so that every worker knows it.
---@param name string
---@param fields table those of a serving.Model except its name; only `segments` is required
function models.define(name, fields)
  if type(name) ~= "string" or not name:find("^%a[%w_]*$") then
    errors.raise("invalid", "a model's name is a letter, then letters, digits or _, not '%s'", name)
  elseif known[name] then
    errors.raise("exists", "there is a model '%s' already", name)
  elseif
    type(fields) ~= "table"
    or math.type(fields.segments) ~= "integer"
    or fields.segments < 1
  then
    errors.raise("invalid", "the model '%s' needs `segments`, a whole number from 1", name)
  end
  ---@type table<string, any>
  local model = { name = name, segments = fields.segments, build = fields.build }
  for field, default in pairs(DEFAULTS) do
    model[field] = fields[field] or default
    local kind = field == "dtype" and "a string" or "a list of sizes"
    local fits = type(model[field]) == type(default) and (#model[field] > 0 or field == "shape")
    arguments.check(fits, "`%s` of the model '%s' must be %s", field, name, kind)
  end
  for field in pairs(fields) do
    if model[field] == nil then
      local choices = "segments, build, shape, dtype, batches, lengths"
      errors.raise("invalid", "a model has no field '%s'; choose from: %s", field, choices)
    end
  end
  known[name] = model
end

---@param name any
---@return serving.Model?
function models.find(name)
  return known[name]
end

---Like `find`, but raises `not_found` for an unknown name.
---@param name any
---@return serving.Model
function models.get(name)
  return known[name]
    or errors.raise(
      "not_found",
      "there is no model '%s'; choose from: %s",
      name,
      arguments.choices(known)
    )
end

---Returns an input of zeros. A model's time does not depend on the values.
---@param name string
---@param batch integer
---@param length? integer
---@return coord.Tensor
function models.input(name, batch, length)
  local model = models.get(name)
  local shape = { batch, length ~= 0 and length or nil }
  return coord.tensor(model.dtype, table.move(model.shape, 1, #model.shape, #shape + 1, shape))
end

---@class serving.WorkerOptions
---@field python? string the interpreter that has PyTorch; "python3"
---@field device? "cpu"|"cuda" "cpu"
---@field threads? integer of PyTorch on the CPU; 1
---@field seed? integer of the random weights; 0

---Returns the fields of a group that runs the model in PyTorch. On CUDA it shares a GPU.
---@param name string
---@param options? serving.WorkerOptions
---@return table
function models.worker(name, options)
  local model = models.get(name)
  options = options or {}
  local device = options.device or "cpu"
  if device ~= "cpu" and device ~= "cuda" then
    errors.raise("invalid", "the device is cpu or cuda, not '%s'", device)
  elseif not model.build then
    errors.raise("invalid", "the model '%s' has no `build`, so it can only be simulated", name)
  end
  return {
    cmd = { options.python or "python3", "-m", "coord.serving" },
    config = {
      model = model,
      device = device,
      threads = options.threads or 1,
      seed = options.seed or 0,
    },
    gpus = device == "cuda" and 1 / models.MOST_TOGETHER or 0,
    ready = "call",
    daemon = true,
  }
end

local IMAGE, LENGTHS = { 3, 224, 224 }, { 8, 16, 32, 64 }
for name, fields in pairs {
  resnet50 = { segments = 18, shape = IMAGE },
  resnet101 = { segments = 35, shape = IMAGE },
  resnet152 = { segments = 52, shape = IMAGE },
  inception_v3 = { segments = 14, shape = { 3, 299, 299 } },
  vgg16 = { segments = 19, shape = IMAGE },
  vgg19 = { segments = 22, shape = IMAGE },
  bert = { segments = 12, dtype = "i64", lengths = LENGTHS },
  small_cnn = { segments = 6, shape = { 3, 32, 32 } },
  small_transformer = { segments = 4, dtype = "i64", lengths = LENGTHS },
} do
  fields.build = "coord._models:" .. name
  models.define(name, fields)
end

return models
