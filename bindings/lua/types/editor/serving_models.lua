---@meta serving.models
-- The models that can be profiled and served.

---@class serving.Definition
---@field segments integer
---@field build? string "module:function" in Python, which returns its modules in order
---@field shape? integer[] of one example
---@field dtype? coord.Dtype
---@field batches? integer[] the usual sizes
---@field lengths? integer[] for sequences, the usual ones

---@class serving.Model: serving.Definition
---@field name string
---@field shape integer[]
---@field dtype coord.Dtype
---@field batches integer[]
---@field lengths integer[] `{ 0 }` unless it takes sequences

---@class serving.WorkerOptions
---@field python? string the interpreter that has PyTorch
---@field device? "cpu"|"cuda"
---@field threads? integer
---@field seed? integer of the random weights

---@class serving.models
---@field define fun(name: string, fields: serving.Definition)
---@field get fun(name: string): serving.Model Raises `not_found` for an unknown name.
---@field find fun(name: string): serving.Model?
---@field input fun(name: string, batch: integer, length?: integer): coord.Tensor Of zeros.
---@field worker fun(name: string, options?: serving.WorkerOptions): coord.Group The fields of a group that runs the model.
local models = {}

return models
