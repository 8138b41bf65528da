---@meta coord.sim
-- What a script can ask of a simulation.

---@class coord.ScheduledFault
---@field kind "delay"|"kill"|"stall"|"crash"|"partition"|"reset"|"cut"
---@field at? number on the clock of `coord.now`; by default now
---@field worker? string by default one at random
---@field host? string by default that of `worker`, or one at random
---@field other? string the second host, or a worker on it; by default one at random
---@field one_way? boolean a cut stops only what `host` sends
---@field seconds? number

---@class coord.Traffic
---@field messages integer over every link
---@field coordinator_messages integer those to the coordinator, or from it
---@field coordinator_bytes integer of those, what has passed between hosts

---@class coord.sim
---@field active boolean false under `coord run`
---@field seed? integer
---@field fault fun(fault: coord.ScheduledFault) Schedules it. Under `coord run` it is only checked.
---@field load fun(load: { file: string, name: string?, at: number? }) Schedules a `coord load`.
---@field unload fun(unload: { name: string, at: number? }) Schedules a `coord unload`.
---@field traffic fun(): coord.Traffic? What the run has sent so far; nil under `coord run`.
local sim = {}

return sim
