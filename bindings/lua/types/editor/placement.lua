---@meta coord.placement
-- The built-in placement policies.

---@class coord.placement
---@field pack coord.PlacementPolicy Fills the hosts in order.
---@field spread coord.PlacementPolicy One host after another.
local placement = {}

return placement
