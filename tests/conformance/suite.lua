-- Runs the cases of one file in cases/, one after another, each in groups of its own.
--
--   coord run tests/conformance/suite.lua file=queues [only=lease] [--transport tls]
--
-- A file returns its cases by name. A case that is a function runs twice: alone in a worker, and
-- in `main`. Any other is a table that describes the group `own "w"`:
--
--   count, run, restart, max_restarts, topology, spares, daemon    as in an experiment
--   ends     the final state of each rank that is not to complete
--   alone    its workers die, so each needs a process of its own
--   main     function(run), beside the workers
--   groups   more groups, by name, with the same fields
--
-- Cases use nothing but coord: no files, clocks, pids or state shared between workers.
local check = require "check"
local coord = require "coord"

local args = coord.args { file = "", only = "", per_process = 1, patience = 40.0 }
local cases = require("cases." .. args.file)

local function groups_of(case)
  if type(case) == "function" then
    return { w = { run = case } }
  end
  local groups = { w = case.run and case or nil }
  for name, group in pairs(case.groups or {}) do
    groups[name] = group
  end
  return groups
end

local function with_traceback(problem)
  return { problem = problem, text = debug.traceback(tostring(problem), 2) }
end

local function was_stopped(problem)
  return type(problem) == "table" and problem.code == "stopped"
end

local function work(w)
  local body = groups_of(cases[w.config.case])[w.config.group].run
  local passed, result = xpcall(body, with_traceback, w)
  if passed then
    return result
  elseif result.problem ~= check.DELIBERATE and not was_stopped(result.problem) then
    coord.store:put(check.own "failure", ("%s: %s"):format(w.name, result.text))
  end
  error(result.problem, 0)
end

local function start(run, name, groups, started)
  for short, group in pairs(groups) do
    run:start(check.own(short), {
      like = "template",
      count = 0,
      config = { case = name, group = short },
      restart = group.restart or "ignore",
      max_restarts = group.max_restarts,
      topology = group.topology,
      spares = group.spares,
      per_process = args.per_process > 1 and not group.alone and args.per_process or nil,
    })
    started[#started + 1] = check.own(short)
  end
  for short, group in pairs(groups) do
    run:scale(check.own(short), group.count or 1)
  end
end

local function check_ends(run, short, group)
  if group.daemon then
    run:stop(check.own(short))
  end
  for rank, worker in ipairs(run:wait(check.own(short))) do
    local expected = (group.ends or {})[rank - 1] or group.daemon and "interrupted" or "completed"
    assert(
      worker.state == expected,
      ("%s is %s, not %s"):format(worker.name, worker.state, expected)
    )
  end
end

local function in_workers(run, started, name)
  local case = cases[name]
  local groups = groups_of(case)
  start(run, name, groups, started)
  if type(case) == "table" and case.main then
    case.main(run)
  end
  for _, daemons in ipairs { false, true } do
    for short, group in pairs(groups) do
      if (group.daemon or false) == daemons then
        check_ends(run, short, group)
      end
    end
  end
end

-- What went wrong, if anything did.
local function attempt(run, number, body, ...)
  local started = {}
  check.begin(number)
  local playing = coord.spawn(xpcall, body, with_traceback, run, started, ...)
  local failure = coord.store:wait(check.own "failure", { async = true })
  local ended = pcall(coord.wait, { playing, failure }, { count = 1, timeout = args.patience })
  local problem = coord.store:get(check.own "failure") or not ended and "it did not end"
  if not problem then
    local passed, caught = playing:wait()
    problem = not passed and caught.text
  end
  failure:cancel()
  playing:cancel()
  run:stop(started)
  return problem or nil
end

local function in_main(_, _, name)
  cases[name](coord.self())
end

local function main(run)
  local names, failures = {}, {}
  for name in pairs(cases) do
    names[#names + 1] = name:find(args.only, 1, true) and name or nil
  end
  table.sort(names)
  coord.handle("kill", function(_, caller)
    run:signal(caller, "KILL")
  end)
  for i, name in ipairs(names) do
    failures[name] = attempt(run, 2 * i, in_workers, name)
    if type(cases[name]) == "function" then
      failures[name .. " (in main)"] = attempt(run, 2 * i + 1, in_main, name)
    end
  end
  for name, problem in pairs(failures) do
    print(("FAILED %s\n%s\n"):format(name, problem))
  end
  assert(next(failures) == nil, "some cases failed")
  return #names
end

return coord.experiment {
  name = "conformance",
  grace = 5,
  groups = { template = { count = 0, run = work } },
  main = main,
}
