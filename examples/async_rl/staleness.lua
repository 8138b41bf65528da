-- When another rollout may start. With weights at version v, a batch of B and an allowed staleness
-- of e, at most (e + v + 1) B rollouts may have been accepted or be running.

---@class staleness.Rule
---@field batch integer B
---@field allowed integer e
---@field concurrent integer the most that may run at once
---@field version integer v
---@field accepted integer since version 0
---@field running integer
local Rule = {}
Rule.__index = Rule

---@param settings { batch: integer, allowed: integer, concurrent: integer }
---@return staleness.Rule
function Rule.new(settings)
  local self = setmetatable({ version = 0, accepted = 0, running = 0 }, Rule)
  self.batch, self.allowed, self.concurrent = settings.batch, settings.allowed, settings.concurrent
  return self
end

---How many more may start now.
---@return integer
function Rule:capacity()
  local bound = (self.allowed + self.version + 1) * self.batch
  return math.min(self.concurrent - self.running, bound - (self.accepted + self.running))
end

---Goes on from a checkpoint: what had been made beyond it is lost.
---@param version integer
function Rule:resume(version)
  self.version, self.accepted = version, version * self.batch
end

return Rule
