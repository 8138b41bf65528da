-- Which workers are at a breakpoint. control/debugging.lua writes this, and the diagnosis reads it.
local engine = require "coord.engine"

local breakpoints = {}

---The debugger of one thread of a worker, from its first stop until it goes on with `continue`.
---@class coord.Breakpoint
---@field process coord.Process that of the launch; the debugger may be in one below it
---@field place? string "file:line"; nil while it runs, as during `next`

---@type coord.Breakpoint[] in the order in which they were reached
breakpoints.all = {}

---@type table<coord.Process, number> when each last went on from a breakpoint
breakpoints.left_at = setmetatable({}, { __mode = "k" })

---@param member coord.Member
---@return string? place "file:line", or nil if the worker is not at a breakpoint
function breakpoints.at(member)
  for _, each in ipairs(breakpoints.all) do
    if each.place and member.launch and each.process == member.process then
      return each.place
    end
  end
end

---@param member coord.Member
---@return number? when it was last at a breakpoint, which may be now
function breakpoints.last(member)
  return breakpoints.at(member) and engine.now() or breakpoints.left_at[member.process or false]
end

return breakpoints
