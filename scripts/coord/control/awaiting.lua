-- Waiting until some workers have ended, or are ready.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local failure = require "coord.supervisor.failure"
local names = require "coord.runtime.names"
local survey = require "coord.diagnose.survey"

local awaiting = {}

---What is waited for in each worker.
---@class coord.Goal
---@field verb string as a timeout words it
---@field raises? boolean the failure of its group, in a pool, ends the wait
---@field reached fun(member: coord.Member): boolean?

---@type coord.Goal
awaiting.ENDED = {
  verb = "end",
  raises = true,
  reached = function(member)
    return member.settled
  end,
}

---@type coord.Goal
awaiting.READY = {
  verb = "be ready",
  raises = true,
  reached = function(member)
    return member.settled or (member.was_ready and member.launch ~= nil)
  end,
}

---@param members coord.Member[]
---@param goal coord.Goal
---@return string[]
function awaiting.short_of(members, goal)
  local missing = {}
  for _, member in ipairs(members) do
    missing[#missing + 1] = not goal.reached(member) and member.name or nil
  end
  return missing
end

---Waits until each has reached the goal. Raises `timeout`, naming those that have not.
---@param run coord.State
---@param members coord.Member[]
---@param goal coord.Goal
---@param deadline number
function awaiting.all(run, members, goal, deadline)
  local _ <close> = goal ~= awaiting.READY and survey.note_wait(members) or nil
  local watch <close> = goal.raises and run.is_pool and failure.watch(members) or nil
  for _, member in ipairs(members) do
    local function reached()
      if watch then
        watch:check()
      end
      return goal.reached(member)
    end
    if not run:await(member.name, reached, math.max(deadline - engine.now(), 0)) then
      local missing = awaiting.short_of(members, goal)
      local message = ("timed out while waiting for %s to %s"):format(
        names.brief(missing),
        goal.verb
      )
      error(errors.new("timeout", message, { missing = missing }), 0)
    end
  end
end

---Waits for the end of the present attempt of workers that are being stopped. By the time that is
---seen, another task may have brought their ranks back.
---@param run coord.State
---@param members coord.Member[]
---@param deadline number
function awaiting.stopped(run, members, deadline)
  local attempts = {}
  for _, member in ipairs(members) do
    attempts[member] = member.attempt
  end
  local function gone(member)
    return member.settled or not member.dismissed or member.attempt ~= attempts[member]
  end
  awaiting.all(run, members, { verb = "end", reached = gone }, deadline)
end

return awaiting
