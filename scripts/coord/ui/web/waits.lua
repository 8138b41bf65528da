-- Who waits for whom, as a graph to be drawn from left to right. Workers with the same wait share a
-- node, as in `coord why`. An arrow points to the workers that are waited for.
local explanation = require "coord.diagnose.explanation"
local names = require "coord.runtime.names"
local standstill = require "coord.diagnose.standstill"
local survey = require "coord.diagnose.survey"
local tables = require "coord.runtime.tables"

local waits = {}

local MOST_NODES, MOST_NOTES = 40, 6
-- Up to this many workers that are doing the same thing get a node each.
local FEW = 3

---@class coord.WaitNode
---@field label string
---@field count integer
---@field role "waiting"|"awaited"|"cycle"|"cause"
---@field text string
---@field detail? string
---@field children? string[] what the processes of an awaited worker are doing
---@field workers? string[] of one that is not waiting
---@field missed? boolean
---@field column? integer from 0

---@class coord.WaitGraph
---@field nodes coord.WaitNode[]
---@field edges integer[][] from the one who waits
---@field notes string[]
---@field caption? string
---@field stuck? string a sentence, while a wait that the run has reported as a stall goes on
---@field outages? string[] a sentence for each, while it lasts
---@field culprits? string[] whom they have waited for

---@param sightings coord.Sighting[]
---@return coord.Sighting[][]
local function by_doing(sightings)
  return tables.group(sightings, function(sighting)
    return ("%s\0%s"):format(sighting.place, (sighting.doing:gsub("%d+", "0")))
  end)
end

