-- torchrun's options, and its way of forming a job: the same command is started on every host, and
-- one of them becomes the coordinator.
local errors = require "coord.runtime.errors"
local host = require "coord.agent.host"
local meeting = require "coord.cluster.meeting"
local planning = require "coord.ui.cli.planning"
local sys = require "coord.sys"

local torchrun = {}

local MASTER_PORT, RENDEZVOUS_PORT, JOIN_WITHIN = "29500", "29400", 600
local LAST_CALL = 3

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
  { "nnodes", "N|MIN:MAX", "The number of hosts, or a range in which the job follows them." },
  { "node-rank", "N", "This host's number; 0 is the coordinator." },
  { "master-addr", "HOST", "The coordinator's host." },
  { "master-port", "PORT", "The coordinator's port; by default " .. MASTER_PORT .. "." },
  { "rdzv-endpoint", "HOST:PORT", "Both at once; with no --node-rank, that host coordinates." },
  { "local-addr", "HOST", "The same as --advertise." },
  { "rdzv-conf", "LIST", "The waits for hosts: join_timeout=S,last_call_timeout=S." },
  { "rdzv-backend", "NAME" },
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
---@return integer least
---@return integer most
local function count_of_nodes(text)
  local first, second = text:match("^([^:]*):([^:]*)$")
  local least = planning.whole(first or text, "--nnodes", 1)
  local most = planning.whole(second or text, "--nnodes", 1)
  if least > most then
    errors.raise("invalid", "--nnodes %s: the least number of hosts comes first", text)
  end
  return least, most
end

---@param options table
---@param key string of --rdzv-conf
---@return number?
local function configured_seconds(options, key)
  local text = ("," .. (options.rdzv_conf or "")):match("[^%w_]" .. key .. "%s*=%s*([^,;%s]*)")
  local is_none = text == "0" and key == "last_call_timeout"
  return is_none and 0 or text and planning.seconds(text, "--rdzv-conf " .. key)
end

---@param options table
---@param least integer
---@param most integer
---@return coord.HostRange
local function range_of(options, least, most)
  if options.count then
    local text =
      "with --nnodes %s the number of ranks follows the hosts: give --nproc-per-node, not -n"
    errors.raise("invalid", text, options.nnodes)
  end
  return {
    least = least,
    most = most,
    last_call = configured_seconds(options, "last_call_timeout") or LAST_CALL,
    join_timeout = options.join_timeout,
  }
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

---@param name string
---@return boolean
local function is_this_host(name)
  local here, there = sys.route(name)
  local named = there and (here == there or host.is_loopback(there))
  return named or name == select(3, sys.identity())
end

---Turns torchrun's options into coord's own.
---@param options table
---@return coord.JoinOptions? joining if another host's command is the coordinator
function torchrun.translate(options)
  local least, nodes = count_of_nodes(options.nnodes or "1")
  local name, port = meeting_place(options)
  local rank = options.node_rank and planning.whole(options.node_rank, "--node-rank", 0)
  options.advertise = options.advertise or options.local_addr
  local log_dir = tostring(options.log_dir or ""):gsub("(.)/+$", "%1")
  options.log_dir = log_dir ~= "" and log_dir or nil
  if rank and rank >= nodes then
    errors.raise("invalid", "--node-rank %d is not below --nnodes %d", rank, nodes)
  elseif (options.nnodes and nodes == 1) or options.standalone then
    options.launcher = options.launcher or not options.hostfile and "local" or nil
  end
  options.join_timeout = configured_seconds(options, "join_timeout") or JOIN_WITHIN
  options.range, options.job =
    least < nodes and range_of(options, least, nodes) or nil, options.rdzv_id
  if nodes == 1 or not name or (least == 1 and port == "0") then
    options.nodes = options.nnodes and least
    return nil
  end
  local is_loopback = name == "localhost" or host.is_loopback(name)
  if options.hostfile then
    local option = options.rdzv_endpoint and "--rdzv-endpoint" or "--master-addr"
    errors.raise(
      "invalid",
      "%s is for a command on every host, and --hostfile for one: give one",
      option
    )
  elseif not (options.token_file or is_loopback) then
    local text = "--nnodes %s needs a --token-file, with the same text on every host"
    errors.raise("invalid", text, options.nnodes)
  end
  local number = planning.whole(
    port,
    options.rdzv_endpoint and "the port of --rdzv-endpoint" or "--master-port",
    1
  )
  local address = (name:find(":") and "[%s]:%s" or "%s:%s"):format(name, port)
  -- The coordinator is node 0, or else the first to start on the host that the endpoint names.
  local socket = (rank == 0 or (not rank and is_this_host(name))) and meeting.claim(number) or nil
  if rank == 0 and not socket then
    errors.raise(
      "invalid",
      "another job meets at port %d of this host: choose another port",
      number
    )
  elseif socket then
    -- A host's own name often resolves to loopback on that host, so then listen on every interface.
    options.listen = (is_loopback or sys.interface(name)) and address or ":" .. port
    options.hosts, options.launcher, options.place = not options.range and nodes or nil, "local", 0
    options.meeting, options.as_torchrun = is_loopback and socket or nil, true
    return nil
  end
  return {
    join = address,
    token_file = options.token_file or meeting.token_file(number),
    handed = not options.token_file,
    job = options.job,
    advertise = options.advertise,
    transport = options.transport,
    timeout = options.join_timeout,
    as_torchrun = true,
    place = rank,
  }
end

return torchrun
