-- Counts how queries ended. Latencies go into a histogram with buckets half a percent wide, so
-- memory does not grow with the number of queries.
local tables = require "coord.runtime.tables"

local outcomes = {}

local STEP, SHORTEST = math.log(1.005), 1e-7

---@class serving.Summary
---@field queries integer
---@field on_time integer
---@field late integer
---@field dropped integer
---@field failed integer
---@field violated number the share that was not on time
---@field goodput number on-time queries per second
---@field p50? number of the latencies of those that completed
---@field p99? number
---@field target? number

---@class serving.Outcomes
---@field private counts table<string, integer> by outcome
---@field private buckets table<integer, integer>
local Outcomes = {}
Outcomes.__index = Outcomes

---@return serving.Outcomes
function outcomes.new()
  local counts = { on_time = 0, late = 0, dropped = 0, failed = 0 }
  return setmetatable({ counts = counts, buckets = {} }, Outcomes)
end

---@param outcome string
---@param latency number
function Outcomes:add(outcome, latency)
  self.counts[outcome] = self.counts[outcome] + 1
  if outcome == "on_time" or outcome == "late" then
    local bucket = math.floor(math.log(math.max(latency, SHORTEST)) / STEP)
    self.buckets[bucket] = (self.buckets[bucket] or 0) + 1
  end
end

---@param other serving.Outcomes
---@return serving.Outcomes self
function Outcomes:merge(other)
  for outcome, count in pairs(other.counts) do
    self.counts[outcome] = self.counts[outcome] + count
  end
  for bucket, count in pairs(other.buckets) do
    self.buckets[bucket] = (self.buckets[bucket] or 0) + count
  end
  return self
end

---Returns the least latency that `percent` of the completed queries did not exceed.
---@param percent integer
---@return number?
function Outcomes:percentile(percent)
  local wanted = ((self.counts.on_time + self.counts.late) * percent + 99) // 100
  for _, bucket in ipairs(tables.sorted_keys(self.buckets)) do
    wanted = wanted - self.buckets[bucket]
    if wanted <= 0 then
      return math.exp((bucket + 0.5) * STEP)
    end
  end
end

---@param seconds number over which the queries came
---@return serving.Summary
function Outcomes:summary(seconds)
  local counts = self.counts
  local queries = counts.on_time + counts.late + counts.dropped + counts.failed
  return {
    queries = queries,
    on_time = counts.on_time,
    late = counts.late,
    dropped = counts.dropped,
    failed = counts.failed,
    violated = queries > 0 and (queries - counts.on_time) / queries or 0.0,
    goodput = seconds > 0 and counts.on_time / seconds or 0.0,
    p50 = self:percentile(50),
    p99 = self:percentile(99),
  }
end

return outcomes
