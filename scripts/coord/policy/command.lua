-- What a placed worker is started with: its profile, which it sees as `w`, and its command.
local budgets = require "coord.runtime.budget"
local errors = require "coord.runtime.errors"
local fields = require "coord.script.fields"
local files = require "coord.runtime.files"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local process = require "coord.runtime.process"
local tables = require "coord.runtime.tables"
local tensor = require "coord.tensor"

local command = {}

---A worker as it will be if its launch succeeds.
---@param member coord.Member
---@param placed { host: coord.Host?, local_rank: integer?, gpus: string[]? }
---@param attempt integer
---@param ports? table<string, integer>
---@return coord.Member
function command.as_placed(member, placed, attempt, ports)
  return setmetatable({
    attempt = attempt,
    host = placed.host or false,
    local_rank = placed.local_rank,
    gpus = tables.append(tables.list(), placed.gpus or {}),
    ports = ports or {},
  }, { __index = member })
end

---Whether a group's commands can be made without waiting for ports or the user's functions.
---@param spec coord.GroupSpec
---@return boolean
function command.is_fixed(spec)
  local computed = type(spec.cmd) == "function"
    or type(spec.env) == "function"
    or type(spec.config) == "function"
  return not computed and not spec.ports[1]
end

---@param run coord.Run
---@param member coord.Member from `as_placed`
---@return table
function command.profile(run, member)
  local group, host, definition = member.group, member.host or nil, run.definitions[member.group]
  local spec = definition.spec
  return {
    name = member.name,
    group = group.name,
    rank = member.rank,
    size = group.count,
    host = host and host.name,
    address = host and host.address,
    ports = member.ports,
    local_rank = member.local_rank,
    attempt = member.attempt,
    config = type(spec.config) ~= "function" and spec.config or nil,
    gpus = member.gpus,
    run_dir = host and host.run_dir or run.directory.path,
    source = host and host.has_script and host.agent or nil,
    rounds = definition.schedules[member.rank],
    route = definition.route,
    namespace = group.namespace,
    managed = spec.worker ~= nil,
    manual = spec.manual,
    hung_after = spec.hung_after,
    trace = run.tracing and true,
  }
end

---@param value any
---@return any copy that shares no table or tensor with it
local function private_copy(value)
  local meta = getmetatable(value)
  if meta and meta.__name == "coord.tensor" then
    return tensor.new(value.dtype, value.shape):copy(value)
  elseif type(value) ~= "table" then
    return value
  end
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = private_copy(item)
  end
  return setmetatable(copy, meta)
end

---The `w` of one call of a user's function. What that changes in it, nobody else sees.
---@param profile table
---@return coord.Worker
local function shown(profile)
  local w = process.worker(profile)
  w.config, w.ports, w.gpus = private_copy(w.config), private_copy(w.ports), private_copy(w.gpus)
  return w
end

---The `w` of a worker that is being placed. Few policies read its `config`, which may be large, so
---that is copied when it is first read.
---@param run coord.Run
---@param member coord.Member
---@return coord.Worker
function command.unplaced(run, member)
  local unplaced = command.as_placed(member, { local_rank = member.local_rank }, member.attempt)
  local w = process.worker(command.profile(run, unplaced)) --[[@as table]]
  local spec = member.group.spec
  local config, plain = w.config, getmetatable(w)
  w.needs = { cpus = spec.cpus, gpus = spec.gpus, memory = spec.memory or 0 }
  w.priority, w.spare, w.config = spec.priority, member.spare or false, nil
  local function open()
    rawset(w, "config", rawget(w, "config") or private_copy(config))
    return setmetatable(w, plain)
  end
  return setmetatable(w, {
    __open = open, -- before it is sent or written
    __index = function(_, key)
      return open()[key]
    end,
    __pairs = function()
      return next, open()
    end,
  })
end

---A field that may be a function of the worker. Raises a fault of the user's function.
---@param spec coord.GroupSpec
---@param field "cmd" | "env" | "config"
---@param profile table
---@return any
local function evaluate(spec, field, profile)
  local value = spec[field]
  if type(value) ~= "function" then
    return value
  end
  local ok, result = budgets.call(value, function(answer)
    if answer == nil and field ~= "cmd" then
      return nil
    end
    return fields[field](answer, { "its result" })
  end, shown(profile))
  if not ok then
    error(
      errors.new(
        "invalid",
        ("`%s` failed for %s: %s"):format(field, profile.name, result.message),
        { traceback = result.traceback }
      ),
      0
    )
  end
  return result
end

