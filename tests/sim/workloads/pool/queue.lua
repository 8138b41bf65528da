-- The pool's queue against the manual. The history's events rebuild the hosts and the queue. Each
-- actor that starts must be the one that the policy in force prefers, and must start promptly.
local policies = require "pool.policies"

local OFFERED = { cpus = 4, gpus = 2 } -- by each host
local SAME_MOMENT, PROMPTLY = 1e-4, 0.01

local function has_room(pool, cpus, gpus)
  for _, free in pairs(pool.hosts) do
    if free.cpus >= cpus and free.gpus >= gpus then
      return true
    end
  end
  return false
end

local function held_by(pool, client)
  local held, hosts = { actors = 0, cpus = 0, gpus = 0 }, 0
  for _, actor in pairs(pool.running) do
    if actor.client == client then
      held.actors = held.actors + 1
      held.cpus, held.gpus = held.cpus + actor.cpus, held.gpus + actor.gpus
    end
  end
  for _ in pairs(pool.hosts) do
    hosts = hosts + 1
  end
  held.share = math.max(held.cpus / (OFFERED.cpus * hosts), held.gpus / (OFFERED.gpus * hosts))
  return held
end

local NEXT = {}

-- Every actor needs a CPU, so only one that lacks GPUs alone can be overtaken.
function NEXT.first_come(pool, waiting)
  local gpus_awaited = false
  for _, actor in ipairs(waiting or pool.waiting) do
    if not has_room(pool, actor.cpus, actor.gpus) then
      if not has_room(pool, actor.cpus, 0) or has_room(pool, 0, actor.gpus) then
        return nil
      end
      gpus_awaited = true
    elseif actor.gpus == 0 or not gpus_awaited then
      return actor
    end
  end
end

function NEXT.fair_share(pool)
  local waiting = table.move(pool.waiting, 1, #pool.waiting, 1, {})
  table.sort(waiting, function(a, b) -- The simulator's sort is stable.
    return held_by(pool, a.client).share < held_by(pool, b.client).share
  end)
  return NEXT.first_come(pool, waiting)
end

function NEXT.newest(pool)
  for i = #pool.waiting, 1, -1 do
    local actor = pool.waiting[i]
    local below = held_by(pool, actor.client).actors < policies.QUOTA
    if below and has_room(pool, actor.cpus, actor.gpus) then
      return actor
    end
  end
end

local function account(pool, actor, sign)
  local free = pool.hosts[actor.host] or { cpus = OFFERED.cpus, gpus = OFFERED.gpus }
  free.cpus, free.gpus = free.cpus - sign * actor.cpus, free.gpus - sign * actor.gpus
  pool.running[actor.name] = sign > 0 and actor or nil
  return free.cpus >= 0 and free.gpus >= 0
end

local APPLY = {}

function APPLY.policy(_, pool, _, name)
  pool.policy = name ~= "broken" and name or pool.policy
end

function APPLY.host(_, pool, _, name, state)
  pool.hosts[name] = state == "joined" and { cpus = OFFERED.cpus, gpus = OFFERED.gpus } or nil
end

function APPLY.worker(history, pool, at, name, _, state, host)
  if state == "pending" then
    local client, cpus, gpus = name:match("^A_(%d+)_(%d+)_(%d+)")
    local actor = { name = name, client = client, cpus = tonumber(cpus), gpus = tonumber(gpus) }
    return table.insert(pool.waiting, actor)
  elseif pool.running[name] then
    return state ~= "running" and account(pool, pool.running[name], -1)
  end
  for i, actor in ipairs(pool.waiting) do
    if actor.name == name and state == "starting" then
      local preferred = history:time(at) - (actor.preferred or -1) < SAME_MOMENT
      history:expect(preferred, at, "%s starts, and is not next by %s", name, pool.policy)
      actor.host = host
      history:expect(account(pool, actor, 1), at, "%s is over-reserved", host)
    end
    if actor.name == name then
      return table.remove(pool.waiting, i)
    end
  end
end

return function(history)
  local pool = { policy = "first_come", hosts = {}, waiting = {}, running = {} }
  local due, since
  for at, line in ipairs(history.lines) do
    local time, note = line[1], line[4]
    if due then
      due.preferred = time
      history:expect(time - since < PROMPTLY, at, "%s is next and fits, but waits", due.name)
    end
    if APPLY[note.kind] then
      APPLY[note.kind](history, pool, at, table.unpack(note))
      local now_due = next(pool.hosts) and NEXT[pool.policy](pool)
      due, since = now_due, now_due == due and since or time
    end
  end
  local left = next(pool.running) or pool.waiting[1] and pool.waiting[1].name
  history:expect(not left, #history.lines, "%s has outlived its client", left)
end
