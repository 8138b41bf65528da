local guest = require "coord.ui.guest"
local names = require "coord.runtime.names"
local planning = require "coord.ui.cli.planning"

local scale = { summary = "Change the number of a group's workers." }

---@param command table
function scale.define(command)
  command:argument("group", "The group."):argname("GROUP")
  command:argument("count", "How many workers it is to have."):argname("N")
  guest.define(command)
end

---@param options table
---@return integer
function scale.run(options)
  local order = { group = options.group, count = planning.whole(options.count, "N", 0) }
  return guest.order(options, "scale", order, function(done)
    local workers = names.count(done.count, "worker")
    return done.count == done.before and { ("%s: %s, as before"):format(done.group, workers) }
      or { ("%s: scaled from %d to %s"):format(done.group, done.before, workers) }
  end)
end

return scale
