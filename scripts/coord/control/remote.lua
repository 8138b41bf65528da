-- The run's control for any client: the methods of `run`, called by name. What a guest has started
-- or subscribed to ends with it.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local handle = require "coord.control.handle"
local ops = require "coord.runtime.ops"
local tables = require "coord.runtime.tables"

local remote = {}

local METHODS = {
  "control",
  "drain",
  "finish",
  "hosts",
  "on",
  "policy",
  "remove",
  "restart",
  "scale",
  "signal",
  "spares",
  "start",
  "stop",
  "undrain",
  "wait",
  "workers",
}
local MOST_ARGUMENTS = 4

---@type table<string, function[]> for each attached client, what is to be undone when it goes
local undos = {}

---@param undo function[]
local function undo_all(undo)
  for _, step in ipairs(undo) do
    future.spawn(true, pcall, step) -- one fails only if the run is ending
  end
end

---A callback that passes the event on to a method of the client's.
---@param caller string
---@param method any
---@return function
local function forwarder(caller, method)
  errors.expect(method, "string", "the name of the method that takes the events")
  return function(event)
    future.spawn(true, pcall, ops.rpc.call, caller, method, event) -- the client may have gone
  end
end

---@param run coord.Run
---@param name string of a group that has just been started
---@param stop function
---@return function that stops it, unless its name has gone to another group since
local function while_it_lasts(run, name, stop)
  local spec = run.model.groups[name].spec
  return function()
    return not run.model.outcome and (run.model.groups[name] or {}).spec == spec and stop()
  end
end

---Lua holds bytes as strings. A value that is taken out of its table must be marked as bytes again.
---@param received any
---@param key any
local function keep_bytes(received, key)
  if type(received) == "table" then
    received[key] = engine.as_received(received, key)
  end
end

---@param method string
---@param args any[]
local function keep_users_bytes(method, args)
  if method == "start" then
    keep_bytes(args[2], "config")
  elseif method == "finish" then
    keep_bytes(args, 1)
  elseif method == "control" then
    keep_bytes(args, 3)
  end
end

---@param run coord.Run
---@param views table[]
local function keep_results_bytes(run, views)
  for _, view in ipairs(views) do
    local member, result = run.model.members[view.name], view.result
    if member and member.gave_bytes and type(result) == "string" then
      view.result = engine.as_bytes(result)
    end
  end
end

---@param run coord.Run
---@param order { method: string, args: any[] }
---@param caller string
---@return any
function remote.perform(run, order, caller)
  errors.expect(order, "table", "an order for the run")
  local method, args, undo = order.method, order.args or {}, {}
  local namespace = run.pool and require("coord.pool.clients").namespace_of(run.pool, caller)
  local own = handle.new { run = run, undo = undo, namespace = namespace }
  if not tables.find(METHODS, method) then
    errors.raise("invalid", "run has no %s; %s", errors.show(method), errors.hint(method, METHODS))
  end
  errors.expect(args, "table", "the arguments of an order")
  args[2] = method == "on" and forwarder(caller, args[2]) or args[2]
  keep_users_bytes(method, args)
  local result = own[method](own, table.unpack(args, 1, MOST_ARGUMENTS))
  if method == "wait" or method == "workers" then
    keep_results_bytes(run, result)
  elseif method == "start" or method == "scale" or method == "remove" then
    run:catch_up() -- the answer must not overtake the engine's news of the workers
  end
  if method ~= "on" and not (method == "start" and caller:find("^guest/")) then
    return result
  end
  local step = method == "on" and undo[1] or while_it_lasts(run, args[1], undo[1])
  remote.when_gone(run, caller, step)
end

---Has `step` called in a task of its own once a client has gone, which it may have already.
---@param run coord.Run
---@param client string
---@param step function
function remote.when_gone(run, client, step)
  run:catch_up()
  if run.attached[client] then
    undos[client] = undos[client] or {}
    table.insert(undos[client], step)
  else
    undo_all { step }
  end
end

---Undoes what a client that has gone had started or subscribed to.
---@param name string
function remote.forget(name)
  undo_all(undos[name] or {})
  undos[name] = nil
end

return remote
