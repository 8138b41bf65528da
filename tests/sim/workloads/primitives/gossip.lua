-- Gossip in each mode. No mix may hang, whoever dies; every result is a mean of what the workers
-- began with; and where nobody dies, lock step gives just what a loop over the rounds does.
--
-- In half of the seeds `main` changes the topology and the size meanwhile. All must change at one
-- round, and where nobody dies or is removed, the mean is kept.
--
-- In some seeds a member rests for longer than coord takes to find a deadlock, and there is none.
-- In others the members ask `coord.stopping()` in each step, so a shrink waits for their steps.
local coord = require "coord"
local journal = require "journal"
local sim = require "coord.sim"

local workload = {}

local ROUNDS, LEAST, MOST, LONG_REST = 10, 3, 5, 2
local TOPOLOGIES = { "ring", "biring", "complete", "exponential" }

-- The last topology of a seed. Its members know it by the round in which nobody sends.
local function last_topology(_, size)
  local all = {}
  for rank = 0, size - 1 do
    all[rank + 1] = rank
  end
  return { all, all, all, {} }
end

function workload.plan(plan)
  plan.mode = journal.one_of { "gala", "sync", "push_sum" }
  plan.staleness = plan.mode == "sync" and 0 or math.random(0, 2)
  plan.topology = journal.one_of(TOPOLOGIES)
  plan.elements = journal.one_of { 2, 2, 1500 }
  plan.uneven = plan.mode ~= "sync" or math.random(3) == 1
  plan.changes = math.random(2) == 1 and {} or nil
  local size, grows_only = plan.count, math.random(2) == 1
  for i = 1, plan.changes and math.random(0, 4) or 0 do
    local scales = plan.restart ~= "group" and math.random(2) == 1
    local count = scales and math.random(grows_only and size or LEAST, MOST) or size
    plan.changes[i] = scales and count or journal.one_of(TOPOLOGIES)
    plan.least = (count < size or plan.least) and LEAST or nil
    size = count
  end
  plan.rests = math.random(plan.mode == "gala" and 2 or 8) == 1
  plan.heeds = plan.least and math.random(2) == 1
  plan.notice = plan.heeds and 4 * LONG_REST or plan.notice
end

function workload.main(run, plan)
  for _, change in ipairs(plan.changes or {}) do
    coord.sleep(math.random(3) > 1 and math.random() * plan.span / 2 or 0)
    if math.random(6) == 1 and not plan.network then -- the others go on by claiming their rounds
      sim.fault { kind = "stall", worker = "w/" .. math.random(0, LEAST - 1), seconds = 0.12 }
    end
    journal.note("change", change)
    if type(change) == "number" then
      run:scale("w", change)
    else
      run:policy("w", { topology = change })
    end
  end
  if plan.changes then
    pcall(run.wait, run, "w", { ready = true }) -- some may have ended instead
    coord.sleep(math.random() * plan.span / 2)
    run:policy("w", { topology = last_topology })
  end
end

