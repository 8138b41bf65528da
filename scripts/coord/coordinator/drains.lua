-- Workers that have returned, and wait for their asynchronous writes. If nobody is left to let such
-- a write end, its worker fails, so that it cannot hold the run up for good.
local engine = require "coord.engine"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local rest = require "coord.diagnose.rest"

local drains = {}

local FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30

---@param run coord.Run
---@return boolean whether any guest is attached, other than the hosts' agents
local function has_guests(run)
  local agents = {}
  for _, host in ipairs(run.model.hosts) do
    agents[host.agent] = true
  end
  for name in pairs(run.attached) do
    if name:find("^guest/") and not agents[name] then
      return true
    end
  end
  return false
end

---Whether it is certain that nothing will happen in the run any more.
---@param run coord.Run
---@param resting table<string, coord.Rest>
---@return boolean
local function is_still(run, resting)
  for _, member in ipairs(run:everyone()) do
    local waits_for_a_slot = member.state == "pending" and not member.group.spec.external
    local still = member.settled or waits_for_a_slot and not member.restart and not run.open
    if not still and not (resting[member.name] or {}).certain then
      return false
    end
  end
  return not run.embedded and (resting.main or {}).certain == true and not has_guests(run)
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
    seen, resting = rest.take(run, seen, math.huge, engine.now())
    local still = not run.model.outcome and is_still(run, resting)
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
