---@meta coord.tensor
-- The types of the C module `coord.tensor`, for the language server.

---@alias coord.Dtype "bool"|"i8"|"u8"|"i32"|"i64"|"u64"|"f16"|"bf16"|"f32"|"f64"

---@class coord.Tensor
---@operator len: integer
---@field [integer] any an element, from 1: a number, or a boolean in a tensor of bool
---@field shape integer[]
---@field dtype coord.Dtype
---@field device string
---@field fill fun(self: coord.Tensor, value: number|boolean): coord.Tensor
---@field scale fun(self: coord.Tensor, a: number): coord.Tensor
---@field axpy fun(self: coord.Tensor, a: number, x: coord.Tensor): coord.Tensor
---@field copy fun(self: coord.Tensor, x: coord.Tensor|number[]|boolean[]): coord.Tensor
---@field sum fun(self: coord.Tensor): number
---@field to fun(self: coord.Tensor, device: string): coord.Tensor
---@field clone fun(self: coord.Tensor): coord.Tensor
---@field totable fun(self: coord.Tensor): any[]

---@alias coord.Path "local"|"ipc"|"peer"|"staged"

---@class coord.GpuStats
---@field sent table<coord.Path, integer> bytes
---@field received table<coord.Path, integer>
---@field fallbacks integer
---@field opened integer
---@field held integer
---@field copied integer
---@field buffered integer

---@class coord.Gpu
---@field count fun(): integer
---@field free_memory fun(device: string): integer
---@field receive_on fun(device: string)
---@field stats fun(): coord.GpuStats

---@class coord.TensorModule
---@field gpu coord.Gpu
---@field new fun(dtype: coord.Dtype, shape: integer[], options?: { device: string? }): coord.Tensor
---@field dense table<string, function> the operations of <coord/dense.h>
local tensor = {}

return tensor
