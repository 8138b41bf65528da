-- The fields of an experiment and of a group, with their checks and defaults.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local placement = require "coord.placement"
local restart = require "coord.restart"
local tables = require "coord.runtime.tables"
local topology = require "coord.topology"

local fields = {}

fields.MOST_WORKERS = 65536
local MOST_PER_PROCESS = 4096

---A group's fields, checked and with their defaults.
---@class coord.GroupSpec: coord.Needs
---@field count integer
---@field per_process integer
---@field run? function
---@field cmd? string[] | function
---@field worker? coord.Hooks
---@field sim? function
---@field env? table | function
---@field cwd? string
---@field config any
---@field ports string[]
---@field ready "started" | "call" | { port: string, http: string?, timeout: number? }
---@field after string[]
---@field external? boolean
---@field daemon boolean
---@field managed boolean
---@field manual boolean
---@field torch boolean | string
---@field sees_all_gpus? boolean as under torchrun, though it reserves none
---@field restart coord.RestartPolicy
---@field max_restarts { count: number, per: number }
---@field hung_after? number
---@field probe boolean
---@field warm boolean
---@field placement coord.PlacementPolicy
---@field topology coord.TopologySpec
---@field gang boolean | function
---@field priority number
---@field spares integer

---@class coord.Experiment
---@field name? string
---@field groups table<string, coord.GroupSpec>
---@field main? function
---@field files string[]
---@field preempt coord.PreemptPolicy
---@field stall_after number
---@field lost_after number
---@field notice number
---@field grace number

---A check is given a value and its field's path. It returns the value to use, or raises.
---@alias coord.Check fun(value: any, path: string[]): any

---@param path string[]
---@param key any
---@return string[]
function fields.inside(path, key)
  return tables.append({ table.unpack(path) }, { tostring(key) })
end

---Raises `invalid`. The error's `path` names the field, so that its line can be found.
---@param path string[]
---@param format string
function fields.refuse(path, format, ...)
  error(errors.new("invalid", format:format(...), { path = path }), 0)
end

---Like `refuse`, with the field's full name in front of the message.
---@param path string[]
---@param format string
function fields.reject(path, format, ...)
  fields.refuse(path, "%s" .. format, table.concat(path, "."), ...)
end

local inside, refuse, reject = fields.inside, fields.refuse, fields.reject

---@param what string
---@param holds fun(value: any): any
---@return coord.Check
local function must_be(what, holds)
  return function(value, path)
    if not holds(value) then
      reject(path, " must be %s, not %s", what, errors.show(value))
    end
    return value
  end
end

---@param kind string
---@param what? string
---@return coord.Check
local function of_type(kind, what)
  return must_be(what or ("a " .. kind), function(value)
    return type(value) == kind
  end)
end

---@param what string
---@param least number
---@param whole? boolean
---@return coord.Check
local function number(what, least, whole)
  local check = must_be(what, function(value)
    return type(value) == "number" and value >= least and (not whole or math.tointeger(value))
  end)
  return function(value, path)
    return math.tointeger(check(value, path)) or value
  end
end

local boolean, callable = of_type("boolean", "true or false"), of_type("function")
local seconds = number("a number of seconds, 0 or more", 0)
local positive_seconds = number("a number of seconds above 0", 1e-9)
local text = must_be("a string that is not empty", function(value)
  return type(value) == "string" and value ~= "" and not value:find("\0", 1, true)
end)

---@param check coord.Check
---@param what string
---@return coord.Check
local function list_of(check, what)
  return function(value, path)
    local list = {}
    for i = 1, tables.count(of_type("table", what)(value, path)) do
      if value[i] == nil then
        reject(path, " must be %s, with no gaps or names", what)
      end
      list[i] = check(value[i], inside(path, i))
    end
    return list
  end
end

---@param value any
---@param path string[]
---@return string[]
local function names(value, path)
  return list_of(text, "a name or a list of names")(
    type(value) == "string" and { value } or value,
    path
  )
