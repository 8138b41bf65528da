-- A group's topology: working out its rounds for a size, and putting them in force.
local tables = require "coord.runtime.tables"
local topology = require "coord.topology"

local topologies = {}

local MOST_EDGES = 4096

---A topology as the run's records have it: by its name, or else by its edges.
---@alias coord.Shape { name: string?, peers: integer, edges: integer[][]?, partial: boolean? }

---@param definition coord.Definition
---@param count integer
---@return coord.Shape
local function shape_of(definition, count)
  local shape = { name = definition.spec.topology.name, peers = definition.spec.topology.peers }
  if not shape.name then
    local edges, complete = topology.edges(count, MOST_EDGES, function(rank)
      return tables.pluck(definition.schedules[rank], 1)
    end)
    shape.edges, shape.partial = tables.list(edges), not complete or nil
  end
  return shape
end

---The rounds of each rank, if the group had this size. Raises if the topology does not allow it.
---@param spec coord.GroupSpec
---@param count integer
---@return table<integer, integer[][][]>
function topologies.schedules(spec, count)
  return topology.schedules(spec.topology.rounds, count, spec.topology.peers)
end

---Changes a group's size, and with it the rounds of its ranks.
---@param run coord.Run
---@param group coord.Group
---@param count integer
---@param schedules? table<integer, integer[][][]> by rank; none for a count of 0
function topologies.resize(run, group, count, schedules)
  local definition = run.definitions[group]
  definition.schedules = schedules or {}
  definition.shape = shape_of(definition, count)
  run:record("group", { group = group.name, count = count, topology = definition.shape })
  run:dispatch { type = "resize", group = group.name, count = count }
end

return topologies
