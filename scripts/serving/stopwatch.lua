-- Times an operator group on a device, with the same calls that serving uses.
local coord = require "coord"
local models = require "serving.models"

local stopwatch = {}

---Runs a group once to warm it up, and then `repeats` times. A part that starts past segment 0 is
---first run up to there, which is not timed.
---@param device serving.Device
---@param group serving.Group its empty parts are skipped
---@param repeats integer
---@return number[] seconds from dispatch until the last part had ended
function stopwatch.time(device, group, repeats)
  local parts, before, seconds = {}, {}, {}
  for _, part in ipairs(group) do
    local input = part.first < part.last and models.input(part.model, part.batch, part.length)
    local function range(first, last)
      local made = { model = part.model, batch = part.batch, length = part.length }
      made.first, made.last, made.query, made.input = first, last, 0, input
      return input and first < last and made or nil
    end
    before[#before + 1], parts[#parts + 1] = range(0, part.first), range(part.first, part.last)
  end
  for round = 0, repeats do
    if #before > 0 then
      device:run(before)
    end
    local start = coord.now()
    device:run(parts)
    seconds[math.max(round, 1)] = coord.now() - start
  end
  for _, part in ipairs(parts) do
    device:forget(part.model, part.query):wait()
  end
  return seconds
end

---@param seconds number[]
---@return { median: number, mean: number, deviation: number, p99: number }
function stopwatch.summary(seconds)
  local count, sum, squares = #seconds, 0, 0
  local sorted = table.move(seconds, 1, count, 1, {})
  table.sort(sorted)
  for _, each in ipairs(sorted) do
    sum = sum + each
  end
  for _, each in ipairs(sorted) do
    squares = squares + (each - sum / count) ^ 2
  end
  return {
    median = (sorted[(count + 1) // 2] + sorted[count // 2 + 1]) / 2,
    mean = sum / count,
    deviation = math.sqrt(squares / math.max(count - 1, 1)),
    p99 = sorted[(99 * count + 99) // 100],
  }
end

return stopwatch
