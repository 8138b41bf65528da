-- Finding cycles among waits. A cycle is *certain* when nothing outside it could end any wait of
-- its workers: all are Lua workers, and all their tasks wait, with no timeout, for named workers
-- that are stuck in the same way; and nothing is on its way to them. Any other is only suspected.
local errors = require "coord.runtime.errors"
local ops = require "coord.runtime.ops"
local survey = require "coord.diagnose.survey"

local deadlock = {}

-- A deadlock is certain if a second survey, this much later, finds that nothing has moved.
local CONFIRM_AFTER = 0.25

---@class coord.Cycle
---@field workers string[] in the order in which they wait for each other
---@field certain boolean

---@alias coord.Stuck table<string, coord.Wait[]> the waits of each worker

---Removes workers for which `stays` is false, until it is true of all that are left. `stays` is
---given a function that counts how many of a list of names are left.
---@param stuck coord.Stuck
---@param stays fun(name: string, count: fun(missing: string[]): integer): boolean
local function prune(stuck, stays)
  repeat
    local counts, changed = {}, false
    local function count(missing)
      if not counts[missing] then
        counts[missing] = 0
        for _, name in ipairs(missing) do
          counts[missing] = counts[missing] + (stuck[name] and 1 or 0)
        end
      end
      return counts[missing]
    end
    for name in pairs(stuck) do
      if not stays(name, count) then
        stuck[name], changed = nil, true
      end
    end
  until not changed
end

---Removes those that only wait behind a cycle, and that nobody in it waits for.
---@param stuck coord.Stuck
local function drop_tails(stuck)
  repeat
    local awaited, seen, changed = {}, {}, false
    for _, waits in pairs(stuck) do
      for _, wait in ipairs(waits) do
        for _, name in ipairs(seen[wait.missing] and {} or wait.missing) do
          awaited[name] = true
        end
        seen[wait.missing] = true
      end
    end
    for name in pairs(stuck) do
      if not awaited[name] then
        stuck[name], changed = nil, true
      end
    end
  until not changed
end

---@param waits coord.Wait[]
---@return coord.Stuck
local function by_worker(waits)
  local stuck = {}
  for _, wait in ipairs(waits) do
    stuck[wait.worker] = stuck[wait.worker] or {}
    table.insert(stuck[wait.worker], wait)
  end
  return stuck
end

---The workers that could end their waits only for each other, with those waits.
---@param taken coord.Survey
---@return coord.Stuck
local function closed_in(taken)
  local stuck = by_worker(taken.waits)
  prune(stuck, function(name, count)
    local answer = taken.answers[name]
    local hopeless = answer ~= nil and answer.certain == true
    for _, wait in ipairs(hopeless and answer.waits or {}) do
      local within = wait.needs and not wait.timed and not wait.idle and count(wait.missing) or 0
      hopeless = hopeless and within > 0 and (wait.needs == "all" or within == #wait.missing)
    end
    return hopeless and #answer.waits > 0
  end)
  drop_tails(stuck)
  return stuck
end

---Whether something that a teammate has sent is still on its way to this worker.
---@param answer table
---@param counts table<string, integer> the traffic of all who answered
---@return boolean
local function expects_message(answer, counts)
  for key, received in pairs(answer.traffic) do
    local way = key:match "^received (.*)"
    if way and (counts["sent " .. way] or received) ~= received then
      return true
    end
  end
  return false
end

---The workers that are certainly deadlocked, with their waits. If any seem so, it looks again.
---@param run coord.Run
---@param first coord.Survey
---@return coord.Stuck
function deadlock.certain(run, first)
  local suspects = errors.names(closed_in(first))
  if not suspects[1] then
    return {}
  end
  ops.worker.sleep(CONFIRM_AFTER)
  local second, counts = survey.take(run, suspects), {}
  for _, answer in pairs(second.answers) do
    for key, count in pairs(answer.traffic) do
      counts[key] = count
    end
  end
  for name, answer in pairs(second.answers) do
    answer.certain = answer.certain
      and not expects_message(answer, counts)
      and answer.heard == first.answers[name].heard
      and answer.completed == first.answers[name].completed
  end
  return closed_in(second)
end

---@param stuck coord.Stuck
---@param name string
---@return string
local function next_of(stuck, name)
  for _, wait in ipairs(stuck[name]) do
    for _, other in ipairs(wait.missing) do
      if stuck[other] then
        return other
      end
    end
  end
  return name
end

---For each worker, the cycle that following its waits runs into.
---@param stuck coord.Stuck
---@return table<string, string[]> cycle_of
---@return string[][] cycles each once
function deadlock.assign(stuck)
  local cycle_of, cycles = {}, {}
  for _, first in ipairs(errors.names(stuck)) do
    local name, way, at = first, {}, {}
    while not cycle_of[name] and not at[name] do
      way[#way + 1], at[name] = name, #way + 1
      name = next_of(stuck, name)
    end
    local cycle = cycle_of[name] or table.move(way, at[name], #way, 1, {})
    cycles[#cycles + 1] = not cycle_of[name] and cycle or nil
    for _, passed in ipairs(way) do
      cycle_of[passed] = cycle
    end
  end
  return cycle_of, cycles
end

---@param taken coord.Survey
---@param certain coord.Stuck
---@return coord.Cycle[]
function deadlock.cycles(taken, certain)
  local stuck, cycles = by_worker(taken.waits), {}
  prune(stuck, function(name, count)
    for _, wait in ipairs(stuck[name]) do
      if count(wait.missing) > 0 then
        return true
      end
    end
    return false
  end)
  for i, workers in ipairs((select(2, deadlock.assign(stuck)))) do
    cycles[i] = { workers = workers, certain = certain[workers[1]] ~= nil }
  end
  return cycles
end

return deadlock
