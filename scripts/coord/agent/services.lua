-- The RPC methods of every agent. The engine starts and reaps the workers; these methods reserve
-- ports, probe for readiness, look into workers, and measure their use of resources.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local ops = require "coord.runtime.ops"
local rpc = require "coord.runtime.rpc"
local sys = require "coord.sys"
local usage = require "coord.agent.usage"

-- Below the range from which the system picks ports for outgoing connections.
local FIRST_PORT, LAST_PORT = 15000, 32767
local PROBE_EVERY, PROBE_TIME = 0.02, 5
-- A worker's memory is checked often enough for this rate of growth, in bytes a second.
local FASTEST_GROWTH = 2e9
-- The pause after a check is at least this many times the CPU time that the check took.
local PAUSE_FACTOR = 10

local services = {}

---@type string? where a service may listen, if not on loopback
local own_address

local methods = {
  activity = require "coord.agent.activity",
  clock = engine.now,
  start_probe = require("coord.agent.probes").start,
  usage = usage.measure,
}

---@param order coord.LookOrder
---@return table
function methods.look(order)
  return require "coord.agent.inspection"(order)
end

---@type table<integer, integer> by port: the descriptor that reserves it against other runs
local claims = {}
local last_port = math.random(FIRST_PORT, LAST_PORT)

---@return integer
local function take_port()
  for _ = FIRST_PORT, LAST_PORT do
    last_port = last_port < LAST_PORT and last_port + 1 or FIRST_PORT
    local claim = sys.claim("coord-port:" .. last_port)
    local bound = claim and sys.bind(last_port)
    if claim and bound then
      sys.close(bound)
      claims[last_port] = claim
      return last_port
    elseif claim then
      sys.close(claim)
    end
  end
  error(errors.new("limit", ("no port from %d to %d is free"):format(FIRST_PORT, LAST_PORT)), 0)
end

---@param order { number: integer, line: string? }
function methods.debug_line(order)
  require("coord.agent.debuggers").send(order)
end

---@param asked table
---@return table
function methods.await_imports(asked)
  return require("coord.agent.warm").await_imports(asked)
end

---@param asked table
---@return table
function methods.ask_warm(asked)
  return require("coord.agent.warm").ask(asked)
end

---@param pids table<string, integer> by worker
---@return table<string, coord.LuaTask[]>
function methods.lua_stacks(pids)
  return require "coord.agent.lua_stacks"(pids)
end

---@param names string[]
---@return table<string, integer>
function methods.take_ports(names)
  local ports = {}
  for _, name in ipairs(names) do
    ports[name] = take_port()
  end
  return ports
end

---@param ports table<string, integer>
function methods.free_ports(ports)
  for _, port in pairs(ports) do
    sys.close(claims[port])
    claims[port] = nil
  end
end

---@param socket integer
---@param path? string
---@return boolean
local function answers(socket, path)
  ops.worker.poll(socket, true, { timeout = PROBE_TIME })
  if not sys.connected(socket) or not path then
    return sys.connected(socket)
  end
  sys.write(
    socket,
    ("GET %s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"):format(path)
  )
  local head = ""
  while #head < #"HTTP/1.1 200" do
    ops.worker.poll(socket, false, { timeout = PROBE_TIME })
    local more = sys.read(socket)
    if not more then
      return false
    end
    head = head .. more
  end
  return head:find("^HTTP/%d%.%d 2%d%d") ~= nil
end

---Waits until the port takes connections, and answers `http` with success if that is given.
---@param probe { pid: integer, port: integer, http: string? }
---@return boolean ready false if the process has ended
function methods.probe(probe)
  local pause, address = PROBE_EVERY, nil
  while sys.kill(probe.pid, 0) do
    local socket = sys.connect(probe.port, address)
    address = not address and own_address or nil
    if socket then
      local tried, ready = pcall(answers, socket, probe.http)
      sys.close(socket)
      if tried and ready then
        return true
      end
    end
    ops.worker.sleep(pause)
    pause = math.min(pause * 1.1, 0.5)
  end
  return false
end

---Waits until a process holds more than `limit` bytes.
---@param watch { pid: integer, limit: integer }
---@return integer? bytes nil if it has ended first
function methods.watch_memory(watch)
  while sys.kill(watch.pid, 0) do
    local began = os.clock()
    local bytes = usage.memory(watch.pid, watch.limit)
    if bytes > watch.limit then
      return bytes
    end
    local due = math.min((watch.limit - bytes) / FASTEST_GROWTH, 1)
    ops.worker.sleep(math.max(0.02, due, PAUSE_FACTOR * (os.clock() - began)))
  end
end

---@param address? string this host's advertised address
function services.provide(address)
  own_address = address
  rpc.provide(methods)
end

return services
