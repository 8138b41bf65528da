-- `coord exec`: an experiment of one torch group, made from a command line that may be torchrun's.
local errors = require "coord.runtime.errors"
local host = require "coord.agent.host"
local host_range = require "coord.policy.host_range"
local output = require "coord.runtime.output"
local placement = require "coord.placement"
local plan = require "coord.script.plan"
local planning = require "coord.ui.cli.planning"
local running = require "coord.ui.cli.run"
local script = require "coord.script"
local sys = require "coord.sys"
local torchrun = require "coord.ui.cli.torchrun"

local exec =
  { summary = "Run a command as the ranks of one torch.distributed world.", takes_rest = true }

local GROUP = "rank"
local PASSED_ON = { SIGUSR1 = true, SIGUSR2 = true }

---@param command table
function exec.define(command)
  command
    :argument("words", "The command. A first word that ends in .py is run with python3.")
    :args("+")
    :argname("COMMAND")
  command:option("-n", "Ranks in all; by default 1 on each host."):argname("N"):target("count")
  command:flag("-m --module", "The command is a Python module.")
  command:flag("--elastic", "Make no torch world, and let the other ranks go on when one fails.")
  command:flag("--warm", "Keep the next attempt's interpreters waiting, with their imports made.")
  command:flag("--no-probe", "Leave Python untouched, and go without its stacks and collectives.")
  command:option("--stall-after", "Report a wait that lasts this long (60)."):argname("S")
  command
    :option("--hung-after", "Fail a rank that keeps the others waiting this long.")
    :argname("S")
  torchrun.define(command)
  planning.define_host(command)
  running.define_run(command)
  planning.define_lost_after(command)
end

---@param asked string the value of --nproc-per-node
---@param view coord.HostView of a host that has reserved no GPU
---@return integer
local function ranks_on(asked, view)
  if asked == "gpu" and view.free_gpus == 0 then
    errors.raise("invalid", "--nproc-per-node gpu: %s has no GPU", view.name)
  elseif asked == "gpu" or (asked == "auto" and view.free_gpus > 0) then
    return math.floor(view.free_gpus)
  elseif asked == "cpu" or asked == "auto" then
    return math.ceil(view.cpus)
  end
  return planning.whole(asked, "--nproc-per-node", 1)
end

---@param options table
---@param hosts coord.HostView[]
---@return integer
local function count_of(options, hosts)
  local count = 0
  for _, view in ipairs(hosts) do
    count = count + (view.cpus > 0 and ranks_on(options.nproc_per_node or "1", view) or 0)
  end
  return options.count and planning.whole(options.count, "-n", 1) or count
end

---A rank of an elastic group starts again on the host that has the fewest. A host with GPUs
---takes no more ranks than it has GPUs, or than its share was at the start.
---@param hosts coord.HostView[]
---@param share integer
---@return coord.HostView?
local function emptiest(hosts, share)
  local best
  for _, view in ipairs(hosts) do
    local fits = view.free_gpus == 0 or view.workers < math.max(view.free_gpus, share)
    best = fits and not (best and best.workers <= view.workers) and view or best
  end
  return best
end

