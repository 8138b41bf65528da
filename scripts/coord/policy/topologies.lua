-- A group's topology: working out its rounds for a size, and putting them in force. The engine has
-- the members of each gossip change to them at one round.
local budgets = require "coord.runtime.budget"
local console = require "coord.rundir.console"
local errors = require "coord.runtime.errors"
local process = require "coord.runtime.process"
local tables = require "coord.runtime.tables"
local topology = require "coord.topology"

local topologies = {}

local MOST_EDGES = 4096

---A topology as the run's records have it: by its name, or else by its edges.
---@class coord.Shape
---@field name? string
---@field peers integer
---@field edges? integer[][]
---@field partial? boolean
---@field unused? boolean it is only the default, and the group has opened no gossip

---The topology that each was worked out from, unless that is its group's declared one.
---@type table<coord.Schedules, coord.TopologySpec>
local origins = setmetatable({}, { __mode = "k" })

---@param definition coord.Definition
---@return coord.TopologySpec
local function in_force(definition)
  return origins[definition.schedules] or definition.spec.topology
end

---@param definition coord.Definition
---@return coord.TopologySpec the last that the user has given
local function wanted(definition)
  return definition.policies.topology[#definition.policies.topology]
end

---@param definition coord.Definition
---@param count integer
---@return coord.Shape
local function shape_of(definition, count)
  local shape = tables.pick(in_force(definition), "name peers", {})
  shape.unused = in_force(definition).default and not definition.gossips or nil
  if not shape.name then
    local edges, complete = topology.edges(count, MOST_EDGES, function(rank)
      return tables.pluck(definition.schedules[rank], 1)
    end)
    shape.edges, shape.partial = tables.list(edges), not complete or nil
  end
  return shape
end

---@param run coord.Run
---@param code coord.Topology a user's
---@return coord.Topology that asks it within the policies' budgets
local function within_budget(run, code)
  return function(rank, size, peers)
    local ok, rounds = budgets.call(code, function(returned)
      return topology.clean(returned, rank, size)
    end, rank, size, peers, run.handle)
    if not ok then
      error(errors.new("invalid", rounds.message, { traceback = rounds.traceback }), 0)
    end
    return rounds
  end
end

---The rounds of each rank in a group of this size. Raises if the topology does not allow the size,
---and waits if it is a user's function.
---@param run coord.Run
---@param spec coord.TopologySpec
---@param count integer
---@return coord.Schedules
function topologies.schedules(run, spec, count)
  local code = spec.rounds
  local rounds_of = spec.name and code or within_budget(run, code)
  local schedules = topology.schedules(rounds_of, count, spec.peers)
  origins[schedules] = spec
  return schedules
end

---The same, by the topology that the group has now.
---@param run coord.Run
---@param group coord.Group
---@param count integer
---@return coord.Schedules
function topologies.schedules_for(run, group, count)
  return topologies.schedules(run, wanted(run.definitions[group]), count)
end

---@param run coord.Run
---@param group coord.Group
---@param schedules coord.Schedules
local function give_to_engine(run, group, schedules)
  if schedules[0] then
    run:order("topology", group.name, table.move(schedules, 0, #schedules, 1, {}))
  end
end

---@param run coord.Run
---@param group coord.Group
---@param count integer
---@param schedules coord.Schedules
local function record(run, group, count, schedules)
  local definition = run.definitions[group]
  definition.schedules = schedules
  definition.shape = shape_of(definition, count)
  run:record("group", { group = group.name, count = count, topology = definition.shape })
end

---A worker of the group has opened a gossip.
---@param run coord.Run
---@param group? coord.Group nil if it has been forgotten since
function topologies.note_gossip(run, group)
  if not group then
    return
  end
  local definition = run.definitions[group]
  definition.gossips = true
  if definition.shape.unused then
    record(run, group, group.count, definition.schedules)
  end
end

---The size that the group's gossips still have, if it has grown by ranks that have yet to start.
---@param run coord.Run
---@param group coord.Group
---@return integer?
local function size_before_growth(run, group)
  local before = run.definitions[group].grown_from
  for rank = before or group.count, group.count - 1 do
    if group.members[rank + 1].state == "pending" then
      return before
    end
  end
end

---Works out a topology for the group as it is. Raises if the topology does not allow its size.
---@param run coord.Run
---@param group coord.Group
---@param spec coord.TopologySpec
---@return fun() put_in_force to be called before any wait
function topologies.prepare(run, group, spec)
  local count, schedules, has_interim, interim
  repeat -- the group may be scaled while a user's function is asked
    local before = size_before_growth(run, group)
    count = group.count
    schedules = topologies.schedules(run, spec, count)
    has_interim, interim = pcall(topologies.schedules, run, spec, before or 0)
  until group.count == count
  return function()
    record(run, group, count, schedules)
    give_to_engine(run, group, has_interim and interim or {})
    give_to_engine(run, group, schedules)
  end
end

---Puts in force the last topology that the user has given and not withdrawn. If that fails, the
---group keeps the one that it has.
---@param run coord.Run
---@param group coord.Group
function topologies.review(run, group)
  local definition = run.definitions[group]
  while wanted(definition) ~= in_force(definition) and not group.retired do
    local spec = wanted(definition)
    local ok, outcome = pcall(topologies.prepare, run, group, spec)
    if run.definitions[group] ~= definition then
      return -- its name has gone to another group
    elseif spec == wanted(definition) and ok then
      outcome()
    elseif spec == wanted(definition) then
      local message = errors.message(outcome)
      table.insert(definition.policies.topology, in_force(definition))
      console.say("the topology of '%s' stays as it is: %s", group.name, message)
      run:record("policy_failed", { group = group.name, kind = "topology", message = message })
    end
  end
end

---Changes a group's size, and with it the rounds of its ranks.
---@param run coord.Run
---@param group coord.Group
---@param count integer
---@param schedules? coord.Schedules none for a count of 0
function topologies.resize(run, group, count, schedules)
  local definition = run.definitions[group]
  if not schedules then
    schedules = {}
    origins[schedules] = wanted(definition)
  end
  definition.grown_from = size_before_growth(run, group) or group.count > 0 and group.count or nil
  record(run, group, count, schedules)
  run:dispatch { type = "resize", group = group.name, count = count }
  give_to_engine(run, group, schedules)
  if wanted(definition) ~= in_force(definition) then -- it was replaced while `run:scale` waited
    process.background(true, topologies.review, run, group)
  end
end

return topologies
