-- A barrier of members or of parties, with leaving, and with a group that shrinks and grows. In the
-- model a wait is two steps: an arrival, and a departure that finds it released or withdraws it.
local coord = require "coord"
local journal = require "journal"

local workload = {}

local WAITS = 14

function workload.plan(plan)
  plan.parties = math.random(5) == 1 and 2 or nil
  plan.patient = math.random(3) == 1 -- with no timeouts, a lost wake-up is a hang
  plan.hasty = math.random(3) == 1 -- with no pauses, members meet in shared memory
  local scales = not plan.parties and plan.restart == "worker" and math.random(2) == 1
  plan.least = scales and plan.count - 1 or nil
end

function workload.main(run, plan)
  for _, count in ipairs(plan.least and { plan.count + 1, plan.least } or {}) do
    coord.sleep(math.random() * plan.span)
    journal.call("scale", { count }, {}, function()
      run:scale("w", count)
    end)
  end
end

function workload.run(_, plan)
  local barrier = coord.barrier("barrier", { parties = plan.parties })
  for _ = 1, math.random(WAITS - 3, WAITS) do
    local patient = not plan.parties and (plan.patient or math.random(3) > 1)
    local ok, problem = journal.method(barrier, "wait", {}, patient and {} or journal.briefly())
    if not ok and (problem.code == "peer_lost" or problem.code == "invalid") then
      break
    elseif not plan.hasty then
      journal.pause()
    end
  end
  if not plan.parties and math.random(5) > 1 then
    journal.method(barrier, "leave", {}, {})
  end
end

-- `standing` is by rank: "counted", "joining" (from the next generation), or nil for one that is
-- out. `waits` is by life: 0 for an arrival, the generation once that is released, -1 if it is
-- not counted, or -1 - g if its rank was removed after it had arrived at generation g.
local function model_of(history, plan)
  local model = {}

  local function start_afresh(state)
    state.released, state.size = 0, plan.count
    state.standing, state.left, state.waits = {}, {}, {}
    for rank = 0, plan.count - 1 do
      state.standing[rank] = "counted"
    end
    return {}
  end

  local function arrivals(state)
    local count = 0
    for _, generation in pairs(state.waits) do
      count = count + (generation == 0 and 1 or 0)
    end
    return count
  end

  local function release_if_complete(state)
    local needed = 0
    for _, standing in pairs(state.standing) do
      needed = needed + (standing == "counted" and 1 or 0)
    end
    if arrivals(state) >= math.max(plan.parties or needed, 1) then
      state.released = state.released + 1
      for who, generation in pairs(state.waits) do
        state.waits[who] = generation == 0 and state.released or generation
      end
      for rank in pairs(state.standing) do
        state.standing[rank] = "counted"
      end
    end
    return {}
  end

  function model.admit(state, _, rank)
    if state.standing[rank] and arrivals(state) == 0 then
      state.standing[rank] = "counted"
    end
    return {}
  end

  function model.arrive(state, call)
    model.admit(state, call, call.life.rank)
    state.waits[call.life.who] = state.standing[call.life.rank] == "counted" and 0 or -1
    return release_if_complete(state)
  end

  function model.wait(state, call)
    local generation = state.waits[call.life.who]
    state.waits[call.life.who] = nil
    if generation and generation > 0 then
      return { generation }
    elseif generation and call.results and -generation - 1 <= state.released then
      return generation < -1 and { -generation - 1 } -- it was removed, but had been there
    end
    local rank = call.life.rank -- one removed before the barrier was made is no member
    local outsider = state.left[rank] or rank >= state.size
    return generation and (outsider and call.code == "invalid" and "invalid" or "blocked")
  end

  function model.leave(state, call)
    if call.code == "invalid" and call.life.rank >= state.size then
      return "invalid"
    end
    state.left[call.life.rank], state.standing[call.life.rank] = true, nil
    return release_if_complete(state)
  end

  function model.scale(state, _, size)
    for rank = size, state.size - 1 do
      state.standing[rank] = nil
    end
    for who, generation in pairs(state.waits) do
      if generation == 0 and history:life(who).rank >= size then
        state.waits[who] = -(state.released + 1) - 1
      end
    end
    for rank = state.size, size - 1 do
      state.standing[rank] = arrivals(state) == 0 and "counted" or "joining"
    end
    state.size = size
    return release_if_complete(state)
  end

  function model.ended(state, call)
    state.waits[call.life.who] = nil
    return {}
  end

  function model.expand(entry, add)
    local from, to = entry.began, entry.to
    if entry.op == "wait" then
      add { op = "arrive", life = entry.life, from = from, to = to, optional = entry.optional }
    elseif entry.op == "scale" and entry.args[1] > plan.count then
      -- A new rank is counted at once if it starts between two generations.
      for _, life in ipairs(history:lives_of("w/" .. plan.count, 0)) do
        add { op = "admit", args = { life.rank }, from = from, to = life.seen, optional = true }
      end
    end
  end

  model.initial, model.reset = {}, start_afresh
  start_afresh(model.initial)
  return model
end

local function has_left(history, name, call)
  for _, other in ipairs(history.calls) do
    local same = other.life.name == name and other.life.epoch == call.life.epoch
    if same and other.op == "leave" and other.results and other.from < call.to then
      return true
    end
  end
  return false
end

function workload.check(history, plan)
  for _, call in ipairs(history.calls) do
    local lost = call.code == "peer_lost" and call.details.worker
    if lost then
      local hopeless = history:gone_for_good(lost, call) and not has_left(history, lost, call)
      history:expect(hopeless, call.to, "%s is said to be lost, but has left or will be back", lost)
    end
  end
  require "linearize"(history, model_of(history, plan))
end

return workload
