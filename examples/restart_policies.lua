-- What a restart policy is worth: 512 workers train for a simulated day under each of two, while
-- the same hosts fail at the same times.
--
--   coord sim examples/restart_policies.lua --hosts 64
local coord = require "coord"
local sim = require "coord.sim"

local args = coord.args {
  workers = 512,
  hours = 24.0,
  failures = 8, -- hosts that crash in that time
  startup = 120.0, -- seconds, as are the next two
  step = 300.0,
  checkpoint_every = 3600.0,
}

-- Rank 0 counts the steps. When it starts again, what came after the last checkpoint is lost; any
-- other worker that starts again takes the weights of those who have kept theirs.
local function train(w)
  local store, barrier = coord.store, coord.barrier(w.group)
  local done, saved = w.group .. "/done", w.group .. "/saved"
  if w.rank == 0 then
    store:put(done, store:get(saved) or 0)
  end
  coord.sleep(args.startup)
  while true do
    coord.sleep(args.step)
    barrier:wait()
    if w.rank == 0 and store:add(done, 1) % math.ceil(args.checkpoint_every / args.step) == 0 then
      store:put(saved, store:get(done))
    end
  end
end

---@return number share of the time that went into steps that were kept
local function try(run, policy, failures)
  local name, began = "restart_" .. policy, coord.now()
  run:start(name, { like = "trainer", count = args.workers, restart = policy })
  for _, failure in ipairs(failures) do
    sim.fault { kind = "crash", at = began + failure.after, worker = name .. "/" .. failure.rank }
  end
  coord.sleep(args.hours * 3600)
  run:stop(name)
  run:wait(name)
  return coord.store:get(name .. "/done") * args.step / (args.hours * 3600)
end

return coord.experiment {
  stall_after = math.huge,
  groups = { trainer = { count = 0, gpus = 1, max_restarts = math.huge, run = train } },
  main = function(run)
    assert(sim.active, "this is a day's work: run it with `coord sim`, and --hosts 64")
    local failures, useful = {}, {}
    for i = 1, args.failures do -- the first 8 ranks are on the coordinator's host
      failures[i] =
        { after = math.random() * args.hours * 3600, rank = math.random(8, args.workers - 1) }
    end
    for _, policy in ipairs { "group", "worker" } do
      useful[policy] = try(run, policy, failures)
      print(('restart = "%s": %.1f%% useful work'):format(policy, 100 * useful[policy]))
    end
    return useful
  end,
}
