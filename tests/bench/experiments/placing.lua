-- Workers that end at once, placed by the built-in `spread` or by a user's copy of it.
local coord = require "coord"

local args = coord.args { workers = 2000, own = false }

local function spread(_, hosts)
  local best = hosts[1]
  for _, host in ipairs(hosts) do
    best = host.workers < best.workers and host or best
  end
  return best
end

return coord.experiment {
  groups = {
    w = { count = args.workers, placement = args.own and spread or "spread", run = function() end },
  },
}
