---@meta coord.preempt
-- The built-in preemption policies.

---@class coord.preempt
---@field never coord.PreemptPolicy Stops nobody.
---@field priority coord.PreemptPolicy Stops the fewest workers of lower priority that make room.
local preempt = {}

return preempt