---Neighbouring ranks go together. Each host gets --nproc-per-node; or else its slots, if the host
---file gives those; or else an equal share.
---@param options table
---@return coord.PlacementPolicy
local function placement_of(options)
  local targets = options.launch and options.launch.targets or {}
  if not options.listen or (options.count and targets[1] and targets[1].slots) then
    return placement.pack
  end
  return function(w, hosts) ---@cast w -nil
    if options.count and options.elastic and w.attempt > 0 then
      return emptiest(hosts, math.ceil(w.size / options.hosts))
    elseif options.count then
      return hosts[w.rank * #hosts // w.size + 1]
    end
    for _, view in ipairs(hosts) do
      if view.workers < ranks_on(options.nproc_per_node or "1", view) then
        return view
      end
    end
  end
end

---@param options table
---@return string[]
local function command_of(options)
  local words = options.words
  local is_script = words[1]:find("%.py$") and not options.no_python
  if not (options.module or is_script) then
    return words
  elseif not options.module and not sys.stat(words[1]) then
    errors.raise("invalid", "there is no file %s", words[1])
  end
  local command = { os.getenv("PYTHON_EXEC") or "python3", "-u", options.module and "-m" or nil }
  return table.move(words, 1, #words, #command + 1, command)
end

---The status of the worker whose failure ended the run, as a shell would give it.
---@param cause any
---@return integer
local function status_of(cause)
  if type(cause) ~= "table" then
    return 1
  elseif math.type(cause.signal) then
    return 128 + cause.signal
  end
  return math.type(cause.exit_code) and cause.exit_code > 0 and cause.exit_code or 1
end

---@param options table
---@param description coord.HostDescription
local function check_nodes(options, description)
  local found = (options.hosts or 1) - (description.cpus == 0 and 1 or 0)
  local may_join = options.listen and not options.launch
  local is_met = found == options.nodes
    or options.range and (may_join or found > options.range.least)
  if options.nodes and not is_met then
    errors.raise(
      "invalid",
      "--nnodes %s, but there %s: say where they meet with --master-addr, or give a --hostfile",
      options.nnodes,
      found == 1 and "is 1 host" or ("are %d hosts"):format(found)
    )
  end
end

---@param options table
---@param description coord.HostDescription
---@return table experiment
local function declare(options, description)
  local restarts = planning.whole(options.max_restarts or "0", "--max-restarts", 0)
  local own = require("coord.supervisor.resources").new(description):view()
  if options.listen then -- ranks are counted once the hosts join; this only checks the options
    own.cpus, own.free_gpus = 1, 1
  end
  local count = count_of(options, { own })
  return script.experiment {
    name = options.words[1]:match("([^/]+)/*$"),
    lost_after = planning.seconds(options.lost_after, "--lost-after"),
    stall_after = options.stall_after and planning.seconds(options.stall_after, "--stall-after"),
    groups = {
      [GROUP] = {
        count = options.listen and 0 or count,
        cmd = command_of(options),
        torch = not options.elastic,
        probe = not options.no_probe,
        warm = options.warm,
        hung_after = options.hung_after and planning.seconds(options.hung_after, "--hung-after"),
        restart = options.elastic and "elastic" or restarts > 0 and "group" or "never",
        max_restarts = restarts,
        placement = placement_of(options),
        env = { ROLE_NAME = options.role or "default", TORCHELASTIC_RUN_ID = options.rdzv_id },
      },
    },
    main = function(run)
      run:on("signal", function(name)
        return PASSED_ON[name] and run:signal(GROUP, name)
      end)
      local followed = { group = GROUP, elastic = options.elastic }
      function followed.share(view) -- a host that joins with no GPU must not fail the job
        local is_unfit = view.cpus == 0 or (options.nproc_per_node == "gpu" and view.free_gpus == 0)
        return is_unfit and 0 or ranks_on(options.nproc_per_node or "1", view)
      end
      if options.listen and options.range then
        host_range.follow(run, options.range, followed)
      elseif options.listen then
        host_range.bound_wait(run, options.join_timeout, followed)
        run:scale(GROUP, count_of(options, run:hosts()))
      end
    end,
  }
end

---@param options table
---@return integer
function exec.run(options)
  if options.nproc_per_node and options.count then
    errors.raise("invalid", "-n and --nproc-per-node both say how many ranks there are: give one")
  end
  if options.no_probe and options.warm then
    errors.raise("invalid", "--warm needs the probe, so it cannot go with --no-probe")
  elseif options.no_probe and options.hung_after then
    output.say(
      "with --no-probe, --hung-after sees only the progress that the script reports itself"
    )
  end
  local joining = torchrun.translate(options)
  if joining then
    return require("coord.ui.cli.agent").join(host.describe(options), joining)
  end
  local description = running.arrange(options)
  description.place = options.place or description.place
  options.hosts = options.hosts
    or options.listen and not options.range and (options.nodes or 1)
    or nil
  check_nodes(options, description)
  local made = plan.of(declare(options, description))
  made.groups[GROUP].sees_all_gpus = true
  local status, report = running.carry_out(made, description, options)
  return status == 1 and report and status_of(report.record.cause) or status
end

return exec
