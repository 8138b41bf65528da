-- What a run does for clients that make actors, and a pool for its guests. They reach it by calling
-- main's method `coord.pool` with a `verb`; the Python package is the other side.
local actors = require "coord.pool.actors"
local clients = require "coord.pool.clients"
local directory = require "coord.rundir.directory"
local errors = require "coord.runtime.errors"
local fifo = require "coord.runtime.fifo"
local linked = require "coord.runtime.linked"
local process = require "coord.runtime.process"
local projects = require "coord.pool.projects"
local queue = require "coord.pool.queue"
local queueing = require "coord.queueing"
local report = require "coord.pool.report"

local pool = {}

---@class coord.Pool: coord.PolicyOwner
---@field run coord.Run
---@field clients table<string, coord.Client>
---@field namespaces table<string, string> of the guests that are attached
---@field tenants table<string, integer> how many of those each namespace has
---@field actors table<string, coord.Actor>
---@field waiting coord.Linked the actors in the queue, oldest first
---@field demands table<coord.Demand, true> those that have an actor in the queue
---@field ended coord.Fifo those that are still shown
---@field holdings table<string, table<coord.Actor, true>> by who has a handle on them
---@field projects table<integer, coord.Project>
---@field made { actors: integer, projects: integer }
---@field version integer grows with each change

---The run's pool, which is made when it is first needed.
---@param run coord.Run
---@return coord.Pool
function pool.of(run)
  if not run.pool then
    run.pool = {
      name = "pool",
      run = run,
      policies = { queue = { queueing.first_come } },
      clients = {},
      namespaces = {},
      tenants = {},
      actors = {},
      waiting = linked.new(),
      demands = {},
      ended = fifo.new(),
      holdings = {},
      projects = {},
      made = { actors = 0, projects = 0 },
      version = 0,
    }
    projects.sweep(run.pool)
    process.background(true, queue.serve, run.pool)
  end
  return run.pool
end

---Makes a run that has just begun a pool.
---@param run coord.Run
---@param policy? coord.QueuePolicy
function pool.open(run, policy)
  local self = pool.of(run)
  table.insert(self.policies.queue, policy)
  clients.set_apart(self)
end

---Follows who attaches and who goes.
---@param self coord.Pool
---@param name string
---@param attached boolean
function pool.note(self, name, attached)
  if attached then
    return clients.arrive(self, name)
  end
  actors.drop_all(self, name)
  clients.depart(self, name, projects.remove_all)
end

---The address at which a guest on the pool's own machine attaches through shared memory.
---@param self coord.Pool
local function local_address(self)
  self.run:await_host()
  return (directory.read(self.run.directory.path .. "/live.json") or {}).address
end

---The pool as `coord status` has it, once it is newer than the version `after`.
---@param self coord.Pool
---@param order { after: integer? }
local function status(self, order)
  self.run:await_host()
  self.run:await("pool", function()
    return self.version > (order.after or -1)
  end)
  self.run:catch_up()
  return { version = self.version, pool = report.make(self) }
end

---@type table<string, fun(self: coord.Pool, order: table, caller: string): any>
local VERBS = {
  local_address = local_address,
  status = status,
  join = clients.join,
  offer = projects.offer,
  feed = projects.feed,
  fetch = projects.stretch,
  settle = projects.settle,
  create = actors.create,
  send_handle = actors.send_handle,
  receive_handle = actors.receive_handle,
  drop = actors.drop,
  release = actors.release,
  fate = actors.fate,
}

---@param run coord.Run
---@param order { verb: string }
---@param caller string
---@return any
function pool.perform(run, order, caller)
  errors.expect(order, "table", "an order for the pool")
  local verb = VERBS[order.verb or false]
  if not verb then
    local hint = errors.hint(order.verb, errors.names(VERBS))
    errors.raise("invalid", "the pool has no verb %s; %s", errors.show(order.verb), hint)
  end
  return verb(pool.of(run), order, caller)
end

return pool
