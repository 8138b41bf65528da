-- What this host offers: its CPUs, GPUs, memory and labels.
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local names = require "coord.runtime.names"
local sys = require "coord.sys"

local host = { MOST = 4096 }

local DEFAULTED = { "GLOO_SOCKET_IFNAME", "OMP_NUM_THREADS", "TORCH_NCCL_ASYNC_ERROR_HANDLING" }

---@class coord.HostDescription
---@field name string
---@field cpus number
---@field gpus string[] as CUDA_VISIBLE_DEVICES names them
---@field memory? number bytes; without it, any amount is taken to fit
---@field labels table<string, string>
---@field place? integer its number in a list of hosts that the user gave
---@field preset? table<string, true> the variables that coord would set, and its environment has

---The machine's memory, or its container's if that is less.
---@return number
local function find_memory()
  local kib = (files.read("/proc/meminfo") or ""):match("MemTotal:%s*(%d+)")
  local allowed = tonumber(files.read("/sys/fs/cgroup/memory.max") or "")
  return math.min(kib and tonumber(kib) * 1024 or math.huge, allowed or math.huge)
end

---Splits the KEY=VALUE that was given to an option.
---@param option string
---@param pair string
---@return string key
---@return string value
function host.split_pair(option, pair)
  local key, value = pair:match("^([^=]+)=(.*)$")
  if not key then
    errors.raise("invalid", "%s takes KEY=VALUE, not '%s'", option, pair)
  end
  return key, value
end

---This host, as the system and the command line describe it.
---@param options { name: string?, cpus: string?, gpus: string?, label: string[]? }
---@return coord.HostDescription
function host.describe(options)
  local cpus, labels = options.cpus and tonumber(options.cpus), {}
  if options.cpus and not (cpus and cpus >= 0 and cpus < math.huge) then
    errors.raise("invalid", "--cpus takes a number, 0 or more, not '%s'", options.cpus)
  elseif
    options.name and (#options.name > 200 or not options.name:find("^[%w_:\x80-\xff][^%s%c/]*$"))
  then
    errors.raise(
      "invalid",
      "--name takes up to 200 letters, digits and marks, with no space or slash"
    )
  end
  for _, label in ipairs(options.label or {}) do
    local key, value = host.split_pair("--label", label)
    labels[key] = value
  end
  local preset = {}
  for _, name in ipairs(DEFAULTED) do
    preset[name] = os.getenv(name) and true or nil
  end
  return {
    preset = preset,
    name = options.name or os.getenv("SLURMD_NODENAME") or select(3, sys.identity()),
    cpus = cpus or sys.cpus(),
    gpus = require("coord.agent.gpus").offered(options.gpus),
    memory = find_memory(),
    labels = labels,
  }
end

---@param description coord.HostDescription
---@return string
function host.summary(description)
  local cpus = description.cpus
  return ("%g CPU%s, %s"):format(
    cpus,
    cpus == 1 and "" or "s",
    names.count(#description.gpus, "GPU")
  )
end

---@param address string
---@return boolean
function host.is_loopback(address)
  return address == "::1" or address:find("^127%.[%d.]+$") ~= nil
end

return host
