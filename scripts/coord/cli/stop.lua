local directory = require "coord.run.directory"
local engine = require "coord.engine"
local guest = require "coord.cli.guest"
local ops = require "coord.ops"
local sys = require "coord.sys"

local stop =
  { summary = "Stop a run as SIGTERM does, and wait for its end.", define = guest.define }

-- A run that cannot be joined may be ending by itself.
local ENDING_WITHIN = 1

---@param options table
---@return integer
function stop.run(options)
  local path = guest.directory(options)
  local asked, problem = pcall(guest.attach, path, function()
    pcall(guest.call, "main", "coord.stop") -- it may end before it has answered
    pcall(ops.worker.sleep, math.huge)
    return 0
  end)
  local deadline = engine.now() + (asked and math.huge or ENDING_WITHIN)
  while guest.is_live(path) do
    if engine.now() > deadline then
      error(problem, 0)
    end
    sys.pause(0.01) -- its agent has gone, and it is writing its result
  end
  local result = guest.outcome(path)
  if options.json then
    guest.print_json { format = directory.FORMAT, name = result.name, status = result.status }
  else
    print(("%s: %s"):format(result.name, result.status))
  end
  return 0
end

return stop
