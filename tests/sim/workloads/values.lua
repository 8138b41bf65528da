-- Values that say whether they have come whole and stay so. Each is known by a label. Those whose
-- label begins with "big" are large enough to be kept on their writer's host.
local coord = require "coord"

local values = {}

local made, received = 0, {}

local function number_of(label)
  return tonumber(label:match("%d+"))
end

function values.label()
  made = made + 1
  local w = coord.self()
  return (math.random(4) == 1 and "big" or "small") .. (w.pid * 10 + w.rank) * 100 + made
end

-- Calls `send(value)`, and then spoils the value: the call must have taken a snapshot.
function values.lend(label, send)
  local data = coord.tensor("f32", { label:find("^big") and 3000 or 2 }):fill(number_of(label))
  local results = table.pack(send { label = label, data = data })
  data:fill(-1)
  return table.unpack(results, 1, results.n)
end

-- The label of a value that was received. Raises if it, or one received earlier, is not as made.
function values.read(value, ...)
  received[#received + 1] = value
  for _, each in ipairs { value, received[math.random(#received)] } do
    assert(each.data:sum() == #each.data * number_of(each.label), "a value has changed")
  end
  return value.label, ...
end

-- Whether the call could fail for the value being lost. Its label is the last argument of its put.
function values.lost(history, label, call)
  for _, put in ipairs(label:find("^big") and history.calls or {}) do
    if put.op == "put" and put.args[#put.args] == label then
      return history:may_have_lost(put.life.host, call.to or call.life.seen)
        or call.life.state == "lost"
    end
  end
  return false
end

return values
