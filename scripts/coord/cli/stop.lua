local directory = require "coord.run.directory"
local guest = require "coord.cli.guest"
local ops = require "coord.ops"
local sys = require "coord.sys"

local stop =
  { summary = "Stop a run as SIGTERM does, and wait for its end.", define = guest.define }

---@param options table
---@return integer
function stop.run(options)
  local path = guest.directory(options)
  if guest.is_live(path) then
    guest.attach(path, function()
      pcall(guest.call, "main", "coord.stop") -- it may end before it has answered
      pcall(ops.worker.sleep, math.huge)
      return 0
    end)
  end
  while guest.is_live(path) do
    sys.pause(0.01) -- its agent has gone, and it is writing its result
  end
  local result = directory.read(path .. "/result.json") or { status = "killed" }
  if options.json then
    guest.print_json { format = directory.FORMAT, name = result.name, status = result.status }
  else
    print(("%s: %s"):format(result.name or path, result.status))
  end
  return 0
end

return stop
