local coord = require "coord"
local journal = require "journal"
local values = require "values"

local workload = {}

function workload.plan(plan)
  plan.capacity, plan.closes = math.random(1, 4), math.random(3) == 1
end

function workload.run(w, plan)
  local queue, leases, count = coord.queue("queue", { capacity = plan.capacity }), {}, 0
  local function put()
    local label, options = values.label(), journal.briefly_from(plan)
    journal.call("put", { label }, options, function()
      return values.lend(label, function(value)
        return queue:put(value, options)
      end)
    end)
  end
  local function get()
    journal.method(queue, "get", {}, journal.briefly_from(plan), values.read)
  end
  local function lease()
    count = count + 1
    local name = ("%s#%d.%d"):format(w.name, w.attempt, count)
    journal.call("lease", { name }, journal.briefly_from(plan), function(options)
      return queue:lease(options)
    end, function(value, ticket)
      leases[#leases + 1] = { name, ticket }
      return values.read(value)
    end)
  end
  local function settle() -- now and then for a second time
    local op, held = journal.one_of { "ack", "ack", "release" }, leases[1]
    if held then
      journal.call(op, { held[1] }, journal.at_once(), function(options)
        return queue[op](queue, held[2], options)
      end)
      leases = math.random(6) > 1 and { table.unpack(leases, 2) } or leases
    end
  end
  local function size()
    journal.method(queue, "size", {}, journal.at_once())
  end
  local steps = { put, put, put, get, lease, lease, settle, settle, size }
  journal.wander(16, steps)
  if plan.closes and w.rank == 0 then
    journal.method(queue, "close", {}, {})
  end
  journal.wander(6, steps)
end

-- A lease is its name, its item and its holder.
local function end_lease(state, name, again)
  for i, lease in ipairs(state.leases) do
    if lease[1] == name then
      table.remove(state.leases, i)
      table.move(state.items, 1, again and #state.items or 0, 2)
      state.items[1] = again and lease[2] or state.items[1]
      return {}
    end
  end
  return "not_found"
end

function workload.check(history, plan)
  local model = { initial = { items = {}, leases = {}, unread = {} } }

  function model.size(state)
    return { #state.items + #state.leases }
  end

  function model.put(state, _, label)
    if state.closed or model.size(state)[1] >= plan.capacity then
      return state.closed and "closed" or "blocked"
    end
    table.insert(state.items, label)
    return {}
  end

  function model.get(state, call)
    local label = table.remove(state.items, 1)
    if not label then
      return state.closed and not state.leases[1] and "closed" or "blocked"
    elseif call.op == "get" and call.optional then
      state.unread[call.life.who] = label
    end
    return call.code == "peer_lost" and values.lost(history, label, call) and "peer_lost"
      or { label }
  end

  function model.lease(state, call, name)
    local label, outcome = state.items[1], model.get(state, call)
    if label then
      table.insert(state.leases, { name, label, call.life.who })
    end
    return outcome
  end

  -- An item whose value is lost is leased until that is known, and then it is gone.
  function model.forfeit(state, _, name, call)
    for _, lease in ipairs(state.leases) do
      if lease[1] == name and values.lost(history, lease[2], call) then
        return end_lease(state, name, false)
      end
    end
  end

  -- A worker that ends in a get gives back what that has taken, unless it dies first.
  function model.give_back(state, _, who)
    table.insert(state.items, 1, state.unread[who])
    return state.unread[who] and {}
  end

  function model.expand(entry, add)
    if entry.op == "get" and entry.optional then
      local args = { entry.life.who }
      add { op = "give_back", args = args, from = entry.from, to = entry.to, optional = true }
    elseif
      entry.op == "lease" and (entry.optional or entry.code == "peer_lost" and not entry.withdrawn)
    then
      local args, optional = { entry.args[1], entry }, entry.optional
      add { op = "forfeit", args = args, from = entry.from, to = entry.to, optional = optional }
    end
  end

  function model.ack(state, _, name)
    return end_lease(state, name, false)
  end

  function model.release(state, _, name)
    return end_lease(state, name, true)
  end

  function model.close(state)
    state.closed = true
    return {}
  end

  function model.ended(state, call)
    for i = #state.leases, 1, -1 do
      if state.leases[i][3] == call.life.who then
        end_lease(state, state.leases[i][1], true)
      end
    end
    return {}
  end

  model.reset = plan.restart == "run"
    and function(state)
      state.items, state.leases, state.unread, state.closed = {}, {}, {}, nil
      return {}
    end
  require "linearize"(history, model)
end

return workload
