-- The policy that the server starts with: each backend in turn.
local routing = {}

local served = -1

---@param _ string the request's path
---@param count integer
---@return integer rank
function routing.choose(_, count)
  served = served + 1
  return served % count
end

return routing
