-- The task of `main` that brings faults about: up to four a seed, also across restarts of the run.
local coord = require "coord"
local journal = require "journal"
local sim = require "coord.sim"

local KINDS = { "kill", "kill", "stall", "crash", "partition", "delay", "stop" }

local left = math.random(0, 4)

local function strike(run, plan)
  local kind, w = journal.one_of(KINDS), journal.one_of(run:workers("w"))
  local of_host = kind == "crash" or kind == "partition"
  if not w.pid or w.state ~= "running" or (of_host and w.host == "host0") then
    return
  end
  -- A partition may be long enough to lose the host. A delay may not, for it would lose them all.
  local seconds = math.random() * plan.lost_after * (kind == "delay" and 0.2 or 2)
  journal.note("fault", kind, w.name, w.attempt, w.host, seconds)
  if kind == "stop" then
    run:stop(w.name, { async = true })
  elseif kind == "kill" or kind == "crash" then
    sim.fault { kind = kind, worker = w.name }
  else
    sim.fault { kind = kind, worker = kind ~= "delay" and w.name or nil, seconds = seconds }
  end
end

return function(run, plan)
  while left > 0 do
    coord.sleep(math.random() * plan.span)
    left = left - 1
    strike(run, plan)
  end
end
