-- `coord load sticky.lua` replaces the server's policy: a path then always goes to one backend.
local routing = require "routing"

---@param path string
---@param count integer
---@return integer rank
local function by_path(path, count)
  local hash = 0
  for _, byte in ipairs { path:byte(1, -1) } do
    hash = (31 * hash + byte) % 1000003
  end
  return hash % count
end

return function()
  routing.choose = by_path
end
