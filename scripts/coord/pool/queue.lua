-- The actors that wait for a slot. Whenever one of them fits, the queue policy says which is next.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local linked = require "coord.runtime.linked"
local policy = require "coord.policy"
local resources = require "coord.supervisor.resources"
local tables = require "coord.runtime.tables"

local queue = {}

-- A policy that has kept all waiting is asked again after any change, and otherwise this late.
local ASK_AGAIN = 1
local RESOURCES = { "cpus", "gpus", "memory" }

---The actors of one client that have the same needs.
---@class coord.Demand
---@field spec coord.GroupSpec
---@field waiting coord.Linked
---@field running integer

---Keeps the queue and the client's counts in step with an actor's state.
---@param pool coord.Pool
---@param actor coord.Actor
function queue.track(pool, actor)
  local member, own = actor.member, actor.client.demands
  local demand = own[actor.key] or { spec = actor.spec, waiting = linked.new(), running = 0 }
  demand.running = demand.running + (member.launch and 1 or 0) - (actor.running and 1 or 0)
  actor.running = member.launch ~= nil
  actor.queued = member.state == "pending" and member.attempt == 0
  for _, set in ipairs { pool.waiting, demand.waiting } do
    set[actor.queued and "add" or "remove"](set, actor)
  end
  pool.demands[demand] = demand.waiting.size > 0 or nil
  own[actor.key] = demand.running + demand.waiting.size > 0 and demand or nil
end

---Whether the hosts can meet what an actor needs.
---@class coord.Prospect
---@field fits boolean one has room now
---@field possible boolean one would, if it were empty
---@field lacks string[]

