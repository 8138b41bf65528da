-- The simulated hosts of a run: they join as real ones do, and a new one takes a lost one's place.
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local rpc = require "coord.runtime.rpc"
local tables = require "coord.runtime.tables"
local world = require "coord.sim.world"

local cluster = {}

-- An agent gives up joining after 30 s.
local JOIN_WITHIN = 35

---@class coord.Joining
---@field machine integer
---@field description coord.HostDescription
---@field joined coord.Future

---@type table<integer, coord.Joining> by the agent's pid
local joining = {}
local machines_started = 0

---@return string
function cluster.last_name()
  return "host" .. machines_started - 1
end

---@param name string
---@return integer? machine the simulator's number for a host; the coordinator is on 0
function cluster.machine_of(name)
  local machine = math.tointeger(name:match("^host(%d+)$"))
  return machine and machine < machines_started and machine or nil
end

---@param description coord.HostDescription
---@param contact table
---@return coord.Future joined with its whole description
local function start_host(description, contact)
  local machine, joined = machines_started, future.new()
  machines_started = machine + 1
  joining[world.start_agent(machine, contact)] =
    { machine = machine, description = description, joined = joined }
  return joined
end

---@param about { pid: integer }
---@param caller string
local function take_join(about, caller)
  local expected = joining[about.pid]
  local joined, machine = tables.copy(expected.description), expected.machine
  joined.name, joined.executable, joined.agent = "host" .. machine, "coord", caller
  joined.address = ("10.%d.%d.%d"):format(machine >> 16, machine >> 8 & 255, machine & 255)
  joining[about.pid] = nil
  expected.joined:resolve(joined)
end

---Keeps one place in the cluster filled.
---@param run coord.Run
---@param present table the description of the host that is there
---@param contact table
---@param delay number
local function keep_filled(run, present, contact, delay)
  local description = present
  while true do
    pcall(ops.rpc.call, present.agent, "coord.outlast")
    local joined
    repeat
      ops.worker.sleep(delay)
      joined = start_host(description, contact)
    until future.gather({ joined }, 1, JOIN_WITHIN)
    present = joined:wait()
    run:admit(present, present.agent)
  end
end

---Starts the hosts, and returns once all have joined.
---@param run coord.Run
---@param settings coord.SimSettings
---@param contact table
function cluster.start(run, settings, contact)
  local joins = {}
  rpc.provide { join = take_join }
  for i, description in ipairs(settings.hosts) do
    joins[i] = start_host(description, contact)
  end
  for _, joined in ipairs(joins) do
    if not future.gather({ joined }, 1, JOIN_WITHIN) then
      return run:fail { message = "a host could not join the run in 30 s: the links are too slow" }
    end
    run:admit(joined:wait(), joined:wait().agent)
    process.background(true, keep_filled, run, joined:wait(), contact, settings.replace_after)
  end
end

return cluster
