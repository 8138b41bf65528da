-- A simulated worker, which sleeps for as long as the group would take. Like a real worker, it
-- checks that a query's segments come in order.
local coord = require "coord"
local cost_model = require "serving.cost_model"
local tables = require "coord.runtime.tables"

---@param w coord.Worker
return function(w)
  local segments, time_of = w.config.segments, cost_model.sampler(w.config.cost_model, math.random)
  ---@type table<integer, { next: integer, input: coord.Tensor }>
  local kept = {}

  coord.handle("run", function(request)
    local id = request.query
    local state = request.first == 0 and { next = 0, input = request.input } or kept[id]
    kept[id] = nil
    if not state then
      return { forgotten = true }
    elseif state.next ~= request.first then
      error(("query %s is at segment %d, not %d"):format(id, state.next, request.first), 0)
    end
    state.next = request.last
    kept[id] = request.last < segments and state or nil
    if request.group then
      coord.sleep(time_of(request.group))
    end
    return request.last == segments and state.input or nil
  end)

  coord.handle("forget", function(request)
    if request.query then
      kept[request.query] = nil
    else
      kept = {}
    end
  end)

  coord.handle("kept", function()
    return tables.count(kept)
  end)
  coord.serve()
end
