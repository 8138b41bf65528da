-- Faults: those that come at random, and those that are scheduled. Each is recorded as an event.
local cluster = require "coord.sim.cluster"
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local rpc = require "coord.runtime.rpc"
local queries = require "coord.supervisor.model"
local sys = require "coord.sys"
local hangs = require "coord.sim.hangs"
local world = require "coord.sim.world"

local faults = { count = 0 }

-- A fault with no rate comes about once each time the run's age grows a hundredfold, from this.
local FIRST_AGE = 0.001

local OF_HOSTS = { crash = true, partition = true }
local OF_PAIRS = { reset = true, cut = true }

---@param count integer
---@return integer
local function one_of(count)
  return math.floor(world.random() * count) + 1
end

---The time to the next of events that come once a second.
---@return number
local function interval()
  return -math.log(1 - world.random())
end

---How many a fault of this kind could strike. The coordinator's host is spared those of one host.
---@param run coord.Run
---@param kind string
---@return integer
local function population(run, kind)
  local workers = 0
  for _, group in ipairs(run.model.order) do
    workers = workers + group.count
  end
  return OF_PAIRS[kind] and #run.model.hosts
    or OF_HOSTS[kind] and math.max(#run.model.hosts - 1, 0)
    or workers
end

---@param run coord.Run
---@param fault coord.ScheduledFault
---@return coord.Member?
local function choose_worker(run, fault)
  if fault.worker and not run.model.members[fault.worker] then
    local hint = engine.nearest(fault.worker, errors.names(run.model.members))
    errors.raise(
      "not_found",
      "a %s is scheduled for '%s', and the run has no such worker%s",
      fault.kind,
      fault.worker,
      hint and ("; did you mean '%s'?"):format(hint) or ""
    )
  elseif fault.worker then
    return run.model.members[fault.worker]
  end
  local place = one_of(population(run, "kill"))
  for _, group in ipairs(run.model.order) do
    if place <= group.count then
      return group.members[place]
    end
    place = place - group.count
  end
end

---@param run coord.Run
---@param fault coord.ScheduledFault
---@return coord.Host?
local function choose_host(run, fault)
  if not fault.host and not fault.worker and OF_PAIRS[fault.kind] then
    return run.model.hosts[one_of(#run.model.hosts)]
  elseif not fault.host then
    return fault.worker and (choose_worker(run, fault) or {}).host
      or not fault.worker and run.model.hosts[1 + one_of(population(run, fault.kind))]
      or nil
  elseif not cluster.machine_of(fault.host) then
    local what = "a %s is scheduled for '%s', and the run has no such host: they are host0 to %s"
    errors.raise("not_found", what, fault.kind, fault.host, cluster.last_name())
  end
  for _, host in ipairs(run.model.hosts) do
    if host.name == fault.host then
      return host
    end
  end
end

---@param run coord.Run
---@param fault coord.ScheduledFault
---@param first coord.Host
---@return coord.Host?
local function choose_other(run, fault, first)
  if fault.other then
    local field = fault.other:find("/") and "worker" or "host"
    return choose_host(run, { kind = fault.kind, [field] = fault.other })
  end
  local other = run.model.hosts[one_of(#run.model.hosts - 1)]
  return other == first and run.model.hosts[#run.model.hosts] or other
end

---@param run coord.Run
---@param fault coord.ScheduledFault
---@param record table
---@return boolean? done
local function strike_pair(run, fault, record)
  local host = choose_host(run, fault)
  local other = host and choose_other(run, fault, host)
  if not host or not other then
    return false
  end
  local from, to = assert(cluster.machine_of(host.name)), assert(cluster.machine_of(other.name))
  record.host, record.other, record.one_way = host.name, other.name, fault.one_way or nil
  if fault.kind == "reset" then
    return world.reset(from, to)
  end
  return world.cut(from, to, record.seconds)
    and (fault.one_way or world.cut(to, from, record.seconds))
end

---Brings a fault about, unless what it is meant for is not running.
---@param run coord.Run
---@param fault coord.ScheduledFault
---@param longest number
local function inflict(run, fault, longest)
  local kind, record = fault.kind, { kind = fault.kind }
  if kind ~= "kill" and kind ~= "crash" and kind ~= "reset" then
    record.seconds = fault.seconds or math.floor(world.random() * longest * 1e6) / 1e6
  end
  local done
  if kind == "delay" then
    done = world.delay(record.seconds)
  elseif OF_PAIRS[kind] then
    done = strike_pair(run, fault, record)
  elseif OF_HOSTS[kind] then
    local host = choose_host(run, fault)
    local machine = host and cluster.machine_of(host.name)
    if machine == 0 and kind == "crash" then
      errors.raise("invalid", "host0 cannot crash: the coordinator is there, and would end with it")
    end
    record.host, done = host and host.name, machine and world[kind](machine, record.seconds)
  else
    local member = choose_worker(run, fault) or {}
    record.worker, done = member.name, member.launch and member.pid
    done = done and kind == "stall" and world.stall(member.pid, record.seconds)
      or done and kind == "kill" and sys.kill(member.pid, queries.SIGKILL)
  end
  if done then
    faults.count = faults.count + 1
    run:record("fault", record)
    local target = record.worker or record.host or ""
    target = record.other and target .. (record.one_way and " to " or " and ") .. record.other
      or target
    console.detail("fault at %.6f s: %s %s", engine.now(), kind, target)
  end
end

---@param run coord.Run
---@param fault coord.ScheduledFault
---@param longest number
local function schedule(run, fault, longest)
  process.background(true, function()
    ops.worker.sleep(math.max((fault.at or 0) - engine.now(), 0))
    local member = run.model.members[fault.worker or false]
    while member and member.state == "starting" and not member.pid do
      ops.worker.sleep(0.001) -- its process is on its way
    end
    if not run.model.outcome then
      inflict(run, fault, longest)
    end
  end)
end

---Random faults sleep in short stretches, so that they are not taken for something to wait for.
---@param run coord.Run
---@param kind string
---@param rate? number a second, for each worker or host
---@param longest number
local function strike_at_random(run, kind, rate, longest)
  local began, age = engine.now(), FIRST_AGE
  while not run.model.outcome do
    age = age * 100 ^ interval()
    local left = rate and interval() or began + age - engine.now()
    while left > 0 do
      local pace = rate and rate * population(run, kind) or 1
      local whole = left / pace <= hangs.HORIZON
      ops.worker.sleep(whole and left / pace or hangs.HORIZON)
      left = whole and 0 or left - pace * hangs.HORIZON
    end
    if not run.model.outcome then
      inflict(run, { kind = kind, one_way = kind == "cut" and world.random() < 0.5 }, longest)
    end
  end
end

---@param run coord.Run
---@param settings coord.SimSettings
function faults.start(run, settings)
  local longest = settings.fault_time
  rpc.provide {
    fault = function(fault)
      if (fault.at or 0) <= engine.now() then
        return inflict(run, fault, longest)
      end
      schedule(run, fault, longest)
    end,
  }
  for _, fault in ipairs(require("coord.sim.declared").faults) do
    schedule(run, fault, longest)
  end
  for _, fault in ipairs(settings.faults) do
    if fault.at then
      schedule(run, fault, longest)
    else
      process.background(true, strike_at_random, run, fault.kind, fault.rate, longest)
    end
  end
end

return faults
