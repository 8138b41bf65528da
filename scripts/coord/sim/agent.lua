-- A simulated host's agent. The engine does what it does on a real one; only the answers about the
-- machine are made up: ports never clash, a service is ready at once, and memory is not measured.
local engine = require "coord.engine"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local rpc = require "coord.runtime.rpc"
local sys = require "coord.sys"

local FIRST_PORT, PORTS = 15000, 17768
local ports_given = 0

local services = {}

---@param names string[]
---@return table<string, integer>
function services.take_ports(names)
  local ports = {}
  for _, name in ipairs(names) do
    ports[name], ports_given = FIRST_PORT + ports_given % PORTS, ports_given + 1
  end
  return ports
end

function services.free_ports() end

function services.watch_memory() end

---@param probe { pid: integer }
---@return boolean
function services.probe(probe)
  return sys.kill(probe.pid, 0) == true
end

---Returns only when the run is out of reach, so a call to it fails when the host is lost.
function services.outlast()
  pcall(ops.worker.sleep, math.huge)
end

---@param contact { address: string, transport: string }
---@return integer status
return function(contact)
  if not pcall(engine.host, { join = contact.address, transport = contact.transport }) then
    return 1
  end
  pcall(process.run, function()
    rpc.provide(services)
    ops.rpc.call("main", "coord.join", { pid = sys.identity() })
    services.outlast()
    return 0
  end)
  engine.close()
  return 0
end
