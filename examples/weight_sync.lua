-- Trainers keep one model in step by allreduce, and send each version of it to the workers that
-- generate with it. A generator takes the newest version when it is ready, and skips those that it
-- was too slow for; the trainers never wait for it.
--
--   coord run examples/weight_sync.lua generators=8
--   coord sim examples/weight_sync.lua --hosts 4 --cpus 2
local coord = require "coord"

local args = coord.args { trainers = 2, generators = 4, steps = 20, layers = 4, width = 256 }

---A map of named tensors, as a `state_dict` is.
---@return table<string, coord.Tensor>
local function new_model()
  local model = {}
  for layer = 1, args.layers do
    model[("layer%d.weight"):format(layer)] = coord.tensor("f32", { args.width, args.width })
    model[("layer%d.bias"):format(layer)] = coord.tensor("f32", { args.width })
  end
  return model
end

---@param w coord.Worker
local function train(w)
  local team, weights = coord.team("trainer"), coord.buffer("weights", { slots = 1 })
  local model, gradients = new_model(), new_model()
  for step = 1, args.steps do
    -- These stand for real gradients. Their mean is -1, so after step n every weight is n.
    for _, gradient in pairs(gradients) do
      gradient:fill(2 * w.rank - w.size)
    end
    team:allreduce(gradients, "mean")
    for name, tensor in pairs(model) do
      tensor:axpy(-1, gradients[name])
    end
    if team.rank == 0 then
      weights:put(0, model, { version = step })
    end
    coord.sleep(0.005)
  end
end

---@param w coord.Worker
---@return integer versions how many it has used
local function generate(w)
  local weights, model = coord.buffer("weights"), new_model()
  local version, used = 0, 0
  while version < args.steps do
    version = select(2, weights:get(0, { after = version, into = model, from = "trainer" }))
    for name, tensor in pairs(model) do
      assert(tensor:sum() == version * #tensor, name .. " is not of this version")
    end
    used = used + 1
    coord.sleep(0.01 * w.rank) -- generating
  end
  print(("used %d of %d versions"):format(used, version))
  return used
end

return coord.experiment {
  name = "weight_sync",
  groups = {
    trainer = { count = args.trainers, run = train },
    generator = { count = args.generators, run = generate },
  },
}
