-- A snapshot in Prometheus's text format.
local json = require "coord.json"
local survey = require "coord.diagnose.survey"

local ESCAPES = { ["\\"] = "\\\\", ['"'] = '\\"', ["\n"] = "\\n" }

---@param field string
---@return fun(item: table): any
local function the(field)
  return function(item)
    return item[field]
  end
end

---@param host table
---@return boolean
local function is_up(host)
  return host.state == "joined"
end

---@return integer
local function one()
  return 1
end

-- stylua: ignore
---Each row has a metric's name, the list with an item for each sample, the labels, the value and
---the help text. A label's value is the item's field of that name, or else the item's name.
---@type any[][]
local FAMILIES = {
  { "run_info", "run", "run status", one, "The run's name and status." },
  { "run_live", "run", "", the "live", "Whether the run is still going." },
  { "run_duration_seconds", "run", "", the "seconds", "How long the run has lasted." },
  { "group_workers", "states", "group state", the "count", "A group's workers in each state." },
  { "group_restarts_total", "groups", "group", the "restarts", "Restarts of a group's workers." },
  { "host_up", "hosts", "host", is_up, "Whether the host is part of the run." },
  { "host_cpus", "hosts", "host", the "cpus", "The CPUs that the host offers." },
  { "host_workers", "hosts", "host", the "workers", "The workers placed on the host." },
  { "worker_info", "workers", "worker group host state", one, "Where a worker is, and its state." },
  { "worker_attempt", "workers", "worker", the "attempt", "How often it has been started again." },
  { "worker_cpu_cores", "workers", "worker", the "cpu", "The cores that it uses." },
  { "worker_memory_bytes", "workers", "worker", the "memory", "Its resident memory." },
  { "worker_gpu_memory_bytes", "workers", "worker", the "gpu_memory", "Its memory on GPUs." },
  { "queue_items", "queues", "queue", the "size", "The items in a queue." },
  { "queue_capacity_items", "queues", "queue", the "capacity", "The items that it can hold." },
  { "queue_leased_items", "queues", "queue", the "leased", "The items that are out on lease." },
  { "worker_wait_seconds", "waiting", "worker", the "seconds", "The longest wait that it is in." },
  { "straggler_share", "stragglers", "worker host", the "share", "Its share of the waiting." },
  { "outage_seconds", "cuts", "host peer", the "seconds", "How long it has been out of reach." },
  { "metric", "metrics", "name worker", the "value", "The latest value given to coord.metric." },
  { "metric_step", "metrics", "name worker", the "step", "The step of that value." },
  { "pool_cpus", "slots", "", the "cpus", "A pool's CPU slots." },
  { "pool_free_cpus", "slots", "", the "free_cpus", "Those of them that are free." },
  { "pool_gpus", "slots", "", the "gpus", "A pool's GPU slots." },
  { "pool_free_gpus", "slots", "", the "free_gpus", "Those of them that are free." },
  { "pool_client_actors", "clients", "client", the "actors", "A client's actors with a slot." },
  { "pool_client_queued_actors", "clients", "client", the "waiting", "Those that wait for one." },
}

---@param snapshot coord.Snapshot
---@return table<string, table[]>
local function lists_of(snapshot)
  local pool = snapshot.pool or {}
  local lists = { run = { snapshot }, states = {}, waiting = {}, slots = { pool.slots } }
  lists.clients, lists.cuts = pool.clients or {}, {}
  for i, outage in ipairs(snapshot.live and snapshot.outages or {}) do
    lists.cuts[i] = { host = outage.hosts[1], peer = outage.hosts[2], seconds = outage.seconds }
  end
  for _, group in ipairs(snapshot.groups) do
    for state, count in pairs(group.states) do
      table.insert(lists.states, { group = group.name, state = state, count = count })
    end
  end
  for _, wait in ipairs(snapshot.live and snapshot.waits or {}) do
    for _, worker in ipairs(wait.what ~= survey.ENDINGS and wait.workers or {}) do
      table.insert(lists.waiting, { worker = worker, seconds = wait.seconds })
    end
  end
  table.sort(lists.waiting, function(a, b)
    return a.seconds < b.seconds
  end)
  return setmetatable(lists, { __index = snapshot })
end

---@param item table
---@param labels string
---@return string
local function labels_of(item, labels)
  local pairs_of = {}
  for label in labels:gmatch("%S+") do
    local text = tostring(item[label] or not pairs_of[1] and item.name or "")
    text = utf8.len(text) and text or json.decode(json.encode(text))
    pairs_of[#pairs_of + 1] = ('%s="%s"'):format(label, (text:gsub('[\\"\n]', ESCAPES)))
  end
  return pairs_of[1] and "{" .. table.concat(pairs_of, ",") .. "}" or ""
end

---@param value any
---@return string?
local function number_of(value)
  if type(value) == "boolean" then
    return value and "1" or "0"
  elseif type(value) ~= "number" then
    return nil
  elseif value ~= value or math.abs(value) == math.huge then
    return value > 0 and "+Inf" or value < 0 and "-Inf" or "NaN"
  end
  return tonumber(tostring(value)) == value and tostring(value) or ("%.17g"):format(value)
end

---@param snapshot coord.Snapshot
---@return string
return function(snapshot)
  local lines, lists = {}, lists_of(snapshot)
  for _, family in ipairs(FAMILIES) do
    local short, list, labels, value_of, help = table.unpack(family)
    local name, places = "coord_" .. short, {}
    for _, item in ipairs(lists[list]) do
      local value = number_of(value_of(item))
      if value then
        local kind = name:find("_total$") and "counter" or "gauge"
        local head = not next(places) and "# HELP %s %s\n# TYPE %s %s\n"
        lines[#lines + 1] = head and head:format(name, help, name, kind) or nil
        local sample = name .. labels_of(item, labels)
        places[sample] = places[sample] or #lines + 1 -- a later sample with the same labels wins
        lines[places[sample]] = ("%s %s\n"):format(sample, value)
      end
    end
  end
  return table.concat(lines)
end
