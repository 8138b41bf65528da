---@meta serving.profiler
-- Timing groups. `workers` maps each model's name to its worker's.

---@class serving.Times
---@field median number seconds, as are the others
---@field mean number
---@field deviation number
---@field p99 number

---@class serving.ProfilerOptions
---@field models string[]
---@field path? string "profile.csv"
---@field together? integer models in a group; all, up to 4
---@field batches? integer[] in place of each model's own
---@field lengths? integer[]
---@field rounds? integer groups for each combination of models and batch sizes; 100
---@field repeats? integer timings of each group; 20
---@field seed? integer

---@class serving.Profiler
---@field done integer the rows that the file has
---@field count integer those that it is to have
---@field resume fun(self: serving.Profiler) Takes over the rows that the file has, or begins it.
---@field step fun(self: serving.Profiler, workers: table<string, string>) Times the next group, and adds its row.

---@class serving.profiler
---@field new fun(options: serving.ProfilerOptions): serving.Profiler
---@field time fun(workers: table<string, string>, group: serving.Group, repeats: integer): serving.Times
local profiler = {}

return profiler
