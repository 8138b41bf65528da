-- `coord load examples/serving/policies/swap.lua` changes the policies of a service under load.
local serving = require "serving"

return function()
  serving.set_policy "edf"
  serving.set_routing {
    name = "small_batches_first_node",
    source = [[
      local routing = require("serving").routing
      return function(query, nodes)
        return query.batch <= 4 and nodes[1] or routing.least_loaded(query, nodes)
      end
    ]],
  }
end
