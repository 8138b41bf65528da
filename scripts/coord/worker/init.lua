-- A Lua worker: it fetches the script over its link, runs its function, and reports how it ended.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local rpc = require "coord.runtime.rpc"
local script = require "coord.script"
local sys = require "coord.sys"
local tasks = require "coord.runtime.tasks"

---@param bundle coord.Bundle
---@param source string the node that serves the script's files
local function search_the_coordinator(bundle, source)
  script.search_with(function(name)
    if bundle.modules[name] == nil then
      local asked = future.spawn(true, ops.rpc.call, source, "coord.module", name)
      bundle.modules[name] = asked:wait() --[[@as coord.Source | false]]
    end
    return bundle.modules[name]
  end)
  -- Lua's own search would read the script's folder if that is where the worker runs.
  package.path = (";" .. package.path):gsub(";[^/;][^;]*", ""):sub(2)
end

---Fetches the script, and returns a function that evaluates it.
---@param source string `main`, or the agent of a host that has joined
---@return fun(): any
local function fetch_script(source)
  local bundle = ops.rpc.call(source, "coord.script")
  search_the_coordinator(bundle, source)
  return function()
    return script.evaluate(bundle)
  end
end

---A spare evaluates the script as a guest, and then waits until it is a worker.
---@return fun(): any that returns the experiment
local function be_spare()
  engine.connect_spare()
  local experiment = fetch_script(os.getenv("COORD_SOURCE") or "main")()
  engine.take_over()
  local _, profile = engine.self()
  for _, field in ipairs { "name", "rank", "size", "attempt" } do
    sys.setenv("COORD_" .. field:upper(), tostring(profile[field]))
  end
  sys.setenv("COORD_RANKS", tostring(profile.rank))
  return function()
    return experiment
  end
end

---@param evaluate fun(): any
---@param profile table
---@return string? state
local function work(evaluate, profile)
  tasks.current().name = "main"
  local code = script.follow(evaluate(), profile.route)
  if type(code) ~= (profile.managed and "table" or "function") then
    errors.raise("invalid", "the script does not declare here what it did on the coordinator")
  end
  if profile.managed then
    return require("coord.worker.managed")(process.self, code, profile.manual)
  end
  local run = code -- tracebacks show the name of this variable
  local result = run(process.self)
  if result ~= nil then
    ops.worker.report("result", result)
  end
end

---Makes `os.exit(0)` end the worker as a return does: after its pending writes are delivered.
local function adapt_exit()
  local exit = os.exit
  rawset(os, "exit", function(status, ...)
    if status == nil or status == true or status == 0 then
      ops.worker.drain(false, true)
      ops.worker.leave_teams()
      engine.linger()
    end
    exit(status, ...)
  end)
end

---@param evaluate? fun(): any if the script has been fetched
---@return integer status
local function run_worker(evaluate)
  local _, profile = engine.self()
  local ended = future.new()
  adapt_exit()
  profile.pid = sys.identity()
  process.self = process.worker(profile)
  function process.on_fault(fault)
    future.settle(ended, true, fault)
  end
  rpc.provide {
    waits = process.waits,
    deadlock = process.deadlock,
    ping = function()
      return "pong"
    end,
    stacks = function()
      return require("coord.worker.stacks").list()
    end,
  }
  sys.answer_for_stacks(profile.name, function(...)
    require("coord.worker.stacks").write(...)
  end)

  evaluate = evaluate or fetch_script(profile.source or "main")
  local working = future.spawn(false, work, evaluate, profile)
  future.listen(working, function()
    future.settle(ended, true, future.fault(working) or process.ignored_fault())
  end)
  local fault = ended:wait()
  local is_latecomer = fault and fault.completed -- to an elastic team
  if not fault or is_latecomer then -- its other tasks and handlers go on, and can still fail it
    ended = future.new()
    local draining = ops.worker.drain(nil, nil, { async = true })
    future.listen(draining, function()
      future.settle(ended, true, future.fault(draining))
    end)
    fault = ended:wait()
  end
  if not fault then
    ops.worker.report("finished", not is_latecomer and working:wait() or nil)
    return 0
  end
  ops.worker.report("fault", fault)
  return fault.code == "stopped" and 0 or 1
end

---@param name string? the worker's, or the spare's
---@param sharing? boolean this state is attached, as one of its process's workers
---@return integer status
return function(name, sharing)
  local evaluate
  if not sharing then
    local ranks = os.getenv("COORD_RANKS") or ""
    sys.defer_stop()
    sys.raise_file_limit() -- each worker that it talks with takes a descriptor
    if ranks:find(",") then
      engine.share(ranks)
      return 0
    elseif name and name:find("/spare") then
      evaluate = be_spare()
    else
      engine.connect()
    end
  end
  local status = process.run(function()
    return run_worker(evaluate)
  end)
  engine.close()
  return status or 1
end
