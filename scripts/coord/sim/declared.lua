-- The faults that a script's top level has scheduled, for the coordinator.
---@type coord.ScheduledFault[]
return {}
