-- Workers that have returned, and wait for their asynchronous writes. If nobody is left to let such
-- a write end, its worker fails, so that it cannot hold the run up for good.
local engine = require "coord.engine"
local guests = require "coord.diagnose.guests"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local rest = require "coord.diagnose.rest"
local standstill = require "coord.diagnose.standstill"
local survey = require "coord.diagnose.survey"

local drains = {}

local FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30

---@param own? coord.Rest
---@return string? what the first write that cannot end waits for
local function blocked_write(own)
  for _, wait in ipairs(own and own.waits or {}) do
    local sent = wait.verb == "call_all" or wait.verb == "call" and wait.id ~= 0
    if wait.drained and not sent then
      return ("an asynchronous %s still waits for %s"):format(wait.verb, wait.what)
    end
  end
end

---@param run coord.Run
---@param name string
---@param write string
local function give_up(run, name, write)
  local fault =
    { message = ("it has ended, but %s, and nobody is left to give that"):format(write) }
  local member = run.model.members[name]
  if not member then
    return run:fail(fault)
  end
  run:dispatch { type = "write_blocked", worker = name, launch = member.launch, fault = fault }
end

---@param run coord.Run
local function watch_drains(run)
  local seen, pause = {}, FIRST_PAUSE
  while next(run.draining) and not run.model.outcome do
    local resting
    seen, resting = rest.among(survey.take(run).answers, seen, math.huge, engine.now())
    local still = not run.model.outcome
      and standstill.is_still(run, resting)
      and not guests.could_act(run)
    for name, launch in pairs(run.draining) do
      local gone = name ~= "main" and (run.model.members[name] or {}).launch ~= launch
      local write = still and not gone and blocked_write(resting[name])
      run.draining[name] = not gone and not write and launch or nil
      if write then
        give_up(run, name, write)
      end
    end
    ops.worker.sleep(pause)
    pause = math.min(1.2 * pause, LONGEST_PAUSE)
  end
  run.draining = nil
end

---A worker, or `main`, has been waiting a while for its asynchronous writes.
---@param run coord.Run
---@param name string
---@param launch integer
function drains.watch(run, name, launch)
  if not run.draining then
    run.draining = {}
    process.background(true, watch_drains, run)
  end
  run.draining[name] = launch
end

return drains
