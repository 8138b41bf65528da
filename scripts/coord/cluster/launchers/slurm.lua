-- The Slurm launcher: an agent on each other node of the allocation, started with `srun`.
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local host = require "coord.agent.host"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"

local slurm = {}

-- The numbers of the batch step and of salloc's shell are above this.
local LAST_ORDINARY_STEP = 0xfffffff0

-- These settings for the job's own tasks would also apply to the agent, and hide the rest of the
-- node from it. Binding GPUs to tasks also breaks CUDA IPC.
local PER_TASK = {
  "SLURM_CPU_BIND",
  "SLURM_CPU_BIND_LIST",
  "SLURM_CPU_BIND_TYPE",
  "SLURM_CPUS_PER_GPU",
  "SLURM_GPU_BIND",
  "SLURM_GPUS_PER_TASK",
  "SLURM_NTASKS_PER_GPU",
  "SLURM_TRES_BIND",
  "SLURM_TRES_PER_TASK",
}

-- On preemption Slurm may send SIGTERM to every descendant of the batch script, and an srun that
-- gets it kills its step at once. So srun is orphaned, and ends when its step does.
local DETACH = 'exec 3<&0; "$@" <&3 3<&- & echo "pid $!"'

---@param list string
---@param problem string
local function refuse(list, problem)
  errors.raise(
    "invalid",
    "Slurm's list of nodes, '%s', %s; or give --launcher local",
    list,
    problem
  )
end

---@param list string the whole, for messages
---@param prefix string
---@param rest string
---@param names string[]
local function expand_one(list, prefix, rest, names)
  local before, ranges, after = rest:match("^([%w_.-]*)%[([^%]]*)%](.*)$")
  if not before then
    if not (prefix .. rest):find("^[%w_][%w_.-]*$") then
      refuse(list, "is malformed: it should be like n[01-03,7],gpu1")
    elseif #names == host.MOST then
      refuse(list, ("has more than the %d hosts that a run may have"):format(host.MOST))
    end
    return table.insert(names, prefix .. rest)
  end
  for range in (ranges .. ","):gmatch("([^,]*),") do
    local first, last = range:match("^(%d+)%-(%d+)$")
    first, last = first or range:match("^%d+$"), last or range
    if not first or #last > 18 or tonumber(first) > tonumber(last) then
      refuse(list, ("has the malformed range '%s': it should be like 01-03"):format(range))
    end
    for number = tonumber(first), tonumber(last) do
      local digits = tostring(number)
      expand_one(list, prefix .. before .. ("0"):rep(#first - #digits) .. digits, after, names)
    end
  end
end

---The names in a list such as "n[01-03,7],gpu1".
---@param list string
---@return string[]
function slurm.expand(list)
  local names = {}
  local marked = list:gsub("%b[]", function(ranges)
    return (ranges:gsub(",", "\0"))
  end)
  for item in marked:gmatch("[^,%s]+") do
    expand_one(list, "", (item:gsub("\0", ",")), names)
  end
  if not names[1] then
    refuse(list, "is empty: run coord inside sbatch or salloc")
  end
  return names
end

---The CPUs of each node, from a list such as "8(x2),4".
---@param list string
---@return integer[]
local function cpus_by_node(list)
  local cpus = {}
  for count, times in list:gmatch("(%d+)%(?x?(%d*)%)?") do
    for _ = 1, math.min(tonumber(times) or 1, host.MOST) do
      table.insert(cpus, tonumber(count))
    end
  end
  return cpus
end

---@return string?
local function node_list()
  return os.getenv("SLURM_JOB_NODELIST") or os.getenv("SLURM_NODELIST")
end

---Whether this process has the allocation to itself. One of several tasks of a step does not, and
---neither does a worker of another run.
---@return boolean
function slurm.is_wanted()
  local step = tonumber(os.getenv("SLURM_STEP_ID") or "")
  local among_tasks = step
    and step <= LAST_ORDINARY_STEP
    and (tonumber(os.getenv("SLURM_STEP_NUM_TASKS") or "") or 1) > 1
  return node_list() ~= nil and not among_tasks and not os.getenv("COORD_LAUNCH")
end

---@type coord.Launcher
function slurm.command(nodes, agent)
  local command = { "sh", "-c", DETACH, "sh", "env" }
  for _, name in ipairs(PER_TASK) do
    tables.append(command, { "-u", name })
  end
  tables.append(command, {
    "srun",
    "--job-name=coord",
    "--nodelist=" .. table.concat(nodes.names, ","),
    "--nodes=" .. #nodes.names,
    "--ntasks=" .. #nodes.names,
    "--ntasks-per-node=1",
    "--overlap",
    "--export=ALL",
    "--input=all",
    "--mpi=none",
    "--kill-on-bad-exit=0",
    "--wait=0",
    "--no-kill",
    nodes.cpus and "--cpus-per-task=" .. nodes.cpus,
  })
  return tables.append(command, agent)
end

---One `srun` serves all the nodes that have the same number of CPUs.
---@return coord.Launch
function slurm.launch()
  local launch, by_cpus = { command = slurm.command, targets = {}, places = {} }, {}
  launch.detached, launch.failed = true, "srun: error: [^\n]*: Exited with exit code"
  local cpus = cpus_by_node(os.getenv("SLURM_JOB_CPUS_PER_NODE") or "")
  for place, name in ipairs(slurm.expand(node_list() or "")) do
    local kind = cpus[place] or 0
    if name == os.getenv("SLURMD_NODENAME") then
      launch.own = { name = name }
    elseif not launch.places[name] then
      if not by_cpus[kind] then
        by_cpus[kind] = { name = "srun", names = {}, cpus = cpus[place] }
        table.insert(launch.targets, by_cpus[kind])
      end
      table.insert(by_cpus[kind].names, name)
    end
    launch.places[name] = place
  end
  if launch.targets[1] and not files.find_program("srun") then
    errors.raise(
      "invalid",
      "this is a Slurm job, but there is no srun on PATH; add it, or give --launcher local"
    )
  end
  return launch
end

---Resumes the run of a requeued job. A batch job's run directory is named after the job, so that
---the requeued job finds it again.
---@param options table
---@param name string the experiment's
function slurm.resume_if_requeued(options, name)
  local job = (os.getenv("SLURM_JOB_ID") or ""):match("^%d+$")
  if not job or os.getenv("SLURM_STEP_ID") or os.getenv("COORD_LAUNCH") then
    return
  end
  local requeued = (tonumber(os.getenv("SLURM_RESTART_COUNT") or "") or 0) > 0
  local parent = options.log_dir or "runs"
  local path = ("%s/%s-job%s"):format(parent, name:gsub("[/%c]", "_"), job)
  if not options.run_dir and files.make_folders(parent) and (sys.mkdir(path) or requeued) then
    options.run_dir = path
  end
  options.resume = options.resume or (requeued and options.run_dir ~= nil)
end

return slurm
