-- Waiting until some workers have ended, or are ready.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local names = require "coord.runtime.names"
local survey = require "coord.diagnose.survey"
local tables = require "coord.runtime.tables"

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
    return member.settled or (member.was_ready and member.launch ~= nil and not member.restart)
  end,
}

---One wait's view of the groups that it names, in a pool.
---@class coord.FailureWatch
---@field members coord.Member[]
---@field seen? coord.GroupFailure
local Watch = {}
Watch.__index = Watch

---@type table<coord.Group, table<coord.FailureWatch, true>>
local watches = setmetatable({}, { __mode = "k" })

---Raises `peer_lost` if one of the groups has failed.
function Watch:check()
  if self.seen then
    error(errors.new("peer_lost", self.seen.message, { worker = self.seen.worker }), 0)
  end
end

function Watch:__close()
  for _, member in ipairs(self.members) do
    watches[member.group][self] = nil
  end
end

---@param members coord.Member[]
---@return coord.FailureWatch watch of their groups, until it is closed
local function watch_groups(members)
  local watch = setmetatable({ members = members }, Watch)
  for _, member in ipairs(members) do
    watches[member.group] = watches[member.group] or {}
    watches[member.group][watch], watch.seen = true, watch.seen or member.group.failure
  end
  return watch
end

---Ends the waits that name a worker of a group that has failed.
---@param run coord.Run
---@param group coord.Group
---@param failure coord.GroupFailure
function awaiting.group_failed(run, group, failure)
  for watch in pairs(watches[group] or {}) do
    for _, member in ipairs(not watch.seen and watch.members or {}) do
      run:notify(member.name)
    end
    watch.seen = watch.seen or failure
  end
end

---@param options { timeout: number? }
---@return number
function awaiting.deadline(options)
  return engine.now() + (options.timeout or math.huge)
end

---@param members coord.Member[]
---@param goal coord.Goal
---@return string[]
function awaiting.short_of(members, goal)
  return tables.map(members, function(member)
    return not goal.reached(member) and member.name
  end)
end

---Waits until each has reached the goal. Raises `timeout`, naming those that have not.
---@param run coord.Run
---@param members coord.Member[]
---@param goal coord.Goal
---@param deadline number
function awaiting.all(run, members, goal, deadline)
  local _ <close> = goal ~= awaiting.READY and survey.note_wait(members) or nil
  local watch <close> = goal.raises and run.model.is_pool and watch_groups(members) or nil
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
---@param run coord.Run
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
