-- A snapshot as the tables that `coord top` shows.
local columns = require "coord.runtime.columns"
local errors = require "coord.runtime.errors"
local explanation = require "coord.diagnose.explanation"
local guest = require "coord.ui.guest"
local json = require "coord.json"
local names = require "coord.runtime.names"
local standstill = require "coord.diagnose.standstill"
local survey = require "coord.diagnose.survey"
local tables = require "coord.runtime.tables"

local panes = {}

local LONGEST_CELL, BAR_WIDTH = 40, 20
-- A cycle of waits shorter than this many seconds may be an artefact of the survey, which is not
-- atomic.
local LASTING = 1

---@class coord.Pane
---@field name string
---@field heading string
---@field lines string[]
---@field tones (coord.Tone | false)[]
---@field workers (string | false)[] for each line, the worker whose log it opens

---@class coord.Arrangement
---@field filter string
---@field sort integer a place in `panes.WORKER_COLUMNS`
---@field reversed boolean

---@class coord.Column
---@field title string
---@field field string
---@field show? fun(value: any): string a column that has one holds numbers

---@param number number
---@return string
local function figure(number)
  return (math.type(number) == "integer" and "%d" or "%.5g"):format(number)
end

---@param number number
---@return string
local function rate(number)
  return (number < 1000 and "%.1f" or "%.0f"):format(number)
end

---@param cores number
---@return string
local function share(cores)
  return ("%.0f%%"):format(100 * cores)
end

---@type coord.Column[]
panes.WORKER_COLUMNS = {
  { title = "WORKER", field = "name" },
  { title = "STATE", field = "state" },
  { title = "ATTEMPT", field = "attempt", show = figure },
  { title = "HOST", field = "host" },
  { title = "CPU", field = "cpu", show = share },
  { title = "MEMORY", field = "memory", show = names.size },
  { title = "GPU MEMORY", field = "gpu_memory", show = names.size },
  { title = "SAMPLES/S", field = "samples_per_second", show = rate },
  { title = "BATCHES/S", field = "batches_per_second", show = rate },
  { title = "STEPS/S", field = "steps_per_second", show = rate },
  { title = "DOING", field = "doing" },
}

---@type table<string, coord.Tone>
local TONES = { error = "bad", lost = "bad", pending = "warning", starting = "warning" }
TONES.completed, TONES.interrupted, TONES.left = "faint", "faint", "faint"

---@param name string
---@param shown coord.Column[]
---@param items table[] each may have a `tone`, and a `worker`
---@return coord.Pane
local function tabulate(name, shown, items)
  local rows, to_right, tones, workers = { {} }, {}, {}, {}
  for i, column in ipairs(shown) do
    rows[1][i], to_right[i] = column.title, column.show ~= nil
  end
  for r, item in ipairs(items) do
    rows[r + 1], tones[r] = {}, item.tone or TONES[item.state] or false
    workers[r] = item.worker or item.rank and item.name or false
    for i, column in ipairs(shown) do
      local value = item[column.field]
      local text = column.show and math.type(value) and column.show(value)
        or columns.clean(tostring(value or "-"))
      local long = i < #shown and columns.width(text) > LONGEST_CELL
      rows[r + 1][i] = long and columns.cut(text, LONGEST_CELL - 3) .. "..." or text
    end
  end
  local lines = columns.set(rows, to_right)
  local heading = table.remove(lines, 1)
  return { name = name, heading = heading, lines = lines, tones = tones, workers = workers }
end

---@param snapshot coord.Snapshot
---@return coord.Pane
local function groups(snapshot)
  local items = {}
  for i, group in ipairs(snapshot.groups) do
    local states = errors.names(group.states)
    for s, state in ipairs(states) do
      states[s] = ("%d %s"):format(group.states[state], state)
    end
    items[i] = { name = group.name, count = group.count, restarts = group.restarts }
    items[i].states, items[i].tone = table.concat(states, ", "), group.states.error and "bad"
  end
  return tabulate("groups", {
    { title = "GROUP", field = "name" },
    { title = "WORKERS", field = "count", show = figure },
    { title = "RESTARTS", field = "restarts", show = figure },
    { title = "STATES", field = "states" },
  }, items)
end

local HOST_COLUMNS = {
  { title = "HOST", field = "name" },
  { title = "STATE", field = "state" },
  { title = "ADDRESS", field = "address" },
  { title = "CPUS", field = "cpus", show = figure },
  { title = "GPUS", field = "gpus", show = figure },
  { title = "WORKERS", field = "workers", show = figure },
  { title = "CPU", field = "cpu", show = share },
  { title = "MEMORY", field = "memory", show = names.size },
}

---@param host table
---@return table host with the state "drained", if it is in the run and is that
local function as_drained(host)
  local shown = tables.copy(host)
  shown.state = host.drained and host.state == "joined" and "drained" or host.state
  return shown
