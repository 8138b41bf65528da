-- The end of a run, as `result.json` and the console have it.
local blame = require "coord.diagnose.blame"
local columns = require "coord.runtime.columns"
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local json = require "coord.json"
local names = require "coord.runtime.names"
local queries = require "coord.supervisor.model"
local tables = require "coord.runtime.tables"
local unfinished = require "coord.diagnose.unfinished"

---@class coord.Report
---@field exit_status integer
---@field record table what `result.json` holds
---@field failure? string

---Writes `result.json`, and says how the run ended.
---@param run coord.Run
---@return coord.Report
return function(run)
  local outcome, where = assert(run.model.outcome), run.directory
  local workers = tables.list()
  local verdict = outcome.status == "failed" and blame.judge(run) or nil
  for i, member in ipairs(run:everyone()) do
    local view = queries.view(member)
    workers[i] = tables.pick(view, "name state attempt host stats")
    for _, field in ipairs { "result", "exit_code", "signal" } do
      workers[i][field] = view[field] == nil and json.null or view[field]
    end
  end
  local seconds = engine.now() - run.began
  run:record("run", { status = outcome.status })
  local record = {
    name = run.plan.name,
    status = outcome.status,
    result = run.result == nil and json.null or run.result,
    cause = verdict and blame.record(verdict) or json.null,
    victims = tables.list(verdict and verdict.victims),
    workers = workers,
    seconds = math.floor(seconds * 1000) / 1000,
  }
  local problem = where:finish(record)
  local failures = verdict and blame.summary(run, verdict) or {}
  local lost, lost_points = 0, where.lost["metrics.jsonl"] or 0
  for _, lines in pairs(where.lost) do
    lost = lost + lines
  end
  if lost > 0 then
    local text = "dropped %s that could not be written to %s: %s"
    table.insert(failures, text:format(names.count(lost, "line"), where.shown, where.problem))
  end
  if lost_points > 0 then
    table.insert(failures, ("metrics.jsonl lacks %s"):format(names.count(lost_points, "point")))
  end
  if problem then
    table.insert(failures, ("the result could not be written: %s"):format(problem))
  end
  console.progress()
  for _, group in ipairs(outcome.status == "completed" and run.model.order or {}) do
    local gone = group.spec.elastic and tables.pluck(queries.lost(group), "name") or {}
    if gone[1] then
      console.say("lost on the way, and not replaced: %s", names.brief(gone))
    end
  end
  local cut_short = outcome.status == "completed" and unfinished.cut_short(run) or {}
  if cut_short[1] then
    local text = "%s died after the team's last step, so work after the loop may not have been done"
    console.say(text, names.brief(cut_short))
  end
  for _, failure in ipairs(failures) do
    console.say("%s", failure)
  end
  console.say(
    where.about and "%s %s after %s; see %s" or "%s %s after %s, before it began; %s is as it was",
    columns.clean(run.plan.name),
    outcome.status,
    names.duration(seconds),
    columns.clean(where.shown)
  )
  local failure = failures[1] and table.concat(failures, "\ncoord: ")
  local exit_status = outcome.signal and 128 + outcome.signal or failure and 1 or 0
  return { exit_status = exit_status, record = record, failure = failure }
end
