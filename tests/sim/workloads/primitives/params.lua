-- A parameter table. Each rank pushes 1 to its own keys and pulls everyone's. No pull may return
-- before the slowest clock is within the bound, or lack a push from before that clock; and a
-- snapshot has each push whole or not at all. In some seeds the group is scaled meanwhile.
local coord = require "coord"
local journal = require "journal"

local workload = {}

local ROUNDS, EACH = 6, 4

function workload.plan(plan)
  plan.staleness = journal.one_of { 0, 0, 1, 2 }
  plan.servers = journal.one_of { { "main" }, { "main", "w/0" } }
  plan.fresh = math.random(2) == 1
  plan.saves = #plan.servers > 1 and math.random(2) == 1
  plan.least = plan.restart ~= "group" and math.random(2) == 1 and plan.count - 1 or nil
  plan.most = plan.least and plan.count + 1 or plan.count
end

local function open(plan)
  local options = { servers = plan.servers, clients = "w", dtype = "i64" }
  options.staleness = plan.staleness
  return coord.params("table", options)
end

function workload.main(run, plan)
  open(plan):serve { async = true }
  for _ = 1, plan.least and 4 or 0 do
    local count = math.random(plan.least, plan.most)
    coord.sleep(math.random() ^ 2 * plan.span / 2)
    journal.call("scale", { count }, {}, function()
      run:scale("w", count)
    end)
  end
end

local function keys_from(first, count)
  local keys = coord.tensor("u64", { count })
  for i = 1, count do
    keys[i] = first + i
  end
  return keys
end

-- What the snapshot has for each of the first `count` keys.
local function saved(path, count)
  local file <close> = assert(io.open(path, "rb"))
  local bytes, at, values = file:read("a"), 45, coord.tensor("i64", { count })
  while at <= #bytes do
    local _, rows, _, first = ("<i8i8i8"):unpack(bytes, at)
    for i = 0, rows - 1 do
      values[("<i8"):unpack(bytes, first + 8 * i)] = ("<i8"):unpack(bytes, first + 8 * (rows + i))
    end
    at = first + 16 * rows + 4
  end
  return values:totable()
end

function workload.run(w, plan)
  if w.rank >= (plan.least or math.huge) then
    coord.sleep(math.random() * plan.span / 4) -- it may be removed before it opens the table
  end
  local p = open(plan)
  local serves = plan.servers[2] == w.name and p:serve { async = true, fresh = plan.fresh }
  local own, ones = keys_from(w.rank * EACH, EACH), coord.tensor("i64", { EACH }):fill(1)
  local all, path = keys_from(0, plan.most * EACH), ("%s/%d.params"):format(w.run_dir, w.rank)
  local _, clock = journal.method(p, "clock", {}, {})
  local function push()
    journal.call("push", {}, journal.at_once(), function(options)
      options.priority = math.random(3)
      return p:push(own, ones, options)
    end)
  end
  for _ = 1, math.random(ROUNDS // 2, ROUNDS) do
    journal.call("pull", { clock }, journal.at_once(), function(options)
      return p:pull(all, options)
    end, all.totable)
    journal.pause()
    if plan.saves and math.random(8) == 1 then
      journal.call("save", {}, journal.at_once(), function(options)
        return p:save(path, options)
      end, function()
        return saved(path, #all)
      end)
    end
    local pushing = coord.spawn(push) -- it is in flight while the clock is ticked
    coord.sleep(0)
    local ticked, now = journal.method(p, "clock", {}, journal.at_once())
    clock = ticked and now or clock
    pushing:wait()
  end
  if serves or math.random(2) == 1 then
    journal.method(p, "leave", {}, {})
  end
  if serves then
    pcall(coord.store.wait, coord.store, "never", { from = "w" }) -- until the others have ended
  end
end

-- The hash of docs/parameters.md, for two servers.
local function on_main(key, plan)
  key = (key ~ key >> 31) * 0xbf58476d1ce4e5b9
  return #plan.servers == 1 or (key ~ key >> 29) * 0x94d049bb133111eb >= 0
end

-- The lives of a rank that have used the same table as the call.
local function lives_beside(history, call, rank)
  local lives = {}
  for _, life in ipairs(history.lives) do
    local same = history.plan.restart ~= "run" or life.epoch == call.life.epoch
    lives[#lives + 1] = same and life.rank == rank and life or nil
  end
  return lives
end

-- Whether the life may have been removed from its group before the call was answered.
local function is_removed(history, life, call)
  for _, scale in ipairs(history.calls) do
    local shrinks = scale.op == "scale" and scale.args[1] <= life.rank and scale.from < call.to
    if shrinks and (life.born or 0) < (scale.to or math.huge) and scale.from < life.seen then
      return true
    end
  end
  return false
end

-- Whether the life's clock has counted from the start of the pull to its end.
local function counts(history, life, pull)
  local first, last = life.calls[1], life.calls[#life.calls]
  return first
    and first.results
    and first.from < pull.from
    and history.ending(life) > pull.to
    and not (last.op == "leave" and last.from < pull.to)
    and not (is_removed(history, life, pull) or is_removed(history, pull.life, pull))
end

-- The position of the tick that took the life's clock to `wanted`, or may have; 0 if none had to.
local function reached(life, wanted)
  local clock = life.calls[1].results[1] - 1
  for _, call in ipairs(life.calls) do
    if clock >= wanted then
      return 0
    elseif call.op == "clock" and not call.code then
      clock = clock + 1
      if clock == wanted then
        return call.from
      end
    end
  end
  return math.huge
end

-- The fewest and the most pushes of a rank that a pull or a save can see.
local function bounds(history, call, rank)
  local least, most = 0, 0
  for _, life in ipairs(lives_beside(history, call, rank)) do
    local tick = 0
    if call.op == "pull" and counts(history, life, call) then
      local wanted = call.args[1] - history.plan.staleness
      tick = reached(life, wanted)
      history:expect(tick < call.to, call.to, "the clock of %s is below %d", life.who, wanted)
    end
    for _, push in ipairs(life.calls) do
      if push.op == "push" and push.from < call.to then
        most = most + 1
        least = least + (push.results and (push.to < call.from or push.from < tick) and 1 or 0)
      end
    end
  end
  return least, most
end

local function never_struck(lives)
  return #lives == 1 and lives[1].state == "completed" and not lives[1].faults.stop
end

local function check_values(history, plan, call)
  local values, intact = call.results[1], #lives_beside(history, call, 0) == 1
  for rank = 0, plan.most - 1 do
    local least, most = bounds(history, call, rank)
    local whole = call.op == "save" and intact and never_struck(lives_beside(history, call, rank))
    for key = rank * EACH + 1, rank * EACH + EACH do
      local fresh = values[key] >= least or plan.fresh and not (intact or on_main(key, plan))
      history:expect(fresh, call.to, "key %d lacks some of %d pushes", key, least)
      history:expect(values[key] <= most, call.to, "key %d has had only %d pushes", key, most)
      history:expect(not whole or values[key] == values[rank * EACH + 1], call.to, "a push is torn")
    end
  end
end

local WITHDRAWN = { timeout = true, cancelled = true, stopped = true }

function workload.check(history, plan)
  for _, call in ipairs(history.calls) do
    if call.results and (call.op == "pull" or call.op == "save") then
      check_values(history, plan, call)
    elseif call.code == "peer_lost" then
      history:expect(call.details.worker == plan.servers[2], call.to, "that is no lost server")
    elseif call.code then
      history:expect(WITHDRAWN[call.code], call.to, "a table does not raise %s", call.code)
    end
  end
end

return workload
