-- A trainer sends its weights to four readers. Before and after, the run waits for SIGUSR1.
local coord = require "coord"

local args = coord.args { tensors = 64, bytes = 1 << 30 }

local function model(value)
  local tensors = {}
  for i = 1, args.tensors do
    tensors["layer" .. i] = coord.tensor("u8", { args.bytes // args.tensors }):fill(value)
  end
  return tensors
end

local function pause()
  coord.barrier("pause", { parties = 6 }):wait()
  coord.barrier("pause"):wait()
end

local function work(w)
  local weights, own = coord.buffer("weights", { slots = 1 }), model(w.rank + 1)
  pause()
  if w.rank == 0 then
    weights:put(0, own)
  else
    weights:get(0, { into = own })
  end
  pause()
  assert(own.layer1:sum() == #own.layer1 and own["layer" .. args.tensors][1] == 1)
end

return coord.experiment {
  groups = { w = { count = 5, run = work } },
  main = function(run)
    local barrier, measured = coord.barrier("pause", { parties = 6 }), nil
    run:on("signal", function()
      measured:resolve(true)
    end)
    for _ = 1, 2 do
      measured = coord.future()
      barrier:wait()
      print "paused"
      measured:wait()
      barrier:wait()
    end
  end,
}
