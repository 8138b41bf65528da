-- Who uses the pool, and in which namespace. A guest's own namespace has its name, is shared with
-- the processes that it starts, and is emptied once they have all gone.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local history = require "coord.pool.history"
local ops = require "coord.runtime.ops"
local queries = require "coord.supervisor.model"

local clients = {}

local LONGEST_NAMESPACE = 200

---@class coord.Client
---@field name string
---@field since number
---@field program? string
---@field machine? string
---@field pid? integer
---@field actors table<coord.Actor, true> those that have not ended; its actors' own among them
---@field demands table<string, coord.Demand> the same, by their needs
---@field projects coord.Project[]

---@param pool coord.Pool
---@param name string
---@return string? namespace nil for the run's own
function clients.namespace_of(pool, name)
  if name:find("^guest/") and not pool.run.attached[name] then
    pool.run:catch_up() -- its call may be ahead of the news of its arrival
  end
  local member = pool.run.model.members[name]
  return pool.namespaces[name] or member and member.group.namespace
end

---The client that the caller is, or is an actor of. Raises if it has gone.
---@param pool coord.Pool
---@param caller string
---@return coord.Client
function clients.of(pool, caller)
  pool.run:catch_up()
  local name = pool.actors[caller] and pool.actors[caller].client.name or caller
  if not (pool.run.attached[caller] and pool.run.attached[name]) then
    errors.raise("closed", "%s has gone", name)
  end
  pool.clients[name] = pool.clients[name]
    or { name = name, since = engine.now(), actors = {}, demands = {}, projects = {} }
  return pool.clients[name]
end

---@param namespace string
local function delete_keys(namespace)
  local deletions = {}
  for key in pairs(ops.store.list(namespace)) do
    deletions[#deletions + 1] = key ~= namespace and ops.store.delete(key, { async = true }) or nil
  end
  for _, deletion in ipairs(deletions) do
    deletion:wait()
  end
end

---@param pool coord.Pool
---@param namespace string
local function vacate(pool, namespace)
  local run = pool.run
  local groups = queries.groups_in(run.model, run.model.namespaces[namespace])
  for _, group in ipairs(groups) do
    for _, member in ipairs(group.members) do
      run:await(member.name, function()
        return member.settled or group.namespace ~= namespace
      end)
    end
  end
  if not pool.tenants[namespace] then
    for _, group in ipairs(groups) do -- those that its actors and workers started
      local own = group.namespace == namespace and not (group.retired or group.spec.actor)
      if own and group.unsettled == 0 then
        run:resize(group, 0)
        history.retire(run, group)
      end
    end
    ops.control.vacate(namespace)
    delete_keys(namespace)
  end
end

---@param pool coord.Pool
---@param name string
---@param namespace string?
local function move(pool, name, namespace)
  local before, tenants = pool.namespaces[name], pool.tenants
  pool.namespaces[name] = namespace
  if namespace then
    tenants[namespace] = (tenants[namespace] or 0) + 1
  end
  if before then
    tenants[before] = tenants[before] > 1 and tenants[before] - 1 or nil
  end
  if before and not tenants[before] and before:find("^guest/%d+$") then
    future.spawn(true, pcall, vacate, pool, before) -- it fails only if the run is ending
  end
end

---@param pool coord.Pool
function clients.set_apart(pool)
  pool.run:order("confine")
  delete_keys("guest") -- the durable ones of a pool that was killed, whose names will come again
end

---@param pool coord.Pool
---@param name string
function clients.arrive(pool, name)
  if pool.run.model.is_pool and name:find("^guest/") then
    move(pool, name, name)
  end
end

---@param pool coord.Pool
---@param name string
---@param tidy fun(pool: coord.Pool, client: coord.Client) called once its actors have ended
function clients.depart(pool, name, tidy)
  local client = pool.clients[name]
  move(pool, name, nil)
  if client then
    pool.clients[name] = nil
    pool.run:notify("placement")
    future.spawn(true, pcall, function()
      pool.run:await("pool", function()
        return not next(client.actors)
      end)
      tidy(pool, client)
    end)
  end
end

---A client says who it is, and perhaps which namespace it wants; "" is the run's own.
---@param pool coord.Pool
---@param order { namespace: string?, program: string?, machine: string?, pid: integer? }
---@param caller string
function clients.join(pool, order, caller)
  local namespace = order.namespace
  if
    namespace ~= nil
    and (type(namespace) ~= "string" or #namespace > LONGEST_NAMESPACE or namespace:find("%c"))
  then
    errors.raise(
      "invalid",
      "a namespace is a name of up to %d bytes, not %s",
      LONGEST_NAMESPACE,
      errors.show(namespace)
    )
  end
  local client = clients.of(pool, caller)
  for _, field in ipairs { "program", "machine" } do
    client[field] = type(order[field]) == "string" and order[field]:gsub("%c", "?") or nil
  end
  client.pid = math.tointeger(order.pid)
  if namespace then
    move(pool, caller, namespace ~= "" and namespace or nil)
    ops.control.confine(caller, { namespace = namespace })
  end
  pool.run:notify("placement")
end

return clients
