-- Telling workers that are at rest from those that may yet do something. One is *at rest* if it is
-- inside coord, nothing of its own can wake it, and it has done nothing since it was last asked.
local rest = {}

---The operations that only stand ready for whatever may come.
local STANDING =
  { sleep = true, serve = true, accept = true, next = true, next_batch = true, drain = true }

---@class coord.Rest
---@field since number when the worker was first seen as it is now
---@field mark string what it had done by then
---@field waits table[] those for other workers
---@field certain? boolean it has no thread or task that could run; nil if that is not known

---@param answer table a worker's, to a survey
---@param horizon number seconds: a timer that is further off is none
---@return table[]? waits those for other workers; nil if it is busy
local function waits_of(answer, horizon)
  local waits, blocked = {}, false
  for _, wait in ipairs(answer.waits) do
    local under_way = wait.idle and not STANDING[wait.verb] or not wait.idle and not wait.what
    if under_way or (wait.timed and wait.timed < horizon) then
      return nil
    end
    waits[#waits + 1] = not wait.idle and wait or nil
    blocked = blocked or not wait.idle and not wait.background
  end
  return (blocked or answer.at_rest ~= false) and waits or nil
end

---Those that are at rest, by their answers to a survey.
---@param answers table<string, table>
---@param before table<string, coord.Rest> what the last call returned first
---@param horizon number
---@param now number
---@return table<string, coord.Rest> seen for the next call
---@return table<string, coord.Rest> resting those that were the same the last time
function rest.among(answers, before, horizon, now)
  local seen, resting = {}, {}
  for name, answer in pairs(answers) do
    local waits, last = waits_of(answer, horizon), before[name]
    local mark = ("%d %s"):format(answer.completed, answer.heard)
    if waits then
      local same = last and last.mark == mark
      seen[name] =
        { since = same and last.since or now, mark = mark, waits = waits, certain = answer.at_rest }
      resting[name] = same and seen[name] or nil
    end
  end
  return seen, resting
end

return rest
