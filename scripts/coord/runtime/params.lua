-- `coord.params`: adds updates written in Lua to the engine's parameter tables.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"

---@alias coord.Update fun(keys: any, stored: any, pushed: any, lengths: any?): any?

---@param self userdata
---@param update coord.Update
---@param batch table<string, userdata>
local function apply(self, update, batch)
  local updated = update(batch.keys, batch.stored, batch.pushed, batch.lengths)
  ops.params.finish_batch(self, updated == nil and batch.stored or updated)
end

---An error in `update` is sent to the worker that pushed, and the server continues.
---@param self userdata
---@param update coord.Update
local function run_updates(self, update)
  while true do
    local taken, batch = pcall(ops.params.next_batch, self)
    if not taken then
      return
    end
    local applied, caught = xpcall(apply, errors.caught, self, update, batch)
    if not applied then
      local fault = errors.fault(errors.unpack(caught))
      local message = fault.message:gsub("\0", "\\0")
      future.shielded(ops.params.finish_batch, self, nil, message, fault.traceback or "")
    end
  end
end

---Answers pushes and pulls until this worker is stopped, or the table is destroyed.
---@param self userdata
---@param options? table
---@return coord.Future?
local function serve(self, options)
  local update = type(options) == "table" and options.update
  if update == "function" then
    errors.raise("invalid", "give `update` the function itself, not the word")
  elseif options and type(update) == "function" then
    local given = options
    options = {}
    for name, value in pairs(given) do
      options[name] = name == "update" and "function" or value
    end
    process.background(false, run_updates, self, update) -- it first runs once `serve` has begun
  end
  return ops.params.serve(self, options)
end

local methods = engine.metas.params.__index
methods.serve, methods.next_batch, methods.finish_batch = serve, nil, nil

return { open = ops.params.open }
