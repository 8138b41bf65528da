-- What a spare's process asks of the coordinator, and what `run:spares` shows of it.
local errors = require "coord.runtime.errors"
local tables = require "coord.runtime.tables"

local spares = {}

---Answers a spare, which has come as a guest, once it is to be a worker.
---@param run coord.Run
---@param launch any
---@return integer rank that of the worker that it is to attach as
function spares.await_rank(run, launch)
  local process = run.model.processes[launch or false]
  if not process then
    errors.raise("denied", "this process is not one of the run's spares")
  end
  run:dispatch { type = "spare_ready", launch = launch }
  run:await("spares", function()
    return not process.spare or not process.spare.launch
  end)
  if process.spare then
    errors.raise("closed", "%s has ended", process.spare.name)
  end
  run:catch_up() -- the engine must expect it before it comes
  return process.members[1].rank
end

---@param group coord.Group
---@return { name: string, host: string, pid: integer?, ready: boolean }[]
function spares.views(group)
  return tables.list(tables.map(group.spares.list, function(spare)
    return {
      name = spare.name,
      host = spare.host.name,
      pid = spare.pid,
      ready = spare.ready or false,
    }
  end))
end

return spares
