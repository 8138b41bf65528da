local directory = require "coord.rundir.directory"
local errors = require "coord.runtime.errors"
local guest = require "coord.ui.guest"
local ops = require "coord.runtime.ops"
local output = require "coord.runtime.output"

local stop =
  { summary = "Stop a run as SIGTERM does, and wait for its end.", define = guest.define }

---@param options table
---@return integer
function stop.run(options)
  local path, result = guest.directory(options), nil
  local asked, problem = pcall(guest.attach, options, path, function()
    result = not path and { name = guest.call("main", "coord.status").name, status = "ended" }
    local ending = result and ops.rpc.call("main", "coord.outcome", nil, { async = true })
    pcall(guest.call, "main", "coord.stop") -- it may end before it has answered
    if ending then
      local told, text = pcall(ending.wait, ending)
      result = told and text and directory.parse(text, "result.json") or result
    end
    pcall(ops.worker.sleep, math.huge)
    return 0
  end)
  local has_ended = path
    and not errors.is(problem, "denied")
    and guest.has_ended(path, asked and math.huge or nil)
  if not (has_ended or asked) then
    error(problem, 0)
  end
  result = path and guest.outcome(path) or result --[[@as table]]
  if options.json then
    output.json { format = directory.FORMAT, name = result.name, status = result.status }
  else
    output.line("%s: %s", result.name, result.status)
  end
  return 0
end

return stop
