local guest = require "coord.ui.guest"
local names = require "coord.runtime.names"

local restart = { summary = "Stop workers with notice, and start them again." }

---@param command table
function restart.define(command)
  command:argument("selector", "A group, a worker or a glob."):argname("SELECTOR")
  command:option("--reason", "Why, for the run's records."):argname("TEXT")
  command
    :option("--timeout", "Seconds to wait for the workers to end.")
    :argname("S")
    :convert(guest.seconds)
  guest.define(command)
end

---@param options table
---@return integer
function restart.run(options)
  local order = { selector = options.selector, reason = options.reason, timeout = options.timeout }
  return guest.order(options, "restart", order, function(done)
    local nothing = "nothing was restarted: '%s' chooses no worker that is running"
    return done.workers[1] and { names.brief(done.workers) .. ": restarted" }
      or { nothing:format(options.selector) }
  end)
end

return restart
