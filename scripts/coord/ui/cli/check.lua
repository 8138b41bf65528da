local errors = require "coord.runtime.errors"
local fit = require "coord.supervisor.fit"
local hosts = require "coord.agent.host"
local names = require "coord.runtime.names"
local output = require "coord.runtime.output"
local placement = require "coord.placement"
local planning = require "coord.ui.cli.planning"
local plans = require "coord.script.plan"
local preempt = require "coord.preempt"
local restart = require "coord.restart"
local script = require "coord.script"
local tables = require "coord.runtime.tables"

local check = { summary = "Validate a script, and print its plan." }

---@param command table
function check.define(command)
  planning.define_script(command)
  planning.define_host(command)
  command:option("--hosts", "How many hosts like this one it is to fit.", "1"):argname("N")
end

---@param code function
---@param named? table<string, function>
---@return string
local function name_of(code, named)
  return tables.find(named or {}, code)
    or ("the function at line %d"):format(debug.getinfo(code, "S").linedefined)
end

---@param spec coord.GroupSpec
---@return string[]
local function facts_of(spec)
  local cmd, topology, gang = spec.cmd, spec.topology, spec.gang
  local facts = {
    spec.managed and "managed"
      or type(cmd) == "table" and "cmd: " .. table.concat(cmd, " ")
      or (cmd and "cmd: " or "run: ") .. name_of((cmd or spec.run) --[[@as function]]),
  }
  local function add(holds, format, ...)
    facts[#facts + 1] = holds and format:format(...) or nil
  end
  add(spec.per_process > 1, "per_process: %d", spec.per_process)
  add(spec.cpus > 0, "cpus: %g each", spec.cpus)
  add(spec.gpus > 0, "gpus: %g each", spec.gpus)
  add(spec.memory, "memory: %s each", names.size(spec.memory or 0))
  add(spec.ports[1], "ports: %s", table.concat(spec.ports, ", "))
  add(
    spec.ready ~= "started",
    "ready: %s",
    spec.ready == "call" and "call" or "port " .. tostring(spec.ready.port)
  )
  add(spec.after[1], "after: %s", table.concat(spec.after, ", "))
  add(spec.torch, "torch: %s", spec.torch == true and "a world of its own" or spec.torch)
  add(gang, "gang%s", type(gang) == "function" and ": " .. name_of(gang) or "")
  add(spec.priority ~= 0, "priority: %g", spec.priority)
  add(spec.spares > 0, "spares: %d", spec.spares)
  add(spec.daemon, "daemon")
  add(spec.manual, "manual")
  add(true, "restart: %s", name_of(spec.restart, restart))
  add(spec.placement ~= placement.pack, "placement: %s", name_of(spec.placement, placement))
  add(
    spec.count > 1,
    "topology: %s, peers = %d",
    topology.name or name_of(topology.rounds),
    topology.peers
  )
  return facts
end

---@param options table
---@return integer
function check.run(options)
  local host, alike, total = hosts.describe(options), {}, 0
  local plan = plans.load(options.file, options.settings)
  for i = 1, math.min(planning.whole(options.hosts, "--hosts", 1), hosts.MOST) do
    alike[i] = host
  end
  fit.check(plan, table.unpack(alike))
  output.line("experiment %s (%s)", plan.name, options.file)
  for _, name in ipairs(errors.names(script.declared)) do
    local value = script.declared[name]
    output.line(
      "  %s=%s",
      name,
      type(value) == "table" and require("coord.json").encode(value) or value
    )
  end
  if plan.preempt ~= preempt.never then
    output.line("preempt: %s", name_of(plan.preempt, preempt))
  end
  for _, name in ipairs(errors.names(plan.groups)) do
    total = total + plan.groups[name].count
    output.line("group %s: %s", name, names.count(plan.groups[name].count, "worker"))
    for _, fact in ipairs(facts_of(plan.groups[name])) do
      output.line("  %s", fact)
    end
  end
  local where = alike[2] and ("%d hosts like %s"):format(#alike, host.name) or host.name
  output.line("%s in all, on %s (%s)", names.count(total, "worker"), where, hosts.summary(host))
  return 0
end

return check
