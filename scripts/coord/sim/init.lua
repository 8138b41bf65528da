-- `require "coord.sim"`: faults and loads that a script schedules. Under `coord run` they are
-- checked, and nothing happens. docs/simulation.md is the reference.
local declared = require "coord.sim.declared"
local errors = require "coord.runtime.errors"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local tables = require "coord.runtime.tables"

local world = package.preload["coord.sim.world"] and require "coord.sim.world"

---@class coord.ScheduledFault
---@field kind "delay" | "kill" | "stall" | "crash" | "partition" | "reset" | "cut"
---@field at? number on the clock of `coord.now`; by default now
---@field worker? string by default one at random
---@field host? string by default that of `worker`, or one at random
---@field other? string the second host, or a worker on it; by default one at random
---@field one_way? boolean a cut stops only what `host` sends
---@field seconds? number

local sim = {
  ---Whether this is a simulation.
  active = world ~= nil,
  ---@type integer?
  seed = world and world.seed,
}

---The fields that each kind of fault takes, beside `kind` and `at`.
---@type table<string, table<string, type>>
local FIELDS = {
  delay = { seconds = "number" },
  kill = { worker = "string" },
  stall = { worker = "string", seconds = "number" },
  crash = { host = "string", worker = "string" },
  partition = { host = "string", worker = "string", seconds = "number" },
  reset = { host = "string", worker = "string", other = "string" },
  cut = {
    host = "string",
    worker = "string",
    other = "string",
    one_way = "boolean",
    seconds = "number",
  },
}

---@param given table
---@param own table<string, type> the fields that it takes, beside `at`
---@param kind string
---@param noun string
local function check_fields(given, own, kind, noun)
  for name, value in pairs(given) do
    local expected = own[name] or (name == "at" and "number")
    if not expected then
      local hint = errors.hint(name, { "at", table.unpack(errors.names(own)) })
      errors.raise("invalid", "%s has no field '%s'; %s", kind, name, hint)
    end
    errors.expect(value, expected, ("`%s` of %s"):format(name, noun))
    if expected == "number" and not (value >= 0 and value <= 1e9) then
      errors.raise("invalid", "`%s` of %s is from 0 to 1e9 seconds, not %s", name, noun, value)
    end
  end
end

---@param list table[] where it goes if the script's top level is running
---@param method string where it goes otherwise
---@param given table
local function schedule(list, method, given)
  if not ops.hooks.declaring then
    return world and ops.rpc.call("main", method, given)
  end
  if not process.self then
    table.insert(list, tables.copy(given))
  end
end

---Schedules a fault. It can be called at the top level, in `main` or in a worker.
---@param fault coord.ScheduledFault
function sim.fault(fault)
  errors.expect(fault, "table", "the argument of sim.fault")
  local own = FIELDS[fault.kind]
  if not own then
    local hint = errors.hint(fault.kind, errors.names(FIELDS))
    errors.raise("invalid", "there is no fault of the kind %s; %s", errors.show(fault.kind), hint)
  end
  check_fields(fault, tables.copy(own, { kind = "string" }), "a " .. fault.kind, "a fault")
  return schedule(declared.faults, "coord.fault", fault)
end

---Schedules a `coord load`. It can be called wherever `sim.fault` can.
---@param load { file: string, name: string?, at: number? }
function sim.load(load)
  errors.expect(load, "table", "the argument of sim.load")
  check_fields(load, { file = "string", name = "string" }, "a load", "a load")
  errors.expect(load.file, "string", "`file` of a load")
  schedule(declared.loads, "coord.schedule_load", load)
end

---Schedules a `coord unload`.
---@param unload { name: string, at: number? }
function sim.unload(unload)
  errors.expect(unload, "table", "the argument of sim.unload")
  check_fields(unload, { name = "string" }, "an unload", "an unload")
  errors.expect(unload.name, "string", "`name` of an unload")
  schedule(declared.loads, "coord.schedule_load", unload)
end

---The messages that the run has sent so far, but for heartbeats; nil under `coord run`.
---@return { messages: integer, coordinator_messages: integer, coordinator_bytes: integer }?
function sim.traffic()
  if world then
    local messages, central, bytes = world.traffic()
    return { messages = messages, coordinator_messages = central, coordinator_bytes = bytes }
  end
end

return sim
