---@meta serving.profile
-- The times of groups on a device.

---@class serving.Timing
---@field group serving.Group
---@field median number seconds, as are the others
---@field mean number
---@field deviation number

---@class serving.Profile
---@field models string[]
---@field segments table<string, integer> of each
---@field combinations string[][] the sets of models that share a row
---@field rows serving.Timing[]

---@class serving.profile
---@field read fun(path: string): serving.Profile
local profile = {}

return profile
