---@meta coord.restart
-- The built-in restart policies.

---@class coord.restart
---@field never coord.RestartPolicy The failure ends the run.
---@field worker coord.RestartPolicy The worker is replaced.
---@field elastic coord.RestartPolicy The worker is replaced, or else the others go on without it.
---@field group coord.RestartPolicy Its whole group starts afresh.
---@field run coord.RestartPolicy Everything starts afresh but the durable keys.
---@field ignore coord.RestartPolicy The run goes on without the worker.
local restart = {}

return restart