end

---@param snapshot coord.Snapshot
---@return coord.Pane
local function queues(snapshot)
  local items = {}
  for i, queue in ipairs(snapshot.queues) do
    local filled = math.ceil(BAR_WIDTH * queue.size / queue.capacity)
    items[i] = { name = queue.name, size = queue.size, capacity = queue.capacity }
    items[i].leased = queue.leased > 0 and queue.leased or nil
    items[i].bar = ("[%s%s]"):format(("#"):rep(filled), (" "):rep(BAR_WIDTH - filled))
      .. (queue.closed and " closed" or "")
    items[i].tone = queue.size == queue.capacity and "warning"
  end
  return tabulate("queues", {
    { title = "QUEUE", field = "name" },
    { title = "DEPTH", field = "size", show = figure },
    { title = "CAPACITY", field = "capacity", show = figure },
    { title = "LEASED", field = "leased", show = figure },
    { title = "", field = "bar" },
  }, items)
end

---Waits for a named worker come first, and among them the longest.
---@param snapshot coord.Snapshot
---@return coord.Pane
local function waits(snapshot)
  local items = {}
  for place, wait in ipairs(snapshot.waits) do
    local missing = tables.pluck(wait.missing, "name")
    items[#items + 1] = wait.what ~= survey.ENDINGS
        and {
          worker = missing[1],
          missing = missing[1] and names.brief(missing) or "anyone",
          waiters = names.brief(wait.workers),
          seconds = wait.seconds,
          what = wait.what .. (wait.place and ", at " .. wait.place or ""),
          tone = missing[1] and wait.seconds >= LASTING and "warning",
          place = place,
        }
      or nil
  end
  table.sort(items, function(a, b)
    if (a.worker == nil) ~= (b.worker == nil) then
      return a.worker ~= nil
    end
    return a.seconds > b.seconds or (a.seconds == b.seconds and a.place < b.place)
  end)
  return tabulate("waits", {
    {
      title = snapshot.live and "WAITED FOR" or "WAITED FOR, AT THE LAST STALL",
      field = "missing",
    },
    { title = "BY", field = "waiters" },
    { title = "TIME", field = "seconds", show = names.duration },
    { title = "IN", field = "what" },
  }, items)
end

---The other threads and the child processes of workers, first of those that are waited for.
---@param snapshot coord.Snapshot
---@return coord.Pane
local function children(snapshot)
  local items, seen = {}, {}
  local function add(sightings)
    for _, one in ipairs(sightings) do
      for _, line in ipairs(not seen[one.name] and one.children or {}) do
        items[#items + 1] = { worker = one.name, line = line }
      end
      seen[one.name] = true
    end
  end
  for _, wait in ipairs(snapshot.waits) do
    add(wait.what ~= survey.ENDINGS and wait.missing or {})
  end
  add(snapshot.others)
  return tabulate("children", {
    { title = "INSIDE", field = "worker" },
    { title = "OTHER THREADS AND PROCESSES", field = "line" },
  }, items)
end

local STRAGGLER_COLUMNS = {
  { title = "STRAGGLER", field = "worker" },
  { title = "HOST", field = "host" },
  { title = "SHARE OF THE WAITING", field = "share", show = share },
  { title = "KEPT OTHERS WAITING", field = "seconds", show = names.duration },
  { title = "OF", field = "of", show = names.duration },
}

---A line for each metric, over the latest value of each worker that is shown.
---@param snapshot coord.Snapshot
---@param hidden table<string, true>
---@return coord.Pane
local function metrics(snapshot, hidden)
  local items, item = {}, {}
  for _, point in ipairs(snapshot.metrics) do
    if not hidden[point.worker] then
      if item.name ~= point.name then
        item = { name = point.name, time = -math.huge, sum = 0, numbers = 0 }
        items[#items + 1] = item
      end
      local value = point.value
      if point.time > item.time then
        item.time, item.step, item.worker = point.time, point.step, point.worker
        item.latest = (math.type(value) or type(value) == "string") and value or json.encode(value)
      end
      if math.type(value) then
        item.sum, item.numbers = item.sum + value, item.numbers + 1
        item.least, item.most =
          math.min(item.least or value, value), math.max(item.most or value, value)
        item.mean, item.tone = item.sum / item.numbers, item.sum ~= item.sum and "bad"
      end
    end
  end
  for _, each in ipairs(items) do
    if each.numbers < 2 then
      each.mean, each.least, each.most = nil, nil, nil
    end
  end
  return tabulate("metrics", {
    { title = "METRIC", field = "name" },
    { title = "LATEST", field = "latest", show = figure },
    { title = "STEP", field = "step", show = figure },
    { title = "FROM", field = "worker" },
    { title = "MEAN", field = "mean", show = figure },
    { title = "LEAST", field = "least", show = figure },
    { title = "MOST", field = "most", show = figure },
  }, items)
end

---A pool's clients, and the actors that wait for a slot.
---@param snapshot coord.Snapshot
---@return coord.Pane clients
---@return coord.Pane queue
local function pool(snapshot)
  local clients = tabulate("clients", {
    { title = "CLIENT", field = "name" },
    { title = "PROGRAM", field = "program" },
    { title = "ACTORS", field = "actors", show = figure },
    { title = "CPUS", field = "cpus", show = figure },
    { title = "GPUS", field = "gpus", show = figure },
    { title = "WAITING", field = "waiting", show = figure },
  }, snapshot.pool and snapshot.pool.clients or {})
  return clients,
    tabulate("requests", {
      { title = "WAITING", field = "name" },
      { title = "CLIENT", field = "client" },
      { title = "FOR", field = "seconds", show = names.duration },
      { title = "BECAUSE", field = "why" },
    }, snapshot.pool and snapshot.pool.queue or {})
end

---Whether each word of the filter is a selector of the worker, or is in its line.
---@param worker table
---@param filter string
---@return boolean
local function matches(worker, filter)
  local line =
    table.concat({ worker.name, worker.state, worker.host or "", worker.doing or "" }, " ")
  for word in filter:gmatch("%S+") do
    if not line:lower():find(word:lower(), 1, true) and not names.selects(word, worker.name) then
      return false
    end
  end
  return true
end

---Numbers sort in descending order and names in ascending order. Missing values come last.
---@param shown table[]
---@param arrangement coord.Arrangement
local function sort(shown, arrangement)
  local column, keys, places = panes.WORKER_COLUMNS[arrangement.sort], {}, {}
  for i, worker in ipairs(shown) do
    local value = worker[column.field]
    places[worker] = i
    keys[worker] = arrangement.sort == 1 and i
      or value and (column.show and -value or names.naturally(value))
  end
  table.sort(shown, function(a, b)
    if keys[a] == keys[b] then
      return places[a] < places[b]
    elseif not keys[a] or not keys[b] then
      return not keys[b]
    end
    return (keys[a] < keys[b]) ~= arrangement.reversed
  end)
end

---@param worker table
---@return string?
local function ending_of(worker)
  return worker.signal and ("killed by signal %s"):format(worker.signal)
    or (worker.exit_code or 0) ~= 0 and ("exited with status %s"):format(worker.exit_code)
    or nil
end

---The lines at the top of the view.
---@param snapshot coord.Snapshot
---@return string[]
function panes.heading(snapshot)
  local lines, longest = tables.map(guest.heading(snapshot), columns.clean), 0
  lines[1] = lines[1]
    .. (snapshot.simulated and " (simulated)" or "")
    .. (snapshot.status == "killed" and "; this is the last that it recorded" or "")
    .. ((snapshot.stale or 0) > 3 and ("; no answer for %.0f s"):format(snapshot.stale) or "")
  for _, wait in ipairs(snapshot.waits) do
    longest =
      math.max(longest, wait.what ~= survey.ENDINGS and wait.missing[1] and wait.seconds or 0)
  end
  local cycle = longest >= LASTING and snapshot.cycles[1]
  lines[#lines + 1] = cycle
      and (cycle.certain and "deadlock: " or "suspected deadlock: ") .. names.brief(cycle.workers)
    or nil
  if snapshot.live then
    local outage, more = snapshot.outages[1], #snapshot.outages - 1
    lines[#lines + 1] = snapshot.standstill and standstill.TEXT or nil
    lines[#lines + 1] = outage
      and columns.clean(explanation.outage_line(outage))
        .. (more > 0 and "; and " .. names.count(more, "more outage") or "")
  end
  return lines
end

---The panes that are not empty. The workers' pane is always included, and comes last.
---@param snapshot coord.Snapshot
---@param arrangement coord.Arrangement
---@return coord.Pane[]
function panes.make(snapshot, arrangement)
  local shown, hidden, made = {}, {}, {}
  for _, worker in ipairs(snapshot.workers) do
    worker.doing = worker.doing or ending_of(worker)
    hidden[worker.name] = not matches(worker, arrangement.filter) or nil
    shown[#shown + 1] = not hidden[worker.name] and worker or nil
  end
  sort(shown, arrangement)
  for _, pane in ipairs {
    groups(snapshot),
    tabulate("hosts", HOST_COLUMNS, tables.map(snapshot.hosts, as_drained)),
    queues(snapshot),
    waits(snapshot),
    children(snapshot),
    tabulate("stragglers", STRAGGLER_COLUMNS, snapshot.stragglers),
    metrics(snapshot, hidden),
    pool(snapshot),
  } do
    made[#made + 1] = pane.lines[1] and pane or nil
  end
  made[#made + 1] = tabulate("workers", panes.WORKER_COLUMNS, shown)
  return made
end

return panes
