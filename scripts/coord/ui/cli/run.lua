local directory = require "coord.rundir.directory"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local fit = require "coord.supervisor.fit"
local host = require "coord.agent.host"
local plan = require "coord.script.plan"
local planning = require "coord.ui.cli.planning"
local sys = require "coord.sys"

local run = { summary = "Run an experiment." }

local UNFIT = 2

---@param path string
local function ensure_token(path)
  if path == "-" or sys.stat(path) then
    return
  end
  local written, problem = files.create(path, files.random_hex(32) .. "\n", tonumber("600", 8))
  if not written and not sys.stat(path) then -- another run may have made it meanwhile
    errors.raise("invalid", "the token file cannot be made: %s", problem)
  end
end

---The options of every command that is a run's coordinator.
---@param command table
function run.define_run(command)
  command
    :option("--run-dir", "Where logs and results go; by default runs/<name>-<time>.")
    :argname("DIR")
  command:flag("--resume", "Go on with the durable keys that the run directory holds.")
  command:flag("--trace", "Record every wait and transfer, in trace.json of the run directory.")
  command
    :option("--token-file", "The secret that authenticates links; it is created if it is missing.")
    :argname("F")
  command
    :option("--listen", "Where other hosts' agents join; :PORT is every interface.")
    :argname("HOST:PORT")
  command:option("--hosts", "Begin when N hosts have joined, this one among them."):argname("N")
  command
    :option("--launcher", "What starts other hosts' agents; by default slurm in an allocation.")
    :argname("local|ssh|slurm|FILE")
  command:option("--hostfile", "The hosts for ssh, or for a launcher of your own."):argname("F")
  command
    :option("--remote-coord", "Where coord is on other hosts; by default where it is here.")
    :argname("PATH")
  planning.define_links(command)
end

---@param command table
function run.define(command)
  planning.define_script(command)
  planning.define_host(command)
  run.define_run(command)
end

---Chooses the run's hosts, and describes this one.
---@param options table
---@return coord.HostDescription
function run.arrange(options)
  local description = host.describe(options)
  options.hosts = options.hosts and planning.whole(tostring(options.hosts), "--hosts", 1)
  if (options.hosts or 0) > host.MOST then
    errors.raise("invalid", "a run has at most %d hosts", host.MOST)
  end
  local alone = not (options.listen or options.hosts or options.launcher or options.hostfile)
  if not alone or os.getenv("SLURM_JOB_ID") then
    require("coord.cluster.launchers").arrange(options, description)
  end
  if description.cpus == 0 and not options.listen then
    errors.raise("invalid", "--cpus takes a number above 0, unless other hosts are to join")
  end
  return description
end

---@param made coord.Plan
---@param description coord.HostDescription
---@param options table
---@return integer status
---@return coord.Report?
function run.carry_out(made, description, options)
  if not options.listen then
    fit.check(made, description)
  end
  if os.getenv("SLURM_JOB_ID") then
    require("coord.cluster.launchers.slurm").resume_if_requeued(options, made.name)
  end
  if options.token_file then
    ensure_token(options.token_file)
  end
  if options.log_dir and not (options.run_dir or options.resume) then
    options.run_dir = directory.make(options.log_dir, made.name)
  end
  local status, report = require("coord.coordinator").run(made, description, options)
  return options.unfit and UNFIT or status, report
end

---@param options table
---@return integer
function run.run(options)
  local description = run.arrange(options)
  return (run.carry_out(plan.load(options.file, options.settings), description, options))
end

return run