---The first few lines about the processes of workers. Among several, each names its worker.
---@param sightings coord.Sighting[]
---@return string[]?
local function children_of(sightings)
  local lines, count = {}, 0
  for _, one in ipairs(sightings) do
    for _, line in ipairs(one.children or {}) do
      count = count + 1
      lines[count] = count <= MOST_NOTES and (sightings[2] and one.name .. ": " or "") .. line
        or nil
    end
  end
  lines[#lines + 1] = count > #lines and ("and %d more"):format(count - #lines) or nil
  return lines[1] and lines
end

---Adds a node, and records it in `nodes_of` for each of its workers.
---@param graph coord.WaitGraph
---@param nodes_of table<string, integer[]>
---@param workers string[]
---@param node { role: string, text: string, detail: string?, children: string[]? }
local function add_node(graph, nodes_of, workers, node)
  local index = #graph.nodes + 1
  graph.nodes[index] = {
    label = names.brief(workers),
    count = #workers,
    role = node.role,
    text = node.text,
    detail = node.detail,
    children = node.children,
    workers = node.role ~= "waiting" and workers or nil,
  }
  for _, worker in ipairs(workers) do
    nodes_of[worker] = nodes_of[worker] or {}
    table.insert(nodes_of[worker], index)
  end
end

---Adds nodes for the workers that are waited for, and are not waiting themselves.
---@param graph coord.WaitGraph
---@param nodes_of table<string, integer[]>
---@param shown coord.WaitGroup[]
local function add_awaited(graph, nodes_of, shown)
  local awaited, seen = {}, {}
  for _, wait in ipairs(shown) do
    for _, one in ipairs(wait.missing) do
      awaited[#awaited + 1] = not (nodes_of[one.name] or seen[one.name]) and one or nil
      seen[one.name] = true
    end
  end
  for _, alike in ipairs(by_doing(awaited)) do
    for _, one in ipairs(#alike <= FEW and alike or {}) do
      local where = one.pid and ("host %s, pid %s"):format(one.host, one.pid) or nil
      local node = { role = "awaited", text = "is " .. one.doing, detail = where }
      node.children = children_of { one }
      add_node(graph, nodes_of, { one.name }, node)
    end
    if #alike > FEW then
      local node =
        { role = "awaited", text = "are " .. alike[1].doing, children = children_of(alike) }
      add_node(graph, nodes_of, tables.pluck(alike, "name"), node)
    end
  end
end

---Puts each node to the left of all that it waits for, ignoring the arrows that close cycles.
---@param graph coord.WaitGraph
---@param targets integer[][] by node
local function arrange(graph, targets)
  local heights, highest = {}, 0
  local function height(index)
    if not heights[index] then
      local most = 0
      heights[index] = -1
      for _, target in ipairs(targets[index] or {}) do
        most = math.max(most, height(target) + 1)
      end
      heights[index], highest = most, math.max(highest, most)
    end
    return heights[index]
  end
  for index in ipairs(graph.nodes) do
    height(index)
  end
  for index, node in ipairs(graph.nodes) do
    local alone = node.role == "waiting" and not (targets[index] or {})[1]
    node.column = alone and not node.missed and 0 or highest - heights[index]
  end
end

---@param graph coord.WaitGraph
---@param nodes_of table<string, integer[]>
---@param shown coord.WaitGroup[] the first nodes are theirs
local function connect(graph, nodes_of, shown)
  local targets = {}
  for from, wait in ipairs(shown) do
    local seen = {}
    targets[from] = {}
    for _, one in ipairs(wait.missing) do
      for _, to in ipairs(nodes_of[one.name]) do
        if to ~= from and not seen[to] then
          table.insert(targets[from], to)
          table.insert(graph.edges, { from, to })
          graph.nodes[to].missed = true
        end
        seen[to] = true
      end
    end
    local node = graph.nodes[from]
    node.text = node.text .. (seen[from] and node.count > 1 and ", on each other" or "")
  end
  arrange(graph, targets)
end

---@param graph coord.WaitGraph
---@param shown coord.WaitGroup[]
---@param snapshot coord.Snapshot
local function note_if_stuck(graph, shown, snapshot)
  local age, stuck, culprit = math.huge, nil, nil
  for _, event in ipairs(snapshot.began and snapshot.events or {}) do
    age = event.event == "stall" and snapshot.began + snapshot.seconds - event.time or age
  end
  for i = #shown, 1, -1 do
    stuck = shown[i].seconds > age and i or stuck
  end
  for _, edge in ipairs(graph.edges) do
    if shown[edge[1]].seconds > age and graph.nodes[edge[2]].role ~= "waiting" then
      stuck, culprit = edge[1], graph.nodes[edge[2]]
    end
  end
  graph.culprits = culprit and culprit.workers
  graph.stuck = stuck
    and ("%s %s waited %s for %s."):format(
      graph.nodes[stuck].label,
      graph.nodes[stuck].count > 1 and "have" or "has",
      names.duration(shown[stuck].seconds),
      culprit and ("%s, which %s"):format(culprit.label, culprit.text) or shown[stuck].what
    )
end

---@param graph coord.WaitGraph
---@param snapshot coord.Snapshot
---@param nodes_of table<string, integer[]>
local function add_notes(graph, snapshot, nodes_of)
  for i, cycle in ipairs(snapshot.cycles) do
    local kind = cycle.certain and "Deadlock" or "Suspected deadlock"
    graph.notes[i] = i <= FEW and ("%s among %s."):format(kind, names.brief(cycle.workers)) or nil
    for _, worker in ipairs(cycle.workers) do
      for _, index in ipairs(nodes_of[worker] or {}) do
        graph.nodes[index].role = "cycle"
      end
    end
  end
  for _, alike in ipairs(by_doing(snapshot.others)) do
    local workers, verb = tables.pluck(alike, "name"), alike[2] and "are" or "is"
    local doing = table.concat(tables.append({ alike[1].doing }, children_of(alike) or {}), "; ")
    local note = ("%s %s %s."):format(names.brief(workers), verb, doing)
    graph.notes[#graph.notes + 1] = #graph.notes < MOST_NOTES and note or nil
  end
end

---For a failed run with no recorded stall, the graph shows the cause and its victims.
---@param snapshot coord.Snapshot
---@return coord.WaitGraph
local function of_failure(snapshot)
  local graph = { nodes = {}, edges = { { 1, 2 } }, notes = {}, caption = "When the run failed" }
  local cause = snapshot.cause or {}
  local message = tostring(cause.message):match("^[^\n]*")
  add_node(graph, {}, snapshot.victims, { role = "waiting", text = "failed because of it" })
  add_node(graph, {}, { cause.worker }, { role = "cause", text = message })
  graph.nodes[1].column, graph.nodes[2].column = 0, 1
  return graph
end

---@param snapshot coord.Snapshot
---@return coord.WaitGraph
function waits.graph(snapshot)
  local graph, nodes_of, real = { nodes = {}, edges = {}, notes = {} }, {}, {}
  for _, wait in ipairs(snapshot.waits) do
    real[#real + 1] = wait.what ~= survey.ENDINGS and wait or nil
  end
  if not real[1] and snapshot.victims[1] and (snapshot.cause or {}).worker then
    return of_failure(snapshot)
  end
  local shown = table.move(real, 1, math.min(#real, MOST_NODES), 1, {})
  for _, wait in ipairs(shown) do
    local more = wait.variants > 1 and (" and %d more like it"):format(wait.variants - 1) or ""
    add_node(graph, nodes_of, wait.workers, {
      role = "waiting",
      text = ("%s for %s%s"):format(wait.workers[2] and "wait" or "waits", wait.what, more),
      detail = names.duration(wait.seconds) .. (wait.place and ", at " .. wait.place or ""),
    })
  end
  add_awaited(graph, nodes_of, shown)
  connect(graph, nodes_of, shown)
  add_notes(graph, snapshot, nodes_of)
  if #real > #shown then
    local rest = names.count(#real - #shown, "more wait")
    table.insert(graph.notes, ("`coord why` lists %s."):format(rest))
  end
  graph.caption = not snapshot.live and "When the run last reported a stall" or nil
  local outages = table.move(snapshot.outages, 1, math.min(#snapshot.outages, MOST_NOTES), 1, {})
  outages = tables.map(outages, explanation.outage_line)
  local at_standstill = snapshot.standstill and standstill.TEXT:gsub("^.", string.upper) .. "."
  if snapshot.live then
    note_if_stuck(graph, shown, snapshot)
    graph.stuck, graph.outages = at_standstill or graph.stuck, outages[1] and outages
  else
    tables.append(graph.notes, outages)
    graph.notes[#graph.notes + 1] = at_standstill or nil
  end
  return graph
end

return waits