-- Writes down the round that was merged, if one was, with its peers.
local function mix(w, gossip, x)
  local options, before = math.random(4) == 1 and journal.briefly() or {}, gossip:round()
  return journal.call("mix", {}, options, function()
    return gossip:mix(x, options)
  end, function(merged)
    assert(x[1] == x[#x], "the elements were mixed differently")
    local round = gossip:round() - 1
    if round < before or round > before and not merged then -- it skipped, or has only joined
      return merged, x[1]
    end
    return merged, x[1], round, w:peers(round)
  end)
end

-- The rest follows a mix that has left its messages unread, which holds up the most.
local function pause(w, plan, gossip, merged)
  if w.rank == 0 and plan.rests and not merged and gossip:round() > 0 then
    plan.rests = false
    coord.sleep(LONG_REST)
  end
  journal.pause()
end

local function mix_through_changes(w, plan, gossip, x)
  local periods = plan.mode == "push_sum" and plan.staleness > 0 and 10 or 1
  while periods > 0 do
    if plan.heeds and coord.stopping() then
      return
    end
    local _, _, _, round, to = mix(w, gossip, x)
    periods = periods - (round and not to[1] and 1 or 0)
    pause(w, plan, gossip, round)
  end
  if w:peers(gossip:round())[1] then -- otherwise it has been removed
    journal.note("saw every change")
  end
end

function workload.run(w, plan)
  local gossip = coord.gossip("gossip", { mode = plan.mode, staleness = plan.staleness })
  local x = coord.tensor("f64", { plan.elements }):fill(w.rank + 1)
  local left = plan.uneven and math.random(ROUNDS // 2, ROUNDS) or ROUNDS
  while left > 0 and not plan.changes do
    local ok, _, _, round = mix(w, gossip, x)
    left = left - (ok and 1 or 0)
    pause(w, plan, gossip, round)
  end
  if plan.changes then
    mix_through_changes(w, plan, gossip, x)
  end
  if math.random(2) == 1 then
    journal.method(gossip, "leave", {}, {})
  end
end

local function check_lock_step(history, plan)
  local rounds = { [0] = {} } -- what each rank has before each round
  for rank = 0, plan.count - 1 do
    rounds[0][rank] = rank + 1
  end
  for round = 0, ROUNDS - 1 do
    rounds[round + 1] = {}
    for _, call in ipairs(history.calls) do
      if call.op == "mix" and call.results and call.results[3] == round then
        local sum = rounds[round][call.life.rank]
        for _, peer in ipairs(call.results[5]) do
          sum = sum + rounds[round][peer]
        end
        local mean = sum / (1 + #call.results[5])
        history:expect(math.abs(call.results[2] - mean) < 1e-9, call.to, "the mean is %.17g", mean)
        rounds[round + 1][call.life.rank] = mean
      end
    end
  end
end

-- One that ended before it heard of a change may have used the old topology for longer.
local function check_one_round(history)
  local calls = {} -- by epoch and round
  for _, note in ipairs(history:notes_of("saw every change")) do
    for _, call in pairs(note.life.calls) do
      local round = call.results and call.results[3]
      local key = round and note.life.epoch .. " " .. round
      if key then
        calls[key] = calls[key] or {}
        table.insert(calls[key], call)
      end
    end
  end
  local function has(call, side, other)
    return (" " .. table.concat(call.results[side], " ") .. " "):find(" " .. other.life.rank .. " ")
  end
  for _, of_round in pairs(calls) do
    for _, sender in ipairs(of_round) do
      for _, receiver in ipairs(of_round) do
        local agree = not has(sender, 4, receiver) == not has(receiver, 5, sender)
        history:expect(agree, sender.to, "%s has another topology in this round", receiver.life.who)
      end
    end
  end
end

-- Every topology here is regular, so without staleness all weights are 1 after each round.
local function check_mean(history, plan, held)
  local sum, mean = 0, (#history.lives + 1) / 2
  for _, life in ipairs(history.lives) do
    local agrees = plan.staleness == 0 or math.abs(held[life] - mean) < 1e-4
    history:expect(agrees, life.last, "%s ends with %.17g, not the mean", life.who, held[life])
    sum = sum + held[life]
  end
  local kept = plan.staleness > 0 or math.abs(sum / #history.lives - mean) < 1e-9
  history:expect(kept, #history.lines, "the mean has become %.17g", sum / #history.lives)
end

function workload.check(history, plan)
  local undisturbed, held = true, {}
  for _, life in ipairs(history.lives) do
    undisturbed = undisturbed and life.state == "completed" and not life.faults.stop
  end
  for _, call in ipairs(history.calls) do
    local life = call.life
    if call.op == "mix" and call.results then
      local merged, value = table.unpack(call.results)
      local within = value > 1 - 1e-9 and value < (plan.changes and MOST or plan.count) + 1e-9
      history:expect(within, call.to, "this is no mean of the first values")
      local kept = math.abs(value - (held[life] or life.rank + 1)) < 1e-9
      history:expect(merged or kept, call.to, "it did not merge, and yet it changed")
      held[life] = value
    elseif call.code then
      local withdrawn = call.code == "timeout" or call.code == "cancelled" or call.code == "stopped"
      history:expect(withdrawn, call.to, "gossip does not raise %s", call.code)
      local stuck = call.code == "stopped" and plan.heeds and not next(history.faults)
      history:expect(not stuck, call.to, "it could not finish its step during the notice")
    end
  end
  check_one_round(history)
  if undisturbed and not plan.changes and not plan.uneven then
    check_lock_step(history, plan)
  elseif undisturbed and plan.changes and not plan.least and plan.mode ~= "gala" then
    check_mean(history, plan, held)
  end
end

return workload
