-- When each worker last showed progress: a call of `coord.progress`, a metric, or a collective that
-- completed. Only its present attempt counts.
local engine = require "coord.engine"

local progress = {}

---@type table<coord.Member, { attempt: integer, at: number }>
local signs = setmetatable({}, { __mode = "k" })

---@param member coord.Member
---@return number? at nil if its attempt has shown none
function progress.last(member)
  local sign = signs[member]
  return sign and sign.attempt == member.attempt and sign.at or nil
end

---@param run coord.Run
---@param member coord.Member
---@param at? number by default now
function progress.note(run, member, at)
  local before = progress.last(member)
  at = at or engine.now()
  signs[member] = { attempt = member.attempt, at = math.max(at, before or at) }
  if not before then
    run:notify("progress")
  end
end

return progress
