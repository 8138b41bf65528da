-- A job that survives preemption: on a stop its workers agree on a last step and save it, and when
-- Slurm has requeued the job they go on from there.
local coord = require "coord"

local args = coord.args { steps = 1000, seconds = 0.01 }

local function work(w)
  local step = coord.store:get("step") or 0
  local stopping = coord.tensor("i32", { 1 })
  local team = coord.team("worker")
  print(("on %s, from step %d"):format(w.host, step))
  while step < args.steps and stopping[1] == 0 do
    coord.sleep(args.seconds)
    step, stopping[1] = step + 1, coord.stopping() and 1 or 0
    team:allreduce(stopping, "max")
  end
  if w.rank == 0 then
    coord.store:put("step", step, { durable = true })
    print(("saved step %d"):format(step))
  end
  return step
end

return coord.experiment {
  notice = 20, -- Slurm kills a job 30 s after its SIGTERM
  groups = { worker = { count = 2, placement = "spread", run = work } },
}
