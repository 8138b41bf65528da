-- Reading another host's monotonic clock against this one's.
local engine = require "coord.engine"
local ops = require "coord.runtime.ops"

local clocks = {}

local READ_WITHIN = 5

---The quickest of several readings counts. Its error is at most half of the time that it took.
---@param host coord.Host
---@param readings integer
---@return number offset seconds by which the host's clock is ahead
---@return number took
function clocks.read(host, readings)
  local offset, quickest = 0.0, math.huge
  for _ = 1, readings do
    local before = engine.now()
    local there = ops.rpc.call(host.agent, "coord.clock", nil, { timeout = READ_WITHIN })
    local took = engine.now() - before
    if took < quickest then
      offset, quickest = there - (before + took / 2), took
    end
  end
  return offset, quickest
end

return clocks
