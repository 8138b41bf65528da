-- coord inside an application's Lua state: a whole run, or the module alone.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local json = require "coord.json"
local process = require "coord.runtime.process"
local tasks = require "coord.runtime.tasks"

local embedded = {}

---What `coord_lua_load` was given.
---@class coord.Loading: coord.Embedding
---@field path string
---@field source? string
---@field args string[]
---@field run_dir? string
---@field resume boolean
---@field stay boolean
---@field transport string
---@field listen? string
---@field token_file string
---@field hosts integer
---@field cpus? string
---@field gpus? string

---@param record table
---@return table record with nothing where JSON has null
local function without_nulls(record)
  for key, value in pairs(record) do
    if value == json.null then
      record[key] = nil
    elseif type(value) == "table" and key ~= "result" then
      without_nulls(value)
    end
  end
  return record
end

---@param loading coord.Loading
---@return coord.Report
local function run(loading)
  local plan = require "coord.script.plan"
  local description =
    require("coord.agent.host").describe { cpus = loading.cpus, gpus = loading.gpus }
  local made = plan.load(loading.path, loading.args, loading.source)
  if not loading.listen then
    require("coord.supervisor.fit").check(made, description)
  end
  local _, report = require("coord.coordinator").run(made, description, {
    run_dir = loading.run_dir,
    resume = loading.resume,
    stay = loading.stay,
    transport = loading.transport,
    listen = loading.listen,
    token_file = loading.token_file,
    hosts = loading.hosts > 0 and loading.hosts or nil,
    embedded = loading,
  })
  return assert(report)
end

---The body of the coroutine that the engine resumes. It yields whether it has more to do.
---@param loading coord.Loading
---@return string? code nil if the run has completed
---@return string? message
---@return table? record
---@return boolean? refused before the engine was used
function embedded.run(loading)
  tasks.embedded = coroutine.running()
  local ran, report = pcall(run, loading)
  if not ran then
    local problem = report --[[@as any]]
    local code = errors.is(problem) and problem.code or "invalid"
    return code, errors.fault(problem).message, nil, process.self == nil
  end
  local record = without_nulls(report.record)
  if record.status == "interrupted" then
    return "stopped", "the run was interrupted", record
  end
  return report.failure and "remote", report.failure, record
end

---Makes the state speak as the client that it has been lent.
function embedded.adopt()
  local name, profile = engine.self()
  process.self = process.worker(profile or { name = name })
  process.self.pid = require("coord.sys").identity()
  tasks.adapt_coroutines()
end

return embedded
