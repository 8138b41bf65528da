-- The task of `main` that brings faults about: up to four a seed, also across restarts of the run.
-- With `plan.network` they are resets and cuts, and go on for as long as the run does.
local coord = require "coord"
local journal = require "journal"
local sim = require "coord.sim"

local KINDS = { "kill", "kill", "stall", "crash", "partition", "delay", "stop", "reset", "cut" }

local left = math.random(0, 4)

-- Two hosts that one outage after another kept apart for `lost_after` would rightly be given up.
local last = { ends = 0 }

local function begin_outage(plan, host, seconds)
  if coord.now() < last.ends + plan.lost_after / 2 and not (host and host == last.host) then
    return false
  end
  last = { host = host, ends = math.max(last.ends, coord.now() + seconds) }
  return true
end

-- Delays can stretch a cut by the rest of `lost_after`.
local function strike_pair(run, plan, kind)
  local hosts = run:hosts()
  local fault =
    { kind = kind, host = journal.one_of(hosts).name, other = journal.one_of(hosts).name }
  if kind == "cut" then
    fault.seconds, fault.one_way = math.random() * plan.lost_after * 0.6, math.random(2) == 1
  end
  if kind == "reset" or fault.host ~= fault.other and begin_outage(plan, nil, fault.seconds) then
    journal.note("outage", kind, fault.host, fault.other, fault.seconds or 0)
    sim.fault(fault)
  end
end

local function strike(run, plan)
  local kind, w = journal.one_of(KINDS), journal.one_of(run:workers("w"))
  kind = plan.restarts and math.random(3) == 1 and "restart" or kind
  local of_host = kind == "crash" or kind == "partition"
  if kind == "reset" or kind == "cut" then
    return strike_pair(run, plan, kind)
  elseif not w.pid or w.state ~= "running" or (of_host and w.host == "host0") then
    return
  end
  -- A partition may be long enough to lose the host. A delay may not, for it would lose them all.
  local seconds = math.random() * plan.lost_after * (kind == "delay" and 0.2 or 2)
  if kind == "partition" and not begin_outage(plan, w.host, seconds) then
    return
  end
  journal.note("fault", kind, w.name, w.attempt, w.host, seconds)
  if kind == "stop" or kind == "restart" then
    run[kind](run, w.name, { async = true })
  elseif kind == "kill" or kind == "crash" then
    sim.fault { kind = kind, worker = w.name }
  else
    sim.fault { kind = kind, worker = kind ~= "delay" and w.name or nil, seconds = seconds }
  end
end

local MOST_OUTAGES = 60

return function(run, plan)
  for _ = 1, plan.network and MOST_OUTAGES or 0 do
    coord.sleep(math.random() * plan.span / 4)
    strike_pair(run, plan, math.random(3) == 1 and "cut" or "reset")
  end
  while left > 0 and not plan.network do
    coord.sleep(math.random() * plan.span)
    left = left - 1
    strike(run, plan)
  end
end
