-- What `run` and `check` share: a script with its arguments, and the host it is to fit.
local host = require "coord.host"
local plan = require "coord.plan"

local planning = {}

---@param command table
function planning.define_host(command)
  command
    :option("--cpus", "The CPUs that this host offers; by default those it may use.")
    :argname("N")
  command
    :option(
      "--gpus",
      "The GPUs that this host offers, such as 0,1; by default CUDA_VISIBLE_DEVICES, or all."
    )
    :argname("LIST")
  command
    :option("--label", "A label of this host, for placement policies.")
    :argname("K=V")
    :count("*")
end

---@param command table
function planning.define(command)
  command:argument("file", "The experiment's script.")
  command
    :argument("settings", "Arguments for the script's coord.args.")
    :args("*")
    :argname("key=value")
  planning.define_host(command)
end

---Raises `invalid` for a wrong script, or a plan that cannot fit.
---@param options table
---@return coord.Plan
---@return coord.HostDescription
function planning.load(options)
  local description = host.describe(options)
  local made = plan.load(options.file, options.settings)
  plan.check_fit(made, description)
  return made, description
end

return planning
