-- The simulator's hang detector. It ends a run that hangs, or that reaches a bound.
--
-- Heartbeats and coord's own polling never stop, so events never quite run out. A run hangs
-- if nothing was due at the start of a long enough while, nothing happened in it, and nothing is
-- due at its end.
local engine = require "coord.engine"
local explanation = require "coord.diagnose.explanation"
local names = require "coord.runtime.names"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local survey = require "coord.diagnose.survey"
local world = require "coord.sim.world"

local hangs = {}

-- A sleep of coord's own that ends within this many seconds may be one that repeats for ever.
hangs.HORIZON = 30

---@param run coord.Run
---@param reason "hang" | "bound"
---@param words string
local function give_up(run, reason, words)
  if run.model.outcome then
    return
  end
  local text = explanation.make(run, survey.take(run)).text
  local phrase = ("ended the simulation: %s\n%s"):format(words, text)
  run:record(reason, { message = words })
  run:dispatch { type = "fail", reason = reason, phrase = phrase }
end

---Long enough for a silent host to be lost, and for those who listen to be told of a stall.
---@param run coord.Run
---@return number
local function window(run)
  local longest = 2 * hangs.HORIZON
  local stall_after = run.listeners.stall[1] and run.plan.stall_after or 0
  for _, seconds in ipairs { run.plan.lost_after, stall_after } do
    longest = math.max(longest, seconds < math.huge and 1.5 * seconds or 0)
  end
  return longest
end

---@param run coord.Run
---@param max_time number
local function watch(run, max_time)
  local quiet_since = -1
  while engine.now() < max_time do
    ops.worker.sleep(math.min(window(run), max_time - engine.now()) + 1e-6)
    local progressed = world.count()
    if world.expectant(hangs.HORIZON) then
      quiet_since = -1
    elseif progressed >= quiet_since then
      quiet_since = engine.now()
    elseif engine.now() - quiet_since >= window(run) then
      local words = "the run hangs, with nothing left to happen after %s"
      hangs.hung_at = not run.model.outcome and progressed or nil
      return give_up(run, "hang", words:format(names.duration(progressed)))
    end
  end
  local words = "the run has not ended after %s; the bound is --max-time"
  give_up(run, "bound", words:format(names.duration(max_time)))
end

---@param run coord.Run
---@param settings coord.SimSettings
function hangs.start(run, settings)
  process.background(true, watch, run, settings.max_time)
  process.background(true, function()
    if not world.bound() then
      ops.worker.poll(world.bound_descriptor)
    end
    give_up(run, "bound", assert(world.bound()))
  end)
end

return hangs