---The profile of a worker that has its host, with its `config`.
---@param run coord.Run
---@param member coord.Member
---@param local_rank? integer in place of its own
---@return table
function command.full_profile(run, member, local_rank)
  local profile = command.profile(run, member)
  profile.local_rank = local_rank or profile.local_rank
  profile.config = evaluate(run.definitions[member.group].spec, "config", profile)
  return profile
end

---The GPUs of all of them, each once.
---@param members coord.Member[]
---@return string[]
local function gpus_of(members)
  local gpus, seen = {}, {}
  for _, member in ipairs(members) do
    for _, gpu in ipairs(member.gpus) do
      gpus[#gpus + 1], seen[gpu] = not seen[gpu] and gpu or nil, true
    end
  end
  return gpus
end

---The hosts whose agents have the probe ready. A run with no commands never asks for it.
---@type table<coord.Host, coord.ProbeSettings>
local probe_on = setmetatable({}, { __mode = "k" })

---@param run coord.Run
---@param launch coord.PendingLaunch
---@return coord.Host[] hosts that its commands are to have the probe on, and that have none yet
function command.lacking_probe(run, launch)
  local hosts, listed = {}, {}
  for i, member in ipairs(launch.members) do
    local spec, host = run.definitions[member.group].spec, launch.placed[i].host
    if spec.cmd and spec.probe and host.inspectable and not probe_on[host] and not listed[host] then
      hosts[#hosts + 1], listed[host] = host, true
    end
  end
  return hosts
end

---Waits until their agents have the probe ready.
---@param hosts coord.Host[]
function command.start_probes(hosts)
  local calls = tables.map(hosts, function(host)
    return future.spawn(true, ops.rpc.call, host.agent, "coord.start_probe")
  end)
  for i, host in ipairs(hosts) do
    probe_on[host] = calls[i]:wait()
  end
end

---Puts the probe in front of the PYTHONPATH that a command would have had. A slash says that it
---would have had none.
---@param env table<string, string | false>
---@param probe coord.ProbeSettings
local function add_probe(env, probe)
  local path = env.PYTHONPATH == nil and probe.python_path or env.PYTHONPATH
  env.COORD_PROBE = probe.socket or false
  if probe.folder then
    env.PYTHONPATH = probe.folder .. (path and path ~= "" and ":" .. path or "/")
  end
end

---What belongs to a whole process is made for the first of its workers.
---@param run coord.Run
---@param members coord.Member[] the workers of one process
---@param of_world? table<string, any> the variables of its torch world
---@return table[] profiles
---@return table command
function command.make(run, members, of_world)
  local member, profiles, ranks = members[1], {}, {}
  local spec, host = run.definitions[member.group].spec, member.host --[[@as coord.Host]]
  for i, each in ipairs(members) do
    profiles[i] = each.spare and command.profile(run, each)
      or command.full_profile(run, each, of_world and of_world.LOCAL_RANK)
    ranks[i] = each.rank
  end
  local profile = profiles[1]
  local cwd = files.within(run.plan.folder, spec.cwd)
  local inside = host.folder and files.below(run.plan.folder, cwd)
  cwd = inside and (inside == "" and host.folder or host.folder .. "/" .. inside) or cwd
  local env = {
    PYTHONUNBUFFERED = os.getenv("PYTHONUNBUFFERED") or "1",
    CUDA_VISIBLE_DEVICES = table.concat(gpus_of(members), ","),
    PWD = cwd,
    COORD_WARM = spec.warm and "on" or false,
    COORD_NAMESPACE = member.group.namespace or false,
  }
  for name, setting in pairs(of_world or {}) do
    env[name] = tostring(setting)
  end
  if spec.sees_all_gpus then
    env.CUDA_VISIBLE_DEVICES = host.gpus[1] and table.concat(host.gpus, ",")
  end
  for name, setting in pairs(evaluate(spec, "env", profile) or {}) do
    env[name] = setting
  end
  add_probe(env, spec.cmd and spec.probe and probe_on[host] or {})
  for _, field in ipairs { "name", "group", "rank", "size", "attempt", "run_dir" } do
    env["COORD_" .. field:upper()] = tostring(profile[field])
  end
  env.COORD_RANKS, env.COORD_WORKERS = table.concat(ranks, ","), tostring(#ranks)
  if member.spare then -- it has none of these yet
    env.COORD_RANK, env.COORD_RANKS, env.COORD_SIZE, env.COORD_ATTEMPT = false, false, false, false
    env.COORD_SOURCE = profile.source or false
  end
  local argv = evaluate(spec, "cmd", profile) or { host.executable, "--as-worker", member.name }
  for _, each in ipairs(profiles) do
    each.rounds = nil -- the engine tells a worker its own, and keeps them up to date
  end
  return profiles, { argv = argv, env = env, cwd = cwd }
end

return command