end

---A table with the given fields and no others.
---@param checks table<any, coord.Check>
---@param defaults? table
---@return coord.Check
local function record(checks, defaults)
  return function(value, path)
    local kept, known = {}, errors.names(checks)
    local owner = #path > 0 and table.concat(path, ".") or "an experiment"
    for key in pairs(of_type("table")(value, path)) do
      if not checks[key] then
        refuse(inside(path, key), "%s has no field '%s'; %s", owner, key, errors.hint(key, known))
      end
    end
    for _, key in ipairs(checks[1] and { 1, table.unpack(known) } or known) do
      local given = value[key]
      if given == nil then
        given = defaults and defaults[key]
      end
      if given ~= nil then
        kept[key] = checks[key](given, inside(path, key))
      end
    end
    return kept
  end
end

---One of `choices` by its name, or the user's own function.
---@param choices table<string, function>
---@return coord.Check
local function named_or_function(choices)
  return function(value, path)
    if type(value) == "string" and not choices[value] then
      reject(path, " cannot be '%s'; %s", value, errors.hint(value, errors.names(choices)))
    end
    return choices[value] or of_type("function", "a name or a function")(value, path)
  end
end

---@param check coord.Check
---@return coord.Check
local function or_function(check)
  return function(value, path)
    return type(value) == "function" and value or check(value, path)
  end
end

---@type coord.Check
local function word(value, path)
  must_be("a string or a number", function()
    return type(value) == "number" or (type(value) == "string" and not value:find("\0", 1, true))
  end)(value, path)
  return tostring(value)
end

---@type coord.Check
function fields.cmd(value, path)
  local words = list_of(word, 'a list of words, such as { "python3", "train.py" }')(value, path)
  if (words[1] or "") == "" then
    reject(path, " must begin with a program")
  end
  return words
end

---@type coord.Check
function fields.env(value, path)
  local env = {}
  for name, setting in pairs(of_type("table", "a table of variables")(value, path)) do
    if type(name) ~= "string" or not name:find("^[^=%z]+$") then
      reject(path, " has %s, which cannot be the name of a variable", errors.show(name))
    end
    env[name] = setting and word(setting, inside(path, name))
  end
  return env
end

---@type coord.Check
function fields.config(value, path)
  local sendable, problem = pcall(engine.check_value, value)
  if not sendable then
    reject(path, ": %s", errors.message(problem))
  end
  return value
end

local UNITS = { [""] = 0, K = 10, M = 20, G = 30, T = 40 }

---@type coord.Check
local function memory(value, path)
  local amount, unit = tostring(value):upper():match("^%s*([%d.]+)%s*([KMGT]?)I?B?%s*$")
  local bytes = type(value) == "number" and value
    or tonumber(amount) and tonumber(amount) * 2 ^ UNITS[unit]
  if not bytes or bytes ~= bytes or bytes < 1 then
    reject(path, ' must be a size such as "512M" or "2G", not %s', errors.show(value))
  end
  return math.floor(math.min(bytes, 2 ^ 62))
end

local probe = record { port = text, http = text, timeout = positive_seconds }

---@type coord.Check
local function ready(value, path)
  if value == "started" or value == "call" then
    return value
  elseif type(value) == "string" then
    reject(path, " cannot be '%s'; %s", value, errors.hint(value, { "started", "call" }))
  end
  local kept = probe(of_type("table", '"started", "call" or { port = NAME }')(value, path), path)
  if kept.http and not kept.http:find("^/[^%s%c]*$") then
    reject(inside(path, "http"), ' must be a path such as "/health"')
  end
  return kept
end

local count_of_restarts = number("a number, 0 or more", 0)
local budget = record({ count_of_restarts, per = positive_seconds }, { 3, per = math.huge })
local shape = record(
  { named_or_function(topology.named), peers = number("a whole number above 0", 1, true) },
  { "ring", peers = 1 }
)

local DEFAULT_TOPOLOGY = { "ring" }

