-- What a script's top level has scheduled, for the coordinator.
---@type { faults: coord.ScheduledFault[], loads: coord.ScheduledLoad[] }
return { faults = {}, loads = {} }
