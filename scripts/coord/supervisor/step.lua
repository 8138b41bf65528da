-- What every part of the supervisor does within a step, such as adding an effect.
local resources = require "coord.supervisor.resources"

local step = {}

---The name of an effect, and its arguments. coordinator/effects.lua has a function for each.
---@alias coord.Effect { n: integer, [1]: string, [integer]: any }

---@param model coord.Model
---@param name string
function step.emit(model, name, ...)
  local effects = model.effects --[[@as coord.Effect[] ]]
  effects[#effects + 1] = table.pack(name, ...)
end

---@param model coord.Model
---@return integer number higher than any before it
function step.tick(model)
  model.clock = model.clock + 1
  return model.clock
end

---Has a restart looked at when this step has done the rest.
---@param model coord.Model
---@param restart? coord.Restart
function step.advance(model, restart)
  model.advancing[#model.advancing + 1] = restart
end

---Notes that a host has more room or less, for placement that does not look at every host.
---@param model coord.Model
---@param host coord.Host
function step.note_room(model, host)
  resources.note(model.room_changes, host)
end

---Gives room back to a host.
---@param model coord.Model
---@param host coord.Host
---@param reservation? coord.Reservation
function step.release(model, host, reservation)
  if reservation then
    host:account(reservation, -1)
    model.freed = model.freed + 1
    step.note_room(model, host)
  end
end

---Decides how the run ends, unless that has been decided.
---@param model coord.Model
---@param outcome coord.Outcome
function step.conclude(model, outcome)
  model.outcome = model.outcome or outcome
  step.advance(model, model.restart)
  step.emit(model, "changed", "run")
end

---Fails the run in the name of `main`, or of a worker whose failure no restart policy is to see.
---@param model coord.Model
---@param how table with any of `worker`, `host`, `phrase`, `reason`, `fault` and `note`; or
---with a failed attempt's `ending`
---@param waits? coord.Wait[]
function step.fail(model, how, waits)
  local first = how.ending
    or {
      worker = how.worker or "main",
      host = how.host,
      failed = true,
      reason = how.reason,
      phrase = how.phrase or "raised an error",
      fault = how.fault,
      order = step.tick(model),
    }
  step.conclude(model, { status = "failed", first = first, waits = waits, note = how.note })
end

return step
