---@meta coord.nn
-- Small dense networks on f32 tensors.

---@class coord.nn.Network
---@field parameters coord.Tensor[] each layer's weights (inputs by outputs), then its bias
---@field gradients coord.Tensor[] of the parameters, from the last `backward`
---@field forward fun(self: coord.nn.Network, batch: coord.Tensor): coord.Tensor A new matrix, with a row for each of the batch's.
---@field backward fun(self: coord.nn.Network, gradient: coord.Tensor) Sets `gradients`, for the last `forward`.
---@field clip fun(self: coord.nn.Network, limit: number): number Scales `gradients` down to that joint norm; returns the norm they had.

---Read at every step, so the rate can change.
---@class coord.nn.Options
---@field lr? number
---@field beta1? number Adam only
---@field beta2? number
---@field eps? number

---@class coord.nn
---@field network fun(sizes: integer[], activation: "tanh"|"relu", seed: integer): coord.nn.Network `sizes` is the width of the input, then of each layer.
---@field rmsprop fun(network: coord.nn.Network, options?: coord.nn.Options): fun() A function that takes one step.
---@field adam fun(network: coord.nn.Network, options?: coord.nn.Options): fun() A function that takes one step.
---@field random fun(seed: integer): fun(): number Floats in [0, 1).
local nn = {}

return nn
