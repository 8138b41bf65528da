-- The workload's own arithmetic of room, which shares nothing with the scheduler's.
local room = {}

-- There are hosts with 4 CPUs and 2 GPUs, and one with 6 CPUs and no GPU.
function room.gpus_of(host)
  return host.cpus == 4 and 2 or 0
end

function room.group_of(name)
  return name:match("^[^/]*")
end

-- What the history keeps of the hosts' views.
function room.digest(views)
  local hosts = {}
  for i, view in ipairs(views) do
    hosts[i] = {
      name = view.name,
      cpus = view.cpus,
      free_cpus = view.free_cpus,
      free_gpus = view.free_gpus,
      running = table.move(view.running, 1, #view.running, 1, {}),
      drained = view.drained or nil,
      room = view.room,
    }
  end
  return hosts
end

-- A picky group takes only the hosts with an even number.
function room.accepts(rules, host)
  return not host.drained and not (rules.picky and host.name:find("[13579]$"))
end

-- How many workers fit on the host. `gone(name)` returns the needs of one that makes way.
function room.on(host, needs, gone)
  local cpus, gpus = host.free_cpus, host.free_gpus
  for _, name in ipairs(gone and host.running or {}) do
    local freed = gone(name)
    cpus, gpus = cpus + (freed and freed.cpus or 0), gpus + (freed and freed.gpus or 0)
  end
  return math.min(cpus // needs.cpus, needs.gpus > 0 and gpus // needs.gpus or math.huge)
end

-- Whether `count` workers of a group surely fit. Each process is taken to be a full one.
function room.fits(hosts, rules, count, gone)
  local size = rules.per_process
  for _, host in ipairs(hosts) do
    count = count - (room.accepts(rules, host) and room.on(host, rules, gone) // size * size or 0)
  end
  return count <= 0
end

return room
