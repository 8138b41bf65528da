-- Workers that use one primitive as their first act, and end at once. So links are still being
-- made, and what was sent is still on its way, when the news of an end sets out.
local coord = require "coord"

local COUNT, ROUNDS = 8, 3

local function filled(value, size)
  return coord.tensor("f64", { size }):fill(value)
end

local acts = {}

function acts.gossip(w, size)
  local gossip, x = coord.gossip("g", { mode = "sync" }), filled(w.rank, size)
  for _ = 1, ROUNDS do
    assert(gossip:mix(x))
  end
  assert(x[size] == (COUNT - 1) / 2)
end

function acts.send(w, size)
  local team, x, y, sends = coord.team(), filled(w.rank, size), filled(0, size), {}
  for step = 1, ROUNDS do
    sends[step] = team:send((w.rank + step) % COUNT, x, { async = true })
  end
  for step = 1, ROUNDS do
    team:recv((w.rank - step) % COUNT, y)
    assert(y[size] == (w.rank - step) % COUNT)
  end
  coord.wait(sends)
end

function acts.allreduce(w, size)
  local x = filled(w.rank, size)
  coord.team():allreduce(x, "max")
  assert(x[size] == COUNT - 1)
end

function acts.broadcast(w, size)
  local x = filled(w.rank, size)
  coord.team():broadcast(x, 1)
  assert(x[size] == 1)
end

function acts.allgather(w, size)
  assert(coord.team():allgather(filled(w.rank, size))[COUNT][size] == COUNT - 1)
end

function acts.call(w, size)
  local other, asked = w.rank ~ 1, coord.future()
  coord.handle("give", function()
    coord.spawn(asked.resolve, asked)
    return filled(w.rank, size)
  end)
  assert(coord.call("w/" .. other, "give")[size] == other)
  asked:wait()
end

function acts.buffer(w, size)
  local buffer = coord.buffer("b", { slots = COUNT })
  buffer:put(w.rank, filled(w.rank, size))
  assert(buffer:get((w.rank + 1) % COUNT)[size] == (w.rank + 1) % COUNT)
end

function acts.queue(w, size)
  local queue = coord.queue("q" .. w.rank // 2, { capacity = 1 })
  if w.rank % 2 == 0 then
    queue:put(filled(w.rank, size))
  else
    assert(queue:get()[size] == w.rank - 1)
  end
end

local args = coord.args { act = "gossip", size = 1 }

return coord.experiment {
  groups = {
    w = {
      count = COUNT,
      placement = "spread",
      topology = "exponential",
      run = function(w)
        acts[args.act](w, args.size)
      end,
    },
  },
}
