-- The built-in routing policies. Each is given a query and the nodes that could take it, of which
-- there is at least one. It returns a node, or nil to have the query wait at the balancer.

---@class serving.NodeView
---@field name string
---@field rank integer
---@field weight number
---@field load integer the queries that it has been sent and has not answered

---@alias serving.Routing fun(query: serving.Query, nodes: serving.NodeView[]): serving.NodeView?

---@type table<string, serving.Routing>
local routing = {}

function routing.random(_, nodes)
  return nodes[math.random(#nodes)]
end

function routing.weighted(_, nodes)
  local total, chosen = 0, nil
  for _, node in ipairs(nodes) do
    total = total + node.weight
    chosen = math.random() * total < node.weight and node or chosen
  end
  return chosen
end

function routing.least_loaded(_, nodes)
  local start = math.random(#nodes) -- so that ties are broken at random
  local best = nodes[start]
  for i = 1, #nodes - 1 do
    local node = nodes[(start + i - 1) % #nodes + 1]
    best = node.load < best.load and node or best
  end
  return best
end

function routing.idle(_, nodes)
  for _, node in ipairs(nodes) do
    if node.load == 0 then
      return node
    end
  end
end

return routing
