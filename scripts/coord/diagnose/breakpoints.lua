-- Which workers are at a breakpoint. control/debugging.lua writes this, and the diagnosis reads it.
local breakpoints = {}

---A debugger in one thread or process of a worker, which waits for commands.
---@class coord.Breakpoint
---@field member coord.Member
---@field place string "file:line"

---@type coord.Breakpoint[] in the order in which they were reached
breakpoints.all = {}

---@param member coord.Member
---@return string? place "file:line", or nil if the worker is not at a breakpoint
function breakpoints.at(member)
  for _, each in ipairs(breakpoints.all) do
    if each.member == member then
      return each.place
    end
  end
end

return breakpoints
