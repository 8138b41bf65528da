-- Runs one Python case as the workers of the group `w`.
local coord = require "coord"

local args = coord.args {
  python = "python3",
  module = "",
  case = "",
  count = 2,
  gpus = 0.125,
  killed = false, -- rank 0 kills all the others
}

local function check_deaths(run)
  local first = run:wait("w/0")[1]
  assert(first.state == "completed", "w/0 is " .. first.state)
  for _, worker in ipairs(run:wait "w") do
    assert(worker.rank == 0 or worker.signal == 9, worker.name .. " was not killed")
  end
end

return coord.experiment {
  groups = {
    w = {
      count = args.count,
      gpus = args.gpus,
      restart = args.killed and "ignore" or "never",
      cmd = { args.python, "worker.py", args.module, args.case },
    },
  },
  main = args.killed and check_deaths or nil,
}
