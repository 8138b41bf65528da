-- Avoiding a host that keeps failing. The restart policy counts each host's failures, and drains
-- one that has had too many. After a while that host gets another chance.
--
--   coord sim avoid.lua --hosts 3 bad=host1
local coord = require "coord"

local args = coord.args { bad = "host1", strikes = 3, pause = 600.0, workers = 3, work = 1.0 }

local failures = {} -- by host

local function has_others(run, name)
  for _, host in ipairs(run:hosts()) do
    if host.name ~= name and not host.drained then
      return true
    end
  end
  return false
end

local function avoid(failure, run)
  local host = failure.host
  if host and failure.reason ~= "lost" then -- A host that is lost takes no more workers anyway.
    failures[host] = (failures[host] or 0) + 1
    if failures[host] >= args.strikes and has_others(run, host) then
      print(("%s has had %d failures, and is drained"):format(host, failures[host]))
      failures[host] = 0
      run:drain(host)
      coord.spawn(function()
        coord.sleep(args.pause)
        pcall(run.undrain, run, host) -- It may have left the run by now.
      end)
    end
  end
  return "worker"
end

local function work(w)
  assert(w.host ~= args.bad, "the scratch disk cannot be read")
  coord.sleep(args.work)
  return w.host
end

return coord.experiment {
  groups = {
    job = {
      count = args.workers,
      run = work,
      placement = "spread",
      restart = avoid,
      max_restarts = { 20, per = 600 },
    },
  },
}
