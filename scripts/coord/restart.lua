-- The built-in restart policies. A policy is given a failure, and returns what to restart, and
-- optionally `{ delay = seconds }`. The group's `max_restarts` applies whatever it returns.
local restart = {}

---@class coord.Failure
---@field worker string
---@field group string
---@field rank integer
---@field attempt integer
---@field host? string nil if it never had one
---@field exit_code? integer
---@field signal? integer
---@field reason "error" | "exit" | "signal" | "memory" | "start" | "unready" | "lost"
---@field message string
---@field restarts integer how many the group has had

---@alias coord.RestartPolicy fun(failure: coord.Failure, run: table?): string, { delay: number }?

---The failure ends the run.
---@type coord.RestartPolicy
function restart.never()
  return "never"
end

---The worker is replaced, and the others keep running.
---@type coord.RestartPolicy
function restart.worker()
  return "worker"
end

---The worker is replaced. Past `max_restarts` the others go on without it, and the run fails only
---if none of them completes.
---@type coord.RestartPolicy
function restart.elastic()
  return "elastic"
end

---The worker's whole group is stopped and started again.
---@type coord.RestartPolicy
function restart.group()
  return "group"
end

---The whole run starts again. Only the durable keys are kept.
---@type coord.RestartPolicy
function restart.run()
  return "run"
end

---The run goes on without the worker, and can still complete.
---@type coord.RestartPolicy
function restart.ignore()
  return "ignore"
end

return restart
