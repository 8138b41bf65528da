-- torchrun's options, and its way of forming a job: the same command is started on every host, and
-- one of them becomes the coordinator.
local errors = require "coord.runtime.errors"
local host = require "coord.agent.host"
local planning = require "coord.ui.cli.planning"
local sys = require "coord.sys"

local torchrun = {}

local MASTER_PORT, RENDEZVOUS_PORT, JOIN_WITHIN = "29500", "29400", 600

-- Each row has an option's name, its value's name and its help. Options with no help configure
-- torchrun's own rendezvous; they are accepted, ignored, and left out of --help.
local OPTIONS = {
  { "nproc-per-node", "N", "Ranks on each host: a number, cpu, gpu or auto." },
  { "max-restarts", "N", "How often all ranks are started again after a failure; by default 0." },
  { "no-python", nil, "Never put python3 in front of the command." },
  { "role", "NAME", "The workers' ROLE_NAME." },
  { "rdzv-id", "ID", "The workers' TORCHELASTIC_RUN_ID." },
  { "log-dir", "DIR", "Where the run directory is made, in place of runs/." },
  { "standalone", nil, "Use this host alone, also in a Slurm allocation." },
  { "nnodes", "N", "The number of hosts." },
  { "node-rank", "N", "This host's number; 0 is the coordinator." },
  { "master-addr", "HOST", "The coordinator's host." },
  { "master-port", "PORT", "The coordinator's port; by default " .. MASTER_PORT .. "." },
  { "rdzv-endpoint", "HOST:PORT", "Both at once; with no --node-rank, that host coordinates." },
  { "local-addr", "HOST", "The same as --advertise." },
  { "rdzv-backend", "NAME" },
  { "rdzv-conf", "LIST" },
  { "monitor-interval", "S" },
  { "start-method", "NAME" },
  { "signals-to-handle", "LIST" },
}

---@param command table
function torchrun.define(command)
  for _, each in ipairs(OPTIONS) do
    local target = each[1]:gsub("%-", "_")
    local spellings = "--" .. each[1] .. (target ~= each[1] and " --" .. target or "")
    local option = each[2] and command:option(spellings):argname(each[2]) or command:flag(spellings)
    option:target(target):description(each[3] or ""):hidden(not each[3])
  end
end

---@param text string
---@return integer
local function count_of_nodes(text)
  local least, most = text:match("^(%d+):(%d+)$")
  if least ~= most then
    errors.raise("invalid", "--nnodes %s: coord takes one number of hosts, and no range", text)
  end
  return planning.whole(least or text, "--nnodes", 1)
end

---@param options table
---@return string? host with no brackets
---@return string port
local function meeting_place(options)
  local endpoint = options.rdzv_endpoint
  if not endpoint or endpoint == "" then
    local master = options.master_addr
    return master and master:match("^%[?(.-)%]?$"), options.master_port or MASTER_PORT
  end
  local name, port = endpoint:match("^%[(.*)%]:?(.*)$")
  if not name then
    name, port = endpoint:match("^([^:]*):?(.*)$")
  end
  return name, port ~= "" and port or RENDEZVOUS_PORT
end

---Whether this process is the coordinator: the first to start on the host that the endpoint names.
---@param name string
---@param port string
---@return boolean
local function is_elected(name, port)
  local here, there = sys.route(name)
  local named = there and (here == there or host.is_loopback(there))
  return (named or name == select(3, sys.identity())) and sys.claim("coord-meeting:" .. port) ~= nil
end

---Turns torchrun's options into coord's own.
---@param options table
---@return coord.JoinOptions? joining if another host's command is the coordinator
function torchrun.translate(options)
  local nodes = options.nnodes and count_of_nodes(options.nnodes)
  local name, port = meeting_place(options)
  local rank = options.node_rank and planning.whole(options.node_rank, "--node-rank", 0)
  options.advertise = options.advertise or options.local_addr
  local log_dir = tostring(options.log_dir or ""):gsub("(.)/+$", "%1")
  options.log_dir = log_dir ~= "" and log_dir or nil
  if rank and rank >= (nodes or 1) then
    errors.raise("invalid", "--node-rank %d is not below --nnodes %d", rank, nodes or 1)
  elseif nodes == 1 or options.standalone then
    options.launcher = options.launcher or not options.hostfile and "local" or nil
  end
  if (nodes or 1) == 1 or not name then
    options.nodes = nodes
    return nil
  elseif not options.token_file then
    errors.raise(
      "invalid",
      "--nnodes %d needs a --token-file, with the same text on every host",
      nodes
    )
  end
  planning.whole(
    port,
    options.rdzv_endpoint and "the port of --rdzv-endpoint" or "--master-port",
    1
  )
  local address = (name:find(":") and "[%s]:%s" or "%s:%s"):format(name, port)
  if rank == 0 or (not rank and is_elected(name, port)) then
    -- A host's own name often resolves to loopback on that host, so then listen on every interface.
    options.listen = (name == "localhost" or sys.interface(name)) and address or ":" .. port
    options.hosts, options.launcher, options.place = nodes, "local", 0
    return nil
  end
  return {
    join = address,
    token_file = options.token_file,
    advertise = options.advertise,
    transport = options.transport,
    timeout = JOIN_WITHIN,
    as_torchrun = true,
    place = rank,
  }
end

return torchrun