---@type coord.Check
function fields.topology(value, path)
  if type(value) ~= "table" then
    named_or_function(topology.named)(value, path)
    value = { value }
  end
  local kept = shape(value, path)
  local name = type(value[1]) == "string" and value[1] or nil
  return { rounds = kept[1], peers = kept.peers, name = name, default = value == DEFAULT_TOPOLOGY }
end

fields.restart, fields.placement = named_or_function(restart), named_or_function(placement)
fields.queue = named_or_function(require "coord.queueing")
fields.preempt = named_or_function(require "coord.preempt")
fields.gang = or_function(of_type("boolean", "true, false or a function"))
fields.priority = must_be("a number", function(value)
  return type(value) == "number" and math.abs(value) < math.huge
end)
fields.count = number("a whole number, 0 or more", 0, true)

local group = record({
  count = fields.count,
  per_process = function(value, path)
    return math.tointeger(must_be("a whole number from 1 to " .. MOST_PER_PROCESS, function()
      return type(value) == "number" and value % 1 == 0 and value >= 1 and value <= MOST_PER_PROCESS
    end)(value, path))
  end,
  run = callable,
  cmd = or_function(fields.cmd),
  sim = callable,
  external = boolean,
  worker = record {
    configure = callable,
    reconfigure = callable,
    poll = callable,
    exit = callable,
    handlers = function(value, path)
      for method, handler in pairs(of_type("table")(value, path)) do
        callable(handler, inside(path, text(method, path)))
      end
      return value
    end,
  },
  cpus = number("a number, 0 or more", 0),
  gpus = must_be("a whole number, or a fraction of one GPU", function(value)
    return type(value) == "number" and value >= 0 and (value < 1 or math.tointeger(value))
  end),
  memory = memory,
  env = or_function(fields.env),
  cwd = text,
  config = or_function(fields.config),
  ports = names,
  ready = ready,
  after = names,
  daemon = boolean,
  managed = boolean,
  manual = boolean,
  torch = must_be("true, false or the name of a world", function(value)
    return type(value) == "boolean" or (type(value) == "string" and value ~= "")
  end),
  restart = fields.restart,
  max_restarts = function(value, path)
    local kept =
      budget(type(value) == "table" and value or { count_of_restarts(value, path) }, path)
    return { count = kept[1], per = kept.per }
  end,
  hung_after = positive_seconds,
  placement = fields.placement,
  gang = fields.gang,
  priority = fields.priority,
  spares = fields.count,
  probe = boolean,
  warm = boolean,
  topology = fields.topology,
}, {
  count = 1,
  per_process = 1,
  cpus = 0,
  gpus = 0,
  ports = {},
  ready = "started",
  after = {},
  daemon = false,
  managed = false,
  manual = false,
  torch = false,
  restart = "never",
  max_restarts = 3,
  placement = "pack",
  gang = false,
  priority = 0,
  spares = 0,
  probe = true,
  warm = false,
  topology = DEFAULT_TOPOLOGY,
})

local OF_A_PROCESS = {
  "cpus",
  "gpus",
  "memory",
  "env",
  "cwd",
  "ports",
  "placement",
  "per_process",
  "torch",
  "gang",
  "priority",
  "spares",
  "probe",
  "warm",
}
local RESERVED = { main = true, guest = true, agent = true }

---A spare's process starts before it is known which worker it will be.
---@param spec coord.GroupSpec
---@param path string[]
local function check_spares(spec, path)
  local early = type(spec.cmd) == "function" and "cmd" or type(spec.env) == "function" and "env"
  if spec.cmd and not spec.managed then
    reject(
      path,
      " is for a group with `run`, `worker` or `managed`, whose workers can wait for a name"
    )
  elseif spec.torch or spec.per_process > 1 then
    reject(
      path,
      " cannot go with `%s`, whose workers start together",
      spec.torch and "torch" or "per_process"
    )
  elseif early then
    reject(
      path,
      " cannot go with a function as `%s`, since a spare starts before it has a rank; "
        .. "make `config` the function",
      early
    )
  end
