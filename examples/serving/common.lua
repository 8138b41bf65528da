-- The arguments that serve.lua, balancer.lua and generator.lua share, and their service.
local coord = require "coord"
local models = require "serving.models"
local predictor = require "serving.predictor"
local profile = require "serving.profile"
local serving = require "serving"
local toy = require "toy"

local common = {}

local DEFAULTS = {
  models = "", -- with commas; by default, those of the predictor or the profile
  targets = { 0.15 }, -- seconds: one for all the models, or one for each of `models`
  policy = "abacus", -- a built-in's name, or a .lua file
  routing = "least_loaded",
  nodes = 1,
  capacity = 256, -- of each model's queue
  patience = 10.0, -- seconds that a group may take

  predictor = "", -- a file from train.lua; without one, it is fitted to the profile
  profile = "", -- the times of simulated workers; with neither file, they are made up
  workers = "", -- "torch", which is the default with a predictor and no profile, or "simulated"
  python = "python3",
  device = "cpu", -- or "cuda": a GPU for each node
  threads = 1,

  batches = { 0 }, -- what the load draws from; 0 for each model's own
  lengths = { 0 },
  seed = 1,
}
local TOY_MODELS, TOY_STEPS = { "resnet50", "bert" }, 2000

---Declares the shared arguments, and the script's `own`.
---@param own table<string, any>
---@return table<string, any>
function common.args(own)
  for name, default in pairs(DEFAULTS) do
    own[name] = own[name] or default
  end
  local args = coord.args(own)
  if args.workers ~= "" and args.workers ~= "torch" and args.workers ~= "simulated" then
    error(("workers is torch or simulated, not '%s'"):format(args.workers), 0)
  end
  return args
end

---@param args table<string, any>
---@param names? string[]
---@param real boolean
---@return serving.Predictor
---@return serving.Profile?
local function predictor_and_profile(args, names, real)
  local measured = args.profile ~= "" and profile.read(args.profile) or nil
  if not measured and args.predictor ~= "" and not real then
    error("simulated workers take their times from a profile: give profile=FILE", 0)
  elseif args.predictor ~= "" then
    return predictor.load(args.predictor, names), measured
  elseif not measured and real then
    error("real workers need predictor=FILE or profile=FILE: see profile.lua and train.lua", 0)
  elseif not measured then
    print("no profile was given: the workers are simulated, on a made-up device")
  end
  local source = measured or toy(names or TOY_MODELS)
  local fitted = predictor.fit(source, {
    steps = not measured and TOY_STEPS or nil,
    progress = function()
      coord.sleep(0)
    end,
  })
  return fitted, source
end

---@param run table
---@param args table<string, any>
---@param options table more options of serving.start
---@return serving.Service
function common.start(run, args, options)
  serving.set_policy(args.policy)
  serving.set_routing(args.routing)
  local names = {}
  for name in args.models:gmatch("[^,%s]+") do
    names[#names + 1] = name
  end
  if #args.targets ~= 1 and #args.targets ~= #names then
    error("give one target, or name the models with `models=` and give a target for each", 0)
  end
  local real = args.workers == "torch"
    or args.workers == "" and args.predictor ~= "" and args.profile == ""
  local fitted, measured = predictor_and_profile(args, names[1] and names or nil, real)
  names = names[1] and names or fitted.models

  options.models, options.predictor, options.targets, options.rows = names, fitted, {}, "served.csv"
  for i, name in ipairs(names) do
    options.targets[name] = args.targets[i] or args.targets[1]
  end
  for _, name in ipairs { "nodes", "capacity", "patience" } do
    options[name] = args[name]
  end
  if real then
    local how = { python = args.python, device = args.device, threads = args.threads }
    options.gpus = args.device == "cuda" and 1 or 0
    function options.workers(name)
      return models.worker(name, how)
    end
  else
    options.profile = measured
  end
  return serving.start(run, options)
end

---Sends a load, and prints and returns its report.
---@param service serving.Service
---@param args table<string, any>
---@param load table
---@return serving.Report
function common.load(service, args, load)
  load.batches = args.batches[1] ~= 0 and args.batches or nil
  load.lengths = args.lengths[1] ~= 0 and args.lengths or nil
  load.seed = args.seed
  local report = service:load(load)
  print(serving.show(report))
  return report
end

return common
