-- The latest point of each metric of each worker, and each worker's steps a second.
local series = require "coord.ui.series"
local sys = require "coord.sys"

local metrics = {}

local PIECE, MOST_POINTS = 1 << 20, 100000
-- A worker's step rate is measured over one to two times this many seconds.
local RATE_WINDOW = 5
-- A point is timed when it reaches the coordinator, so a shorter span than this is mostly jitter.
local LEAST_SPAN = 0.25

---The seconds between two samples that are enough to measure a fast worker's step rate.
metrics.SAMPLE_INTERVAL = 0.35

---@class coord.Point: coord.Reading
---@field name string

---@class coord.LatestMetrics
---@field series coord.Series
---@field points coord.Point[] by name, then by worker
---@field steps table<string, { from: coord.Point, next: coord.Point, to: coord.Point }> by worker
local Latest = {}
Latest.__index = Latest

---@return coord.LatestMetrics
function metrics.new()
  return setmetatable({ series = series.new(MOST_POINTS), points = {}, steps = {} }, Latest)
end

---Counts a worker's steps by one of its metrics, and switches to another if that one stops.
---@param point coord.Point
function Latest:count_steps(point)
  local steps = self.steps[point.worker]
  local same = steps and steps.to.name == point.name
  if steps and not same and point.time - steps.to.time < RATE_WINDOW then
    return
  elseif not same or point.step < steps.to.step then
    self.steps[point.worker] = { from = point, next = point, to = point }
    return
  elseif point.time - steps.next.time >= RATE_WINDOW then
    steps.from, steps.next = steps.next, point
  end
  steps.to = point
end

---@param source coord.Watched
function Latest:catch_up(source)
  local before, goal = self.series.offset, select(2, source:read("metrics.jsonl", 0, 0))
  repeat
    local text = source:read("metrics.jsonl", self.series.offset, PIECE)
    self.series:feed(text)
  until text == "" or self.series.offset >= goal
  if self.series.offset == before then
    return
  end
  self.points = {}
  for _, name in ipairs(self.series:names()) do
    for _, reading in ipairs(self.series:latest(name)) do
      local point = reading --[[@as coord.Point]]
      point.name, self.points[#self.points + 1] = name, point
      if point.step then
        self:count_steps(point)
      end
    end
  end
end

---Steps a second, or nil until enough have been seen.
---@param worker string
---@return number?
function Latest:step_rate(worker)
  local steps = self.steps[worker]
  local span = steps and steps.to.time - steps.from.time or 0
  if span < LEAST_SPAN then
    return nil
  end
  local silence = sys.time() - steps.to.time
  return silence > math.max(RATE_WINDOW, 2 * span) and 0 or (steps.to.step - steps.from.step) / span
end

return metrics
