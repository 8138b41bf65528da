-- The built-in restart policies. A policy is given a failure, and returns what follows from it and
-- perhaps `{ delay = seconds }`. The group's `max_restarts` bounds whatever it says.
local restart = {}

---@class coord.Failure
---@field worker string
---@field group string
---@field rank integer
---@field attempt integer
---@field exit_code? integer
---@field signal? integer
---@field reason "error" | "exit" | "signal" | "memory" | "start" | "unready" | "lost"
---@field message string
---@field restarts integer how many the group has had

---@alias coord.RestartPolicy fun(failure: coord.Failure): string, { delay: number }?

---The failure ends the run.
---@type coord.RestartPolicy
function restart.never()
  return "never"
end

---The worker is replaced; all else goes on.
---@type coord.RestartPolicy
function restart.worker()
  return "worker"
end

---Its whole group is stopped, and starts afresh.
---@type coord.RestartPolicy
function restart.group()
  return "group"
end

---Everything starts afresh but the durable keys.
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
