-- Placement by label: the loaders go only to hosts with a fast disk, and stay pending until there
-- is one. Try `coord run by_label.lua --label disk=ssd`.
local coord = require "coord"
local placement = require "coord.placement"

local function labelled(key, value)
  return function(w, hosts)
    local suitable = {}
    for _, host in ipairs(hosts) do
      if host.labels[key] == value then
        table.insert(suitable, host)
      end
    end
    return placement.spread(w, suitable) -- nil if there is none
  end
end

return coord.experiment {
  groups = {
    loader = {
      count = 2,
      placement = labelled("disk", "ssd"),
      run = function(w)
        return w.host
      end,
    },
  },
}
