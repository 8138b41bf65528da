-- Runs one case of cases/ on the device plug-in that is loaded; with no case, lists them.
--
-- A case is a list of functions, one for each worker of the group `w`, with these fields:
--   count        more workers than functions: the rest run the last one
--   cards        2: each worker has a whole GPU; otherwise they share one
--   late         the function of the worker `late`, which starts once all have called `ready`
--   per_process  as in a group
--   dies         the rank that is killed
--   strict       it steers the test device
--   ipc          it is about CUDA IPC, which TLS does not use
--   tls          it is about what only TLS does
--   long         it takes some seconds
--   alone        it reads the free memory of the GPU, so no other case may run beside it
local check = require "check"
local coord = require "coord"

local cases = {}
for file in ("tensors published calls ipc direct full outflows gossip teams random"):gmatch "%S+" do
  for name, case in pairs((require("cases." .. file))) do
    cases[name] = case
  end
end

local args = coord.args { case = "", transport = "auto" }
local case = cases[args.case] or {}
check.path = args.transport == "tls" and "staged" or "ipc"

local function list()
  local lines = {}
  for name, each in pairs(cases) do
    local needs = { name, each.cards or 1 }
    for _, need in ipairs { "strict", "ipc", "tls", "long", "alone" } do
      needs[#needs + 1] = each[need] and need or nil
    end
    lines[#lines + 1] = table.concat(needs, " ")
  end
  table.sort(lines)
  print(table.concat(lines, "\n"))
end

local function main(run)
  if args.case == "" then
    return list()
  end
  assert(cases[args.case], "there is no such case")
  coord.handle("kill", function(name)
    run:signal(name, "KILL")
  end)
  coord.handle("await_end", function(name)
    run:wait(name)
  end)
  if case.main then
    case.main(run)
  end
  for rank, worker in ipairs(run:wait "w") do
    local as_planned = rank - 1 == case.dies and worker.signal == 9
      or rank - 1 ~= case.dies and worker.state == "completed"
    assert(as_planned, ("%s is %s"):format(worker.name, worker.state))
  end
end

return coord.experiment {
  groups = {
    w = {
      count = case.count or #case,
      gpus = case.cards and 1 or 0.125,
      per_process = case.per_process,
      ready = case.late and "call" or nil,
      restart = case.dies and "ignore" or "never",
      run = function(w)
        case[math.min(w.rank + 1, #case)](w)
      end,
    },
    late = case.late and { gpus = 0.125, after = { "w" }, run = case.late } or nil,
  },
  main = main,
}
