-- The pool as `coord status` shows it: hosts, slots, clients, actors and the queue.
local engine = require "coord.engine"
local names = require "coord.runtime.names"
local queue = require "coord.pool.queue"
local queueing = require "coord.queueing"
local tables = require "coord.runtime.tables"

local report = {}

-- The text shows this many of the requests that wait.
local WAITING_SHOWN = 20

---Rounds away the error that adding and subtracting fractions leaves.
---@param amount number
---@return number
local function neat(amount)
  local rounded = math.floor(amount * 1e6 + 0.5) / 1e6
  return math.tointeger(rounded) or rounded
end

---@param code function
---@return string
local function policy_name(code)
  return tables.find(queueing, code) or require("coord.runtime.budget").place_of(code)
end

---@param actor coord.Actor
---@return table
local function actor_view(actor)
  local member, spec = actor.member, actor.spec
  return {
    name = member.name,
    class = actor.class,
    client = actor.client.name,
    host = member.host and member.host.name,
    state = member.state,
    cpus = spec.cpus,
    gpus = spec.gpus,
    memory = spec.memory,
    seconds = neat(engine.now() - member.since),
  }
end

---@param run coord.Run
---@param actors table[]
---@return table[] hosts
---@return table slots
local function hosts_of(run, actors)
  local hosts, counts = tables.list(), {}
  local slots = { cpus = 0, free_cpus = 0, gpus = 0, free_gpus = 0 }
  for _, actor in ipairs(actors) do
    counts[actor.host] = (counts[actor.host] or 0) + 1
  end
  for i, host in ipairs(run.model.hosts) do
    hosts[i] = {
      name = host.name,
      cpus = neat(host.cpus),
      free_cpus = neat(host.free_cpus),
      gpus = #host.gpus,
      free_gpus = neat(host:view().free_gpus),
      memory = host.memory,
      free_memory = host.memory and host.free_memory,
      actors = counts[host.name] or 0,
    }
    for field, sum in pairs(host.cpus > 0 and slots or {}) do
      slots[field] = neat(sum + hosts[i][field])
    end
  end
  return hosts, slots
end

---@param pool coord.Pool
---@return table
function report.make(pool)
  local run = pool.run
  local made = { clients = tables.list(), actors = tables.list(), queue = tables.list() }
  local capacity, prospect_of = queue.capacity(run), queue.prospects(run)
  made.policy = policy_name(pool.policies.queue[#pool.policies.queue])
  for _, member in ipairs(run:everyone()) do
    local actor = pool.actors[member.name]
    if actor and member.launch then
      table.insert(made.actors, actor_view(actor))
    elseif actor and member.state == "pending" then
      table.insert(made.queue, actor_view(actor))
      made.queue[#made.queue].why = queue.reason(actor, prospect_of(actor))
    end
  end
  for i, name in ipairs(tables.sorted_keys(pool.clients, names.before)) do
    local client = pool.clients[name]
    local view = queue.standing(client, capacity) --[[@as table]]
    view.machine, view.pid = client.machine, client.pid
    view.seconds, view.cpus, view.gpus =
      neat(engine.now() - client.since), neat(view.cpus), neat(view.gpus)
    made.clients[i] = view
  end
  made.hosts, made.slots = hosts_of(run, made.actors)
  return made
end

---@param amount number
---@return string
local function shown(amount)
  return amount > 0 and ("%g"):format(amount) or "-"
end

---A report as text. Each table has its heading first, and "-" where there is nothing to say.
---@param made table
---@return string summary
---@return string[][][] tables those that have rows
function report.tables(made)
  local hosts = { { "HOST", "FREE CPUS", "FREE GPUS", "ACTORS" } }
  local clients = { { "CLIENT", "PROGRAM", "MACHINE", "PID", "ACTORS", "CPUS", "GPUS", "WAITING" } }
  local waiting = { { "WAITING", "CLIENT", "FOR", "BECAUSE" } }
  local function part(free, all)
    return all > 0 and ("%g of %g"):format(free, all) or "-"
  end
  for i, host in ipairs(made.hosts) do
    local cpus, gpus = part(host.free_cpus, host.cpus), part(host.free_gpus, host.gpus)
    hosts[i + 1] = { host.name, cpus, gpus, shown(host.actors) }
  end
  for i, client in ipairs(made.clients) do
    clients[i + 1] = { client.name, client.program or "-", client.machine or "-" }
    table.insert(clients[i + 1], tostring(client.pid or "-"))
    for _, field in ipairs { "actors", "cpus", "gpus", "waiting" } do
      table.insert(clients[i + 1], shown(client[field]))
    end
  end
  for i = 1, math.min(#made.queue, WAITING_SHOWN) do
    local request = made.queue[i]
    waiting[i + 1] = { request.name, request.client, names.duration(request.seconds), request.why }
  end
  local slots, filled = made.slots, {}
  for _, rows in ipairs { hosts, clients, waiting } do
    filled[#filled + 1] = rows[2] and rows or nil
  end
  return ("%g of %g CPUs%s free; %s, %d waiting; the queue policy is %s"):format(
    slots.free_cpus,
    slots.cpus,
    slots.gpus > 0 and (" and %s GPUs"):format(part(slots.free_gpus, slots.gpus)) or "",
    names.count(#made.actors, "actor"),
    #made.queue,
    made.policy
  ),
    filled
end

return report
