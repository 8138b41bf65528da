-- Looks for an order of the calls, each at some moment between its start and its answer, in which a
-- sequential model gives the same answers. Raises if there is none.
--
-- A model has `initial`, a table, and a function `(state, call, ...)` for each kind of call.
-- That changes the state and returns the list of results; or an error's code; or "blocked" if the
-- call would wait; or nil if it cannot be here at all. A call that was withdrawn must be blocked,
-- at a moment after its timeout or its cancelling: so a lost wake-up has no order.
--
-- Optional: `ended(state, call)` for the end of `call.life`; `reset(state)` for a restart of the
-- group or run; `expand(entry, add)` to add entries for what else follows from a call.
local show = require("journal").show

local WITHDRAWN = { timeout = true, cancelled = true, stopped = true }

local function copy(value)
  local made = {}
  for key, item in next, value do
    made[key] = type(item) == "table" and copy(item) or item
  end
  return made
end

-- An entry is a call with the positions between which it takes effect. One with no answer is
-- `optional`, and none takes effect after its life's end unless it `outlasts` that.
local function entry_of(history, call)
  local entry = setmetatable({ optional = not call.to, began = call.from }, { __index = call })
  local seen = call.life.seen or math.huge
  entry.to = math.min(call.to or math.huge, seen)
  history:expect(not call.to or call.from < seen, call.from, "a worker that had ended was answered")
  if call.code == "timeout" then
    local due = history:position(history:time(call.from) + call.timeout - 1e-8)
    entry.from = math.max(call.from, due)
  elseif call.code == "cancelled" then
    entry.from = call.cancelled
  end
  entry.withdrawn = WITHDRAWN[call.code] or call.code == "peer_lost" and call.details.worker
  return entry
end

local function entries_of(history, model)
  local entries = {}
  local function add(entry)
    entry.args, entry.number = entry.args or {}, #entries + 1
    entries[#entries + 1] = entry
  end
  for _, call in ipairs(history.calls) do
    local entry = entry_of(history, call)
    if entry.from < entry.to then
      add(entry)
      if model.expand then
        model.expand(entry, add)
      end
    else
      history:expect(not call.to, call.from, "a call was withdrawn after its worker's end")
    end
  end
  for _, life in ipairs(history.lives) do
    add { op = "ended", life = life, from = history.ending(life), to = life.seen }
  end
  for _, at in ipairs(history.resets) do
    add { op = "reset", from = at, to = at }
  end
  table.sort(entries, function(a, b)
    return a.from < b.from or (a.from == b.from and a.number < b.number)
  end)
  return entries
end

local function agrees(entry, outcome)
  if entry.withdrawn then
    return outcome == "blocked"
  elseif entry.results then
    entry.shown = entry.shown or show(entry.results)
    return type(outcome) == "table" and show(outcome) == entry.shown
  end
  return outcome and outcome ~= "blocked" and (not entry.code or outcome == entry.code)
end

-- The state after the entry, or nil if it cannot come next.
local function apply(model, state, entry, ended)
  if ended[entry.life or false] and not entry.outlasts then
    return nil
  elseif not model[entry.op] then
    return assert(entry.op == "ended" or entry.op == "reset", entry.op) and state
  end
  local after = copy(state)
  local outcome = model[entry.op](after, entry, table.unpack(entry.args))
  return agrees(entry, outcome) and after or nil
end

-- The entries that could come next, in the order of their ends: `open` but for one, and those of
-- the rest that begin before any of them ends.
local function frontier(entries, open, without, next_entry)
  local now = table.move(open, 1, #open, 1, {})
  table.remove(now, without)
  while entries[next_entry] and (not now[1] or entries[next_entry].from <= now[1].to) do
    local at = #now + 1
    while at > 1 and now[at - 1].to > entries[next_entry].to do
      at = at - 1
    end
    table.insert(now, at, entries[next_entry])
    next_entry = next_entry + 1
  end
  return now, next_entry
end

return function(history, model)
  local entries, dead_ends, ended = entries_of(history, model), {}, {}
  local furthest = { to = 0 }

  local function search(state, open, next_entry)
    if not open[1] then
      return true
    end
    local place = { next_entry }
    for i, entry in ipairs(open) do
      place[i + 1] = entry.number
    end
    place = table.concat(place, " ")
    if dead_ends[place] and dead_ends[place][show(state)] then
      return false
    end
    if open[1].optional and search(state, frontier(entries, open, 1, next_entry)) then
      return true
    end
    for i, entry in ipairs(open) do
      local after = apply(model, state, entry, ended)
      local life = entry.op == "ended" and entry.life or history
      ended[life] = after and true
      if after and search(after, frontier(entries, open, i, next_entry)) then
        return true
      end
      ended[life] = nil
    end
    dead_ends[place] = dead_ends[place] or {}
    dead_ends[place][show(state)] = true
    if open[1].to > furthest.to then
      furthest = { to = open[1].to, entry = open[1], state = state }
    end
    return false
  end

  if not search(model.initial, frontier(entries, {}, nil, 1)) then
    local entry = furthest.entry
    local answer = entry.code or show(entry.results)
    local what = "no order explains the %s answered by %s; the state may have been %s"
    history:expect(false, entry.to, what, entry.op, answer, show(furthest.state))
  end
end