---@param run coord.Run
---@param needs coord.GroupSpec
---@return coord.Prospect
local function find_prospect(run, needs)
  local able, lacks, all = {}, {}, {}
  for _, host in ipairs(run.model.hosts) do
    if host:has_room(needs) then
      return { fits = true, possible = true, lacks = lacks }
    end
    able[#able + 1] = not (host.leaving or host.drained)
        and resources.new(host):has_room(needs)
        and host
      or nil
  end
  for _, resource in ipairs(RESOURCES) do
    local alone, free = { cpus = 0, gpus = 0 }, false
    alone[resource] = needs[resource]
    for _, host in ipairs(able) do
      free = free or host:has_room(alone)
    end
    all[#all + 1] = (needs[resource] or 0) > 0 and resource or nil
    lacks[#lacks + 1] = not free and (needs[resource] or 0) > 0 and resource or nil
  end
  return { fits = false, possible = able[1] ~= nil, lacks = lacks[1] and lacks or all }
end

---Looks at the hosts once for all actors with the same needs. It holds until the caller waits.
---@param run coord.Run
---@return fun(actor: coord.Actor): coord.Prospect
function queue.prospects(run)
  local known = {}
  return function(actor)
    known[actor.key] = known[actor.key] or find_prospect(run, actor.spec)
    return known[actor.key]
  end
end

---@param actor coord.Actor
---@param prospect coord.Prospect
---@return string
function queue.reason(actor, prospect)
  if prospect.fits then
    return "the queue policy holds it back"
  end
  local text = prospect.possible and "no host has %s free" or "no host that has joined has %s"
  return text:format(actor.needs)
end

---What the hosts offer, all together.
---@param run coord.Run
---@return { cpus: number, gpus: number, memory: number }
function queue.capacity(run)
  local total = { cpus = 0, gpus = 0, memory = 0 }
  for _, host in ipairs(run.model.hosts) do
    if host.cpus > 0 then
      total.cpus, total.gpus = total.cpus + host.cpus, total.gpus + #host.gpus
      total.memory = total.memory + (host.memory or 0)
    end
  end
  return total
end

---@param client coord.Client
---@param capacity table<string, number>
---@return coord.ClientView
function queue.standing(client, capacity)
  local view = { name = client.name, program = client.program, actors = 0, waiting = 0 }
  view.cpus, view.gpus, view.memory, view.share = 0, 0, 0, 0
  for _, demand in pairs(client.demands) do
    view.actors, view.waiting = view.actors + demand.running, view.waiting + demand.waiting.size
    for _, resource in ipairs(demand.running > 0 and RESOURCES or {}) do
      view[resource] = view[resource] + demand.running * (demand.spec[resource] or 0)
    end
  end
  for _, resource in ipairs(RESOURCES) do
    view.share =
      math.max(view.share, view[resource] > 0 and view[resource] / capacity[resource] or 0)
  end
  return view
end

---@param pool coord.Pool
---@param offered table<coord.Request, coord.Actor> is filled
---@return fun(actor: coord.Actor): coord.Request | false request false if no host could hold it
local function request_maker(pool, offered)
  local prospect_of, capacity = queue.prospects(pool.run), queue.capacity(pool.run)
  local made, standings, now = {}, {}, engine.now()
  return function(actor)
    local prospect, client, spec = prospect_of(actor), actor.client, actor.spec
    if prospect.possible and not made[actor] then
      standings[client] = standings[client] or queue.standing(client, capacity)
      made[actor] = {
        name = actor.member.name,
        class = actor.class,
        client = standings[client],
        cpus = spec.cpus,
        gpus = spec.gpus,
        memory = spec.memory or 0,
        seconds = now - actor.member.since,
        fits = prospect.fits,
        lacks = prospect.lacks,
      }
      offered[made[actor]] = prospect.fits and actor or nil
    end
    return made[actor] or false
  end
end

---What the policy is shown. The queue may be long, so the list is filled only when more than its
---first request, or its field `oldest`, is used.
---@param pool coord.Pool
---@param offered table<coord.Request, coord.Actor> is filled
---@return coord.Requests
local function requests_of(pool, offered)
  local request_of, firsts = request_maker(pool, offered), {}
  for demand in pairs(pool.demands) do
    firsts[#firsts + 1] = demand.waiting:next()
  end
  table.sort(firsts, function(a, b)
    return a.member.group.number < b.member.group.number
  end)
  local oldest = tables.map(firsts, request_of)
  local requests, first = { oldest[1] }, oldest[1]
  local function open()
    setmetatable(requests, nil)
    for actor in pool.waiting.next, pool.waiting do
      local request = request_of(actor)
      requests[#requests + 1] = request ~= first and request or nil
    end
    return requests
  end
  return setmetatable(requests, {
    __open = open, -- before it is sent or written
    __index = function(_, key)
      return key == "oldest" and oldest or open()[key]
    end,
    __newindex = function(_, key, value)
      open()[key] = value
    end,
    __len = function()
      return #open()
    end,
    __pairs = function()
      return next, open()
    end,
  })
end

---@param pool coord.Pool
---@return coord.Actor?
local function choose(pool)
  local offered = {}
  return policy.ask(pool.run, pool, "queue", function(choice)
    if choice ~= nil and not offered[choice] then
      local shown = type(choice) == "table" and choice.name or errors.show(choice)
      errors.raise("invalid", "it returned %s, and not one of the requests that fit, or nil", shown)
    end
    return offered[choice or false]
  end, function()
    return requests_of(pool, offered)
  end)
end

---@param pool coord.Pool
---@return boolean
local function any_fits(pool)
  local prospect_of = queue.prospects(pool.run)
  for demand in pairs(pool.demands) do
    if prospect_of(demand.waiting:next()).fits then
      return true
    end
  end
  return false
end

---@param run coord.Run
---@param member coord.Member
---@return boolean started
local function launch(run, member)
  if member.state ~= "pending" or member.restart then
    return false -- it has been stopped, or the run is restarting
  end
  run:dispatch { type = "launch_actor", worker = member.name }
  run:await(member.name, function()
    return not member.group.launch
  end)
  return member.process ~= nil
end

---Runs for as long as the run does.
---@param pool coord.Pool
function queue.serve(pool)
  local run = pool.run
  while true do
    local changed, hopeful = run:next_change("placement"), any_fits(pool) and not run.model.outcome
    pool.version = pool.version + 1
    run:notify("pool")
    local chosen = hopeful and choose(pool)
    if not chosen or not launch(run, chosen.member) then
      future.gather({ changed }, 1, hopeful and ASK_AGAIN or math.huge)
    end
  end
end

return queue
