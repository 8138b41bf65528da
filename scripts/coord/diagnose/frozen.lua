-- Ending the frozen workers of an elastic group in which others have completed. No peer is left to
-- drop them, and they would hold the run up for good. One that is merely busy is left alone, since
-- it may be saving the model.
local looks = require "coord.diagnose.looks"
local ops = require "coord.runtime.ops"
local tables = require "coord.runtime.tables"

local frozen = {}

-- A worker is frozen if a signal has kept it stopped for this many looks in a row.
local LOOK_EVERY, LOOKS = 1, 3

---Runs for as long as the group has a worker with a process.
---@param run coord.Run
---@param group coord.Group
function frozen.watch(run, group)
  local times = {}
  while group.running > 0 do
    ops.worker.sleep(LOOK_EVERY)
    local running = tables.map(group.members, function(member)
      return member.launch and member
    end)
    local seen = looks.take(running, { question = "arrivals 1" }) -- the cheapest question
    for _, member in ipairs(running) do
      local launch, look = member.launch or 0, seen[member] or {}
      local main = (looks.principal(look) or look[1] or { threads = {} }).threads[1]
      times[launch] = main and main.state == "T" and (times[launch] or 0) + 1 or 0
      if times[launch] == LOOKS then
        local phrase = "was still stopped by a signal after others of its group had completed"
        run:dispatch { type = "hung", worker = member.name, launch = launch, phrase = phrase }
      end
    end
  end
end

return frozen
