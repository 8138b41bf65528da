-- GALA's own protocol, spelt out on coord's primitives. `coord.gossip` does all this in one call.
--
--   coord run examples/gala_protocol.lua learners=6 peers=2 staleness=1
--
-- Each learner has one outbox. Flags are indexed [sender][receiver]: `written` says that the outbox
-- is new to that receiver, and `read` that the receiver is done with it.
local coord = require "coord"

local args = coord.args { learners = 4, peers = 1, staleness = 0, steps = 100 }

local function learn(w)
  local written = coord.flags("written", { rows = w.size, cols = w.size })
  local read = coord.flags("read", { rows = w.size, cols = w.size, init = true })
  local outboxes = coord.buffer("outboxes", { slots = w.size })
  local clocks = coord.counters("clocks", { size = w.size })
  local x = coord.tensor("f32", { 1024 }):fill(w.rank)
  local to, from = w:peers(0)

  -- Publishing is a task of its own, so it goes on while the learner is blocked in a merge. GALA
  -- publishes only between merges, and with two peers that can deadlock.
  local function publish()
    while #to > 0 do
      read:take(w.rank, to)
      outboxes:put(w.rank, x)
      written:set(w.rank, to)
    end
  end

  local function merge()
    written:take(from, w.rank)
    local sum = x:clone()
    for _, sender in ipairs(from) do
      sum:axpy(1, (outboxes:get(sender)))
    end
    x:copy(sum:scale(1 / (#from + 1)))
    read:set(from, w.rank)
  end

  coord.barrier("start"):wait()
  local publisher, skipped = coord.spawn(publish), 0
  repeat
    -- An optimiser's step would come here.
    if skipped < args.staleness and not written:get(from, w.rank) then
      skipped = skipped + 1
    else
      merge()
      skipped = 0
      clocks:add(w.rank, 1)
    end
  until clocks:get(w.rank) == args.steps

  clocks:wait_min(args.steps) -- the slower ones still need this learner's outbox
  publisher:cancel()
  print(("%d became %g"):format(w.rank, x[1]))
  return x[1]
end

return coord.experiment {
  groups = {
    learner = { count = args.learners, topology = { "ring", peers = args.peers }, run = learn },
  },
}
