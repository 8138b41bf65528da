local coord = require "coord"
local journal = require "journal"
local values = require "values"

local workload = {}

function workload.run(_, plan)
  local buffer, known = coord.buffer("buffer", { slots = 2 }), { [0] = 0, 0 }
  local function put()
    local slot, label, options = math.random(0, 1), values.label(), journal.at_once()
    local version = math.random(4) == 1 and known[slot] + math.random(3)
    journal.call("put", { slot, version, label }, options, function()
      options.version = version or nil
      return values.lend(label, function(value)
        return buffer:put(slot, value, options)
      end)
    end)
  end
  local function get()
    local slot, options = math.random(0, 1), journal.briefly_from(plan)
    local after = math.max(known[slot] + math.random(-1, 1), 0)
    local ok, _, version = journal.call("get", { slot, after }, options, function()
      options.after = after
      return buffer:get(slot, options)
    end, values.read)
    known[slot] = ok and version or known[slot]
  end
  journal.wander(20, { put, get, get })
end

function workload.check(history, plan)
  local model = { initial = { { false, 0 }, { false, 0 } } }

  function model.put(state, _, slot, version, label)
    local last = state[slot + 1][2]
    if version and version <= last then
      return "invalid"
    end
    state[slot + 1] = { label, version or last + 1 }
    return { version or last + 1 }
  end

  function model.get(state, call, slot, after)
    local held = state[slot + 1]
    if held[2] <= after then
      return "blocked"
    end
    return call.code == "peer_lost" and values.lost(history, held[1], call) and "peer_lost" or held
  end

  model.reset = plan.restart == "run"
    and function(state)
      state[1], state[2] = { false, 0 }, { false, 0 }
      return {}
    end
  require "linearize"(history, model)
end

return workload
