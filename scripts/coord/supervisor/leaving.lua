-- Workers that have done their work, or have failed, and have yet to go: their asynchronous writes
-- are under way, or their other threads live on. Neither may hold the run up for good.
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local lifecycle = require "coord.supervisor.lifecycle"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local remote = require "coord.control.remote"
local rest = require "coord.diagnose.rest"
local state = require "coord.supervisor.state"

local leaving = {}

local NOW = 2
local FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30

-- A failed worker's process has this long to end by itself.
local END_WITHIN = 1

---Whether it is certain that nothing will happen in the run any more.
---@param run coord.State
---@param resting table<string, coord.Rest>
---@return boolean
local function is_still(run, resting)
  for _, member in ipairs(run:everyone()) do
    local waits_for_a_slot = member.state == "pending" and not member.group.spec.external
    local still = member.settled or waits_for_a_slot and not member.held and not run.open
    if not still and not (resting[member.name] or {}).certain then
      return false
    end
  end
  return not run.hosts_code and (resting.main or {}).certain == true and not remote.has_guests(run)
end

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

---@param run coord.State
---@param name string
---@param write string
local function give_up(run, name, write)
  local fault =
    { message = ("it has ended, but %s, and nobody is left to give that"):format(write) }
  local member = run.members[name]
  if not member then
    return run:fail(fault)
  end
  member.fault, member.went = fault, member.went or run:tick()
  run:order_engine("stop", name, NOW)
end

---@param run coord.State
local function watch_drains(run)
  local seen, pause = {}, FIRST_PAUSE
  while next(run.draining) and not run.outcome do
    local resting
    seen, resting = rest.take(run, seen, math.huge, engine.now())
    local still = not run.outcome and is_still(run, resting)
    for name, launch in pairs(run.draining) do
      local gone = name ~= "main" and (run.members[name] or {}).launch ~= launch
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
---@param run coord.State
---@param name string
---@param launch integer
function leaving.draining(run, name, launch)
  if not run.draining then
    run.draining = {}
    process.background(true, watch_drains, run)
  end
  run.draining[name] = launch
end

---A worker has reported an error. If its process lives on, that is ended.
---@param run coord.State
---@param member coord.Member
function leaving.failed(run, member)
  lifecycle.help(member, function()
    ops.worker.sleep(END_WITHIN)
    if not member.stop_order and not member.signals[state.SIGTERM] then
      local text = "%s has failed, and is stopped since it has not ended: %s"
      console.say(text, member.name, member.fault.message)
      run:order_engine("stop", member.name, NOW)
      lifecycle.terminate(run, member)
    end
  end)
end

---Fails a run that has completed although a worker has failed to save, or its write has failed
---unseen: it has been stopped, or has exited without closing its client. All workers have ended.
---@param run coord.State
function leaving.judge(run)
  for _, member in
    ipairs(run.outcome.status == "completed" and not run.is_pool and run:everyone() or {})
  do
    local unsaved = member.unsaved
    if unsaved and unsaved.launch == (member.process or {}).launch and not member.ending.failed then
      local first = { worker = member.name, failed = true, order = run:tick() }
      first.phrase, first.fault = unsaved.phrase, unsaved.fault
      run.outcome = { status = "failed", first = first }
      return
    end
  end
end

return leaving
