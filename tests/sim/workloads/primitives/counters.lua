local coord = require "coord"
local journal = require "journal"

local workload = {}

function workload.run(_, plan)
  local counters, least = coord.counters("counters", { size = 2 }), 0
  local function add()
    journal.method(counters, "add", { math.random(0, 1), math.random(-1, 3) }, journal.at_once())
  end
  local function wait_min()
    local wanted = least + math.random(0, 3)
    local ok, now = journal.method(counters, "wait_min", { wanted }, journal.briefly_from(plan))
    least = ok and now or least
  end
  journal.wander(20, {
    add,
    add,
    add,
    wait_min,
    wait_min,
    function()
      local value = least + math.random(-2, 4)
      journal.method(counters, "set", { math.random(0, 1), value }, journal.at_once())
    end,
    function()
      journal.method(counters, "get", { math.random(0, 1) }, journal.at_once())
    end,
    function()
      least = select(2, assert(journal.method(counters, "min", {}, {})))
    end,
  })
end

local model = { initial = { 0, 0 } }

function model.add(state, _, index, delta)
  state[index + 1] = state[index + 1] + delta
  return { state[index + 1] }
end

function model.set(state, _, index, value)
  state[index + 1] = value
  return {}
end

function model.get(state, _, index)
  return { state[index + 1] }
end

function model.min(state)
  return { math.min(state[1], state[2]) }
end

function model.wait_min(state, _, least)
  return model.min(state)[1] >= least and model.min(state) or "blocked"
end

function workload.check(history, plan)
  model.reset = plan.restart == "run"
    and function(state)
      state[1], state[2] = 0, 0
      return {}
    end
  require "linearize"(history, model)
end

return workload