end

---@param name any
---@param value any
---@param path string[]
---@return coord.GroupSpec
function fields.group(name, value, path)
  if
    type(name) ~= "string"
    or not name:find("^[%w_\x80-\xff][%w_.\x80-\xff-]*$")
    or #name > 200
  then
    refuse(
      path,
      "%s cannot name a group: use up to 200 letters, digits, '_', '-' and '.'",
      errors.show(name)
    )
  elseif RESERVED[name] then
    refuse(path, "'%s' cannot name a group: coord uses that name itself", name)
  end
  local spec, owner = group(value, path), table.concat(path, ".")
  for _, field in ipairs(spec.external and OF_A_PROCESS or {}) do
    if value[field] then
      reject(inside(path, field), " is for workers that coord starts")
    end
  end
  local kinds = (spec.run and 1 or 0) + (spec.cmd and 1 or 0) + (spec.worker and 1 or 0)
  if kinds + (spec.external and 1 or 0) ~= 1 then
    reject(path, " needs exactly one of `run`, `cmd`, `worker` and `external`")
  elseif spec.run and (spec.manual or spec.managed) then
    local field = spec.manual and "manual" or "managed"
    reject(inside(path, field), " is for a group with `worker` or `cmd`")
  elseif spec.sim and not spec.cmd then
    reject(inside(path, "sim"), " stands in for `cmd`, and this group has none")
  elseif spec.warm and not spec.cmd then
    reject(inside(path, "warm"), " is for a group whose `cmd` is a Python command")
  elseif spec.warm and not spec.probe then
    reject(inside(path, "warm"), " needs the probe, so it cannot go with `probe = false`")
  elseif spec.warm and spec.spares > 0 then
    reject(inside(path, "warm"), " cannot go with `spares`, which have started already")
  elseif spec.torch and spec.gpus % 1 > 0 then
    refuse(inside(path, "gpus"), "%s is a torch group, which takes whole GPUs only", owner)
  elseif spec.torch and spec.per_process > 1 then
    refuse(inside(path, "per_process"), "%s is a torch group, whose ranks are processes", owner)
  elseif spec.count + spec.spares > fields.MOST_WORKERS then
    local message = "%s has %d workers, and a run has at most %d"
    message = message:format(owner, spec.count + spec.spares, fields.MOST_WORKERS)
    error(errors.new("limit", message, { path = path }), 0)
  end
  local ports = {}
  for _, port in ipairs(spec.ports) do
    if ports[port] then
      reject(inside(path, "ports"), " has '%s' twice", port)
    end
    ports[port] = true
  end
  if type(spec.ready) == "table" and not ports[spec.ready.port] then
    local hint = errors.hint(spec.ready.port or "", spec.ports)
    reject(inside(path, "ready"), ".port must be one of the group's `ports`; %s", hint)
  end
  spec.worker = value.worker
  spec.managed = spec.managed or spec.manual or spec.worker ~= nil
  if spec.spares > 0 then
    check_spares(spec, inside(path, "spares"))
  end
  return spec
end

local experiment = record({
  name = text,
  main = callable,
  files = names,
  preempt = fields.preempt,
  stall_after = positive_seconds,
  lost_after = positive_seconds,
  notice = seconds,
  grace = seconds,
  groups = function(value, path)
    local groups = {}
    for name in pairs(of_type("table")(value, path)) do
      if type(name) ~= "string" then
        refuse(path, "groups have names, as in groups = { learner = { ... } }")
      end
    end
    for _, name in ipairs(errors.names(value)) do
      groups[name] = fields.group(name, value[name], inside(path, name))
    end
    return groups
  end,
}, { groups = {}, files = {}, preempt = "never", stall_after = 60, lost_after = 30, grace = 20 })

---@param value table
---@return coord.Experiment
function fields.experiment(value)
  return experiment(value, {})
end

return fields
