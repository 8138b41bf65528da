-- Scripts that a simulation loads and unloads at given times. As with `coord load`, one that fails
-- is reported, and the run goes on.
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local json = require "coord.json"
local loads = require "coord.control.loads"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local rpc = require "coord.runtime.rpc"
local script = require "coord.script"

local scheduled = {}

---@class coord.ScheduledLoad
---@field file? string none for an unload
---@field name? string by default the file's path
---@field at? number on the clock of `coord.now`; by default now
---@field from? string the folder that a relative path starts from; by default the experiment's

---@param run coord.Run
---@param asked coord.ScheduledLoad
---@return string full the path of its file, or of the file that its name may stand for
---@return string shown relative to the experiment if it can be, so that events replay anywhere
local function path_of(run, asked)
  local path = asked.file or asked.name --[[@as string]]
  local full = files.full_path(files.within(asked.from or run.plan.folder, path))
  return full, files.below(run.plan.folder, full) or full
end

---@param run coord.Run
---@param asked coord.ScheduledLoad
local function perform(run, asked)
  local full, shown = path_of(run, asked)
  if not asked.file then
    return loads.unload(asked.name --[[@as string]], shown)
  end
  local order = { source = script.read(full).source, folder = files.folder_of(full) }
  order.path, order.name = shown, asked.name
  local value = loads.load(run, order)
  return value ~= nil and console.say("%s returned %s", shown, json.encode(value))
end

---@param run coord.Run
---@param asked coord.ScheduledLoad
local function schedule(run, asked)
  process.background(true, function()
    ops.worker.sleep(math.max((asked.at or 0) - engine.now(), 0))
    while not run.begun do
      ops.worker.sleep(0.001)
    end
    if run.model.outcome then
      return
    end
    local done, problem = pcall(perform, run, asked)
    local cut_short = errors.is(problem, "cancelled") or run.model.outcome or run.model.restart
    if not done and not cut_short then
      local verb = asked.file and "loading" or "unloading"
      console.say("%s %s failed: %s", verb, asked.file or asked.name, errors.message(problem))
    end
  end)
end

---Raises `invalid` if one of the files cannot be read.
---@param plan coord.Plan
---@param all coord.ScheduledLoad[]
function scheduled.check(plan, all)
  for _, asked in ipairs(all) do
    if asked.file then
      script.read(files.within(asked.from or plan.folder, asked.file))
    end
  end
end

---@param run coord.Run
---@param all coord.ScheduledLoad[]
function scheduled.start(run, all)
  rpc.provide {
    schedule_load = function(asked)
      scheduled.check(run.plan, { asked })
      schedule(run, asked)
    end,
  }
  for _, asked in ipairs(all) do
    schedule(run, asked)
  end
end

return scheduled
