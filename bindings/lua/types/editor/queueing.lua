---@meta coord.queueing
-- The built-in policies for a pool's queue.

---@class coord.ClientView
---@field name string
---@field program? string
---@field actors integer those that hold a slot
---@field cpus number
---@field gpus number
---@field share number the greatest part that it holds of the pool's CPUs, GPUs or memory

---@class coord.Request
---@field name string
---@field class string
---@field client coord.ClientView
---@field cpus number
---@field gpus number
---@field memory number bytes
---@field seconds number it has waited
---@field fits boolean a host has room for it now
---@field lacks ("cpus"|"gpus"|"memory")[] what it is waiting for

---@alias coord.QueuePolicy fun(requests: coord.Request[]): coord.Request?

---@class coord.queueing
---@field first_come coord.QueuePolicy In order; a request overtakes others only if it takes nothing that they lack.
---@field fair_share coord.QueuePolicy The same, but the clients that hold the least come first.
local queueing = {}

return queueing
