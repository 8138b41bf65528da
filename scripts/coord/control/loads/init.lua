-- The scripts that `coord load` has sent to the live coordinator, by name. docs/loading.md is the
-- reference.
--
-- A name has at most one load that is in force, and one whose function is running. The second
-- replaces the first in one step, when that function has returned.
local Load = require "coord.control.loads.load"
local budgets = require "coord.runtime.budget"
local console = require "coord.rundir.console"
local engine = require "coord.engine"
local environment = require "coord.control.loads.environment"
local errors = require "coord.runtime.errors"
local handle = require "coord.control.handle"
local remote = require "coord.control.remote"
local script = require "coord.script"
local tables = require "coord.runtime.tables"
local tasks = require "coord.runtime.tasks"

local loads = {}

-- A load's function runs in a system task, so that it runs even while `main` computes. But the
-- simulator does not count the sleeps of those, and would take the run for hung.
local SIMULATED = package.preload["coord.sim.world"] ~= nil

---@class coord.LoadOrder: coord.Source
---@field name? string by default its path
---@field modules? table<string, coord.Source | false> those that were sent from beside the file
---@field folder? string the file's, if that is on the coordinator's host
---@field attended? boolean it is given up if its sender goes before its function has returned

---@type table<string, coord.Load>, table<string, coord.Load>
local loaded, loading = {}, {}

---Returns the first result of the script's code, or raises its fault as the sender is to see it.
---@param load coord.Load
---@param code function
---@return any
local function call_for_sender(load, code, ...)
  local task = tasks.current()
  local forget = load:keep("function", function()
    tasks.cancel(task)
  end)
  task.system = not SIMULATED
  local ok, value = load:enter(budgets.run, code, ...)
  task.system = true
  forget()
  if load.why then
    task.cancelled = nil
    error(load:ending(), 0)
  elseif not ok then
    error(errors.new("remote", value.message, { traceback = value.traceback }), 0)
  end
  return value
end

---Waits until no other function of this name is running. One that does not return soon is ended.
---@param load coord.Load
local function take_turn(load)
  while loading[load.name] and not load.why do
    local earlier = loading[load.name]
    local function gone()
      return loading[load.name] ~= earlier
    end
    if not load.run:await("loads", gone, Load.GRACE) and not load.why then
      earlier:finish("it was loaded again before its function had returned")
      load.run:await("loads", gone)
    end
  end
  if load.why then
    error(load:ending(), 0)
  end
  loading[load.name], load.previous = load, loaded[load.name]
end

---Runs the file and its function, and registers its handlers.
---@param load coord.Load
---@param chunk function
---@param caller coord.Caller
---@return any result
local function start(load, chunk, caller)
  local body = call_for_sender(load, chunk)
  if type(body) ~= "function" then
    local text = "%s returns %s, and must return a function(run)"
    errors.raise("invalid", text, load.path, errors.show(body))
  end
  local result = call_for_sender(load, body, handle.new(caller))
  load:register_handlers()
  return result
end

---Puts a load in the place of the previous one. Nothing else runs between the two.
---@param load coord.Load
local function commit(load)
  local previous = load.previous
  loaded[load.name] = load
  load:take_over()
  load.run:record("load", { name = load.name, path = load.path, replaced = previous and true })
  return previous and previous:finish("it was replaced")
end

---Runs the function that a file returns.
---@param run coord.Run
---@param order coord.LoadOrder
---@param sender? string
---@return any result nil if it is not a value that can be sent
function loads.load(run, order, sender)
  errors.expect(order, "table", "a script to load")
  errors.expect(order.path, "string", "a script's path")
  errors.expect(order.source, "string", "a script's source")
  errors.expect(order.name or "", "string", "a load's name")
  local load = Load.new(run, order.name or order.path, order.path)
  local compiled, chunk = pcall(script.compile, order, environment(load, order))
  if not compiled then
    errors.raise("invalid", "%s", chunk)
  end
  if order.attended and sender then
    remote.when_gone(run, sender, function()
      if load.state == "loading" then
        console.say("the load '%s' is given up, since its sender has gone", load.name)
        load:finish("its sender has gone")
      end
    end)
  end
  take_turn(load)
  local _ <close> = errors.finally(function()
    loading[load.name] = nil
    run:notify("loads")
  end)
  local caller = load:caller()
  caller.undo = {}
  local ok, value = pcall(start, load, chunk, caller)
  local undo = not load.why and caller.undo or {}
  caller.undo = nil
  if not ok then
    load:finish("it has failed")
    for i = #undo, 1, -1 do
      pcall(undo[i]) -- one fails only if the run is ending
    end
    error(value, 0)
  end
  commit(load)
  if pcall(engine.check_value, value) then
    return value
  end
end

---@return coord.Load[] all in the order of their names
local function all()
  local found = {}
  for _, name in ipairs(errors.names(tables.copy(loading, tables.copy(loaded)))) do
    found[#found + 1] = loaded[name]
    found[#found + 1] = loading[name] and loading[name].state == "loading" and loading[name] or nil
  end
  return found
end

---Ends loads together, and returns once their code has ended.
---@param chosen coord.Load[]
---@param reason "unload" | "restart"
local function end_all(chosen, reason)
  local why = reason == "restart" and "the run is restarting" or "it was unloaded"
  for _, load in ipairs(chosen) do
    loaded[load.name] = nil
    load:withdraw(why)
    load.run:record("unload", { name = load.name, reason = reason })
  end
  for _, load in ipairs(chosen) do
    load:finish(why)
  end
end

---@param name string
---@param path? string the name of the file that `name` may stand for
---@return { name: string }
function loads.unload(name, path)
  errors.expect(name, "string", "a load's name")
  local present = all()
  local names = tables.pluck(present, "name")
  local wanted = not tables.find(names, name) and path or name
  local chosen = tables.map(present, function(load)
    return load.name == wanted and load
  end)
  if not chosen[1] then
    errors.raise("not_found", "there is no load '%s'; %s", name, errors.hint(name, names))
  end
  end_all(chosen, "unload")
  return { name = wanted }
end

---Ends every load, as `main` is about to begin again.
function loads.end_for_restart()
  while all()[1] do -- more may come while these end
    for _, load in ipairs(all()) do
      console.say("the load '%s' ends, since the run restarts", load.name)
    end
    end_all(all(), "restart")
  end
end

---@return { loads: table[] }
function loads.list()
  return { loads = tables.list(tables.map(all(), Load.view)) }
end

return loads
