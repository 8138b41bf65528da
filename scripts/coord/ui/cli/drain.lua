local guest = require "coord.ui.guest"
local names = require "coord.runtime.names"

local drain = { summary = "Move a host's workers elsewhere, and place no more on it." }

---@param command table
function drain.define(command)
  command:argument("host", "The host's name in the run."):argname("HOST")
  command:flag("--undo", "Let the host take workers again.")
  command
    :option("--timeout", "Seconds to wait for its workers to end.")
    :argname("S")
    :convert(guest.seconds)
  guest.define(command)
end

---@param options table
---@return integer
function drain.run(options)
  local order = { host = options.host, undo = options.undo, timeout = options.timeout }
  return guest.order(options, "drain", order, function(done)
    local text = not done.drained and "takes workers again"
      or done.workers[1] and "drained; restarted " .. names.brief(done.workers)
      or "drained; no worker was restarted"
    return { ("%s: %s"):format(done.host, text) }
  end)
end

return drain
