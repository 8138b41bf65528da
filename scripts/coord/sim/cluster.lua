-- The simulated hosts of a run: they join as real ones do, and a new one takes a lost one's place.
local future = require "coord.runtime.future"
local host = require "coord.agent.host"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local rpc = require "coord.runtime.rpc"
local world = require "coord.sim.world"

local cluster = {}

-- An agent gives up joining after 30 s.
local JOIN_WITHIN = 35

---The simulator's number for each host that has joined. The coordinator is on 0.
---@type table<coord.Host, integer>
cluster.machines = setmetatable({}, { __mode = "k" })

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
---@return boolean
function cluster.has_had(name)
  return (tonumber(name:match("^host(%d+)$")) or math.huge) < machines_started
end

---@param description coord.HostDescription
---@param contact table
---@return coord.Future joined with the host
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
  local joined, machine = host.new(expected.description), expected.machine
  joining[about.pid], cluster.machines[joined] = nil, machine
  joined.name, joined.executable = "host" .. machine, "coord"
  joined.agent, joined.number = caller, assert(math.tointeger(caller:match("%d+")))
  joined.address = ("10.%d.%d.%d"):format(machine >> 16, machine >> 8 & 255, machine & 255)
  expected.joined:resolve(joined)
end

---@param run coord.State
---@param joined coord.Host
local function admit(run, joined)
  table.insert(run.hosts, joined)
  run:record(
    "host",
    { host = joined.name, state = "joined", cpus = joined.cpus, gpus = #joined.gpus }
  )
  run:announce("host", { name = joined.name, state = "joined" })
  run:notify("placement")
  run:order_engine("name_host", joined.number, joined.name)
end

---Keeps one place in the cluster filled.
---@param run coord.State
---@param present coord.Host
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
    present = joined:wait() --[[@as coord.Host]]
    admit(run, present)
  end
end

---Starts the hosts, and returns once all have joined.
---@param run coord.State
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
    admit(run, joined:wait())
    process.background(true, keep_filled, run, joined:wait(), contact, settings.replace_after)
  end
end

return cluster
