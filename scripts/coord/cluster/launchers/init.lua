-- Chooses a run's hosts and launcher, from its command line and its environment. A launcher is a
-- function that is given a host and an agent's command, and returns the command that starts the
-- agent on that host.
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local hosts = require "coord.agent.host"
local script = require "coord.script"
local sys = require "coord.sys"

local launchers = {}

---@alias coord.Launcher fun(host: coord.Target, agent: string[]): string[]

---The hosts on which one command of a launcher starts agents.
---@class coord.Target
---@field name string
---@field names string[] of its hosts: only Slurm's commands start several
---@field user? string
---@field slots? integer
---@field cpus? integer that each of its hosts has in a Slurm allocation
---@field coordinator? string the address at which its agents reach the coordinator

---@class coord.Launch
---@field command coord.Launcher
---@field targets coord.Target[]
---@field places table<string, integer> each host's number in the list, this one's too
---@field own? { name: string, slots: integer? } this host, if it is in the list
---@field detached? boolean a command prints a process id and exits, and that process goes on
---@field failed? string a pattern in a command's output that says that one of its agents has ended
---@field executable? string
---@field transport? string

---@param path string
---@return coord.Launcher
local function load_launcher(path)
  local source, problem = files.read(path)
  if not source then
    errors.raise("invalid", "--launcher takes local, ssh, slurm or a Lua file: %s", problem)
  end
  local launcher = script.run { path = path, source = source or "" }
  if type(launcher) ~= "function" then
    errors.raise("invalid", "%s must return a function(host, agent)", path)
  end
  return launcher
end

---@param options table
---@return coord.Launch?
local function choose(options)
  local name = options.launcher or options.hostfile and "ssh" ---@type any
  if not name and not options.listen and os.getenv("SLURM_JOB_ID") then
    name = require("coord.cluster.launchers.slurm").is_wanted() and "slurm" or nil
  end
  if (name == "local" or name == "slurm") and options.hostfile then
    errors.raise("invalid", "--launcher %s takes no --hostfile", name)
  elseif not name or name == "local" then
    return nil
  elseif name == "slurm" then
    return require("coord.cluster.launchers.slurm").launch()
  end
  local command = name == "ssh" and require "coord.cluster.launchers.ssh" or load_launcher(name)
  if not options.hostfile then
    errors.raise("invalid", "--launcher %s needs the hosts, in a --hostfile", name)
  end
  return require("coord.cluster.launchers.hostfile").launch(options.hostfile, command)
end

---@param host string
---@return string
local function bracketed(host)
  return host:find("^[^[]*:") and "[" .. host .. "]" or host
end

---This host's address on the route to a target. If the target's first name resolves to loopback,
---its second is tried.
---@param target coord.Target
---@return string?
local function route_to(target)
  local route
  for i = 1, math.min(#target.names, 2) do
    route = (not route or hosts.is_loopback(route)) and sys.route(target.names[i]) or route
  end
  return route
end

---Chooses the address at which each target reaches the coordinator. If all get the same one, the
---run listens only on that. Loopback is used only if every target is this machine.
---@param launch coord.Launch
---@param options table
local function choose_addresses(launch, options)
  local listening = (options.listen or ""):match("^(.+):%d+$")
  local everywhere = listening == "*" or listening == "0.0.0.0" or listening == "[::]"
  local given, name = options.advertise or not everywhere and listening, select(3, sys.identity())
  local addresses, outward = {}, nil
  for i, target in ipairs(launch.targets) do
    addresses[i] = given or route_to(target) or name
    outward = outward or not hosts.is_loopback(addresses[i]) and addresses[i] or nil
  end
  local common = not given and outward ~= name
  for i, target in ipairs(launch.targets) do
    target.coordinator = bracketed(hosts.is_loopback(addresses[i]) and outward or addresses[i])
    common = common and target.coordinator == launch.targets[1].coordinator and addresses[i] ~= name
  end
  options.listen = options.listen or (common and launch.targets[1].coordinator or "") .. ":0"
end

---Completes the options of a run, and this host's description.
---@param options table
---@param description coord.HostDescription
function launchers.arrange(options, description)
  local launch = choose(options)
  local count = 1
  if launch then
    local own = launch.own or { name = description.name, slots = 0 }
    description.name = options.name or own.name
    description.cpus = not options.cpus and own.slots or description.cpus
    description.place = launch.own and launch.places[own.name]
    if launch.places[description.name] ~= description.place then
      description.name = description.name .. ".coordinator"
    end
    for _, target in ipairs(launch.targets) do
      count = count + #target.names
    end
  end
  if launch and launch.targets[1] then
    launch.executable = options.remote_coord or sys.realpath("/proc/self/exe")
    launch.transport = options.transport
    options.launch, options.hosts = launch, math.max(options.hosts or 0, count)
    choose_addresses(launch, options)
  elseif (options.hosts or 1) > 1 and not options.listen then
    errors.raise("invalid", "--hosts %d needs --listen HOST:PORT, or a launcher", options.hosts)
  elseif options.listen and not (options.token_file or options.meeting) then
    errors.raise("invalid", "--listen needs a --token-file, which the agents are to be given too")
  end
end

return launchers
