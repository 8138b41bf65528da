-- One client and the servers of a parameter table.
local coord = require "coord"

local args = coord.args { program = "", work = "time", servers = 1, keys = 1000 }

local function command(work)
  return { args.program, work, tostring(args.keys) }
end

return coord.experiment {
  groups = {
    server = { count = args.servers, cmd = command "serve" },
    client = { cmd = command(args.work) },
  },
}
