-- `coord exec`: an experiment of one torch group, made from a command line that may be torchrun's.
local directory = require "coord.run.directory"
local errors = require "coord.errors"
local host = require "coord.host"
local plan = require "coord.plan"
local planning = require "coord.cli.planning"
local running = require "coord.cli.run"
local script = require "coord.script"
local sys = require "coord.sys"

local exec = { summary = "Run a command as the ranks of one torch.distributed world." }

local GROUP = "rank"
local PASSED_ON = { SIGUSR1 = true, SIGUSR2 = true }

-- torchrun's options: each one's name, its value's, and what it means here. Those with no meaning
-- are about a rendezvous that coord does in its own way; they are accepted, and left out of --help.
local TORCHRUN = {
  { "nproc-per-node", "N", "Ranks on each host: a number, cpu, gpu or auto." },
  { "max-restarts", "N", "How often all ranks are started again after a failure; by default 0." },
  { "no-python", nil, "Never put python3 in front of the command." },
  { "role", "NAME", "The workers' ROLE_NAME." },
  { "rdzv-id", "ID", "The workers' TORCHELASTIC_RUN_ID." },
  { "log-dir", "DIR", "The same as --run-dir." },
  { "standalone" },
  { "nnodes", "N" },
  { "node-rank", "N" },
  { "master-addr", "HOST" },
  { "master-port", "PORT" },
  { "rdzv-endpoint", "HOST:PORT" },
  { "rdzv-backend", "NAME" },
  { "rdzv-conf", "LIST" },
  { "monitor-interval", "S" },
  { "start-method", "NAME" },
  { "signals-to-handle", "LIST" },
}

---@param command table
function exec.define(command)
  command
    :argument("words", "The command. A first word that ends in .py is run with python3.")
    :args("+")
    :argname("COMMAND")
  command:option("-n", "Ranks in all; by default 1."):argname("N"):target("count")
  command:flag("-m --module", "The command is a Python module.")
  for _, each in ipairs(TORCHRUN) do
    local target = each[1]:gsub("%-", "_")
    local spellings = "--" .. each[1] .. (target ~= each[1] and " --" .. target or "")
    local option = each[2] and command:option(spellings):argname(each[2]) or command:flag(spellings)
    option:target(target):description(each[3] or ""):hidden(not each[3])
  end
  planning.define_host(command)
  running.define_run(command)
end

---All that follows the command's first word is the command's, with or without a `--` before it.
---@param argv string[]
---@param takes_value table<string, boolean> for each spelling of an option
function exec.separate(argv, takes_value)
  local at = 2
  while argv[at] and argv[at] ~= "--" and argv[at]:find("^%-") do
    at = at + (takes_value[argv[at]] and 2 or 1)
  end
  if argv[at] and argv[at] ~= "--" then
    table.insert(argv, at, "--")
  end
end

---@param text string
---@param option string
---@param least integer
---@return integer
local function whole(text, option, least)
  local number = text:find("^%d+$") and math.tointeger(tonumber(text))
  if not number or number < least then
    errors.raise("invalid", "%s takes a whole number, %d or more, not '%s'", option, least, text)
  end
  return number --[[@as integer]]
end

---@param options table
---@param description coord.HostDescription
---@return integer
local function count_of(options, description)
  local asked, gpus = options.nproc_per_node, #description.gpus
  if asked and options.count then
    errors.raise("invalid", "-n and --nproc-per-node both say how many ranks there are: give one")
  elseif asked == "gpu" and gpus == 0 then
    errors.raise("invalid", "--nproc-per-node gpu: %s has no GPU", description.name)
  elseif asked == "gpu" or (asked == "auto" and gpus > 0) then
    return gpus
  elseif asked == "cpu" or asked == "auto" then
    return math.ceil(description.cpus)
  end
  return whole(asked or options.count or "1", asked and "--nproc-per-node" or "-n", 1)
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
---@param run_dir string
---@return integer
local function status_of_cause(run_dir)
  local cause = (directory.read(run_dir .. "/result.json") or {}).cause
  if type(cause) ~= "table" then
    return 1
  elseif math.type(cause.signal) then
    return 128 + cause.signal
  end
  return math.type(cause.exit_code) and cause.exit_code > 0 and cause.exit_code or 1
end

---@param options table
---@return integer
function exec.run(options)
  if options.nnodes and options.nnodes ~= "1" and options.nnodes ~= "1:1" then
    errors.raise("invalid", "--nnodes %s: this run has one host", options.nnodes)
  end
  local description, run_dir = host.describe(options), nil
  local restarts = whole(options.max_restarts or "0", "--max-restarts", 0)
  local made = plan.of(script.experiment {
    name = options.words[1]:match("([^/]+)/*$"),
    groups = {
      [GROUP] = {
        count = count_of(options, description),
        cmd = command_of(options),
        torch = true,
        restart = restarts > 0 and "group" or "never",
        max_restarts = restarts,
        env = { ROLE_NAME = options.role or "default", TORCHELASTIC_RUN_ID = options.rdzv_id },
      },
    },
    main = function(run)
      run_dir = run.dir
      run:on("signal", function(name)
        return PASSED_ON[name] and run:signal(GROUP, name)
      end)
    end,
  })
  made.groups[GROUP].sees_all_gpus = true
  options.run_dir = options.run_dir or options.log_dir
  local status = running.carry_out(made, description, options)
  return status == 1 and run_dir and status_of_cause(run_dir) or status
end

return exec
