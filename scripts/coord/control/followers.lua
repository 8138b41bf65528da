-- The guests that wait to hear how the run ends, since they cannot read its directory.
local directory = require "coord.rundir.directory"
local future = require "coord.runtime.future"
local json = require "coord.json"
local tables = require "coord.runtime.tables"
local tasks = require "coord.runtime.tasks"

local followers = {}

local LONGEST_RESULT = 64 << 10

---Answers a guest once the run has ended.
---@param run coord.Run
---@param guest string
---@return string? text as of `result.json`, without the workers' results or a long one of the run's
function followers.await(run, guest)
  run:catch_up()
  if not run.attached[guest] then
    return nil
  end
  run.followers = run.followers or {}
  run.followers[guest] = run.followers[guest] or future.new()
  return run.followers[guest]:wait()
end

---@param run coord.Run
---@param guest string one that has gone
function followers.forget(run, guest)
  if run.followers[guest] then
    future.settle(run.followers[guest], true)
    run.followers[guest] = nil
  end
end

---@param run coord.Run
---@param record table that of `result.json`
function followers.tell(run, record)
  local brief = { format = directory.FORMAT, workers = {} }
  tables.pick(record, "name status cause victims seconds", brief)
  for i, worker in ipairs(record.workers) do
    brief.workers[i] = tables.pick(worker, "name state attempt host exit_code signal")
  end
  local encoded, result = pcall(json.encode, record.result, false, error) -- on a large tensor
  brief.result = encoded and #result <= LONGEST_RESULT and record.result or nil
  local text = json.encode(brief)
  for _, told in pairs(run.followers) do
    future.settle(told, true, text)
  end
  tasks.yield() -- for their answers to be sent
end

return followers
