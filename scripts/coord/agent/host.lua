-- A host's CPUs, GPUs and memory: what it has, and what its workers have reserved.
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local names = require "coord.runtime.names"
local sys = require "coord.sys"

local host = { MOST = 4096 }

local SLACK = 1e-9
local DEFAULTED = { "GLOO_SOCKET_IFNAME", "OMP_NUM_THREADS", "TORCH_NCCL_ASYNC_ERROR_HANDLING" }

---@class coord.HostDescription
---@field name string
---@field cpus number
---@field gpus string[] as CUDA_VISIBLE_DEVICES names them
---@field memory? number bytes; without it, any amount is taken to fit
---@field labels table<string, string>
---@field place? integer its number in a list of hosts that the user gave
---@field preset? table<string, true> the variables that coord would set, and its environment has

---@class coord.Host: coord.HostDescription
---@field number integer the engine's
---@field agent string the name of its agent's client
---@field address string
---@field executable string
---@field interface? string the one that has its address
---@field run_dir? string its workers', if they cannot see the coordinator's
---@field folder? string what stands for the script's folder there, if that is not the same
---@field own? boolean it is the coordinator's
---@field has_script? boolean its agent passes the script on to its workers
---@field leaving? boolean
---@field abandoned? boolean the run was killed while it was out of reach
---@field severed_at? number when an outage last ended links of its workers
---@field lost? boolean
---@field free_cpus number
---@field free_memory number
---@field launches table<integer, coord.Process>
---@field observers table<table<coord.Host, true>, true> sets that it joins when its room changes
---@field free_shares number[] of each GPU
---@field workers integer
---@field local_ranks table<string, table<integer, true>> those in use, by group
local Host = {}
Host.__index = Host

---@class coord.Reservation
---@field cpus number
---@field memory number
---@field share number of each of its GPUs
---@field slots integer[]

---The machine's memory, or its container's if that is less.
---@return number
local function find_memory()
  local kib = (files.read("/proc/meminfo") or ""):match("MemTotal:%s*(%d+)")
  local allowed = tonumber(files.read("/sys/fs/cgroup/memory.max") or "")
  return math.min(kib and tonumber(kib) * 1024 or math.huge, allowed or math.huge)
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
    local key, value = label:match("^([^=]+)=(.*)$")
    if not key then
      errors.raise("invalid", "--label takes KEY=VALUE, not '%s'", label)
    end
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

---A host with nothing reserved.
---@param description coord.HostDescription
---@return coord.Host
function host.new(description)
  local self = {
    name = description.name,
    cpus = description.cpus,
    gpus = description.gpus,
    memory = description.memory,
    labels = description.labels,
    preset = description.preset or {},
    place = description.place,
    free_cpus = description.cpus,
    free_memory = description.memory or math.huge,
    free_shares = {},
    workers = 0,
    local_ranks = {},
    launches = {},
    observers = {},
  }
  for slot in ipairs(description.gpus) do
    self.free_shares[slot] = 1
  end
  return setmetatable(self, Host)
end

---The GPUs that a worker would get: whole free ones, or for a fraction the fullest that has room.
---@param gpus number
---@return integer[]?
function Host:choose_gpus(gpus)
  local slots, share = {}, math.min(gpus, 1)
  for slot, free in ipairs(gpus > 0 and self.free_shares or {}) do
    if free + SLACK >= share and #slots < math.ceil(gpus) then
      slots[#slots + 1] = slot
    elseif free + SLACK >= share and gpus < 1 and free < self.free_shares[slots[1]] then
      slots[1] = slot
    end
  end
  return #slots >= gpus and slots or nil
end

---How many workers could have that much of the GPUs each.
---@param gpus number above 0
---@return number
function Host:gpu_room(gpus)
  local shares = 0
  for _, free in ipairs(self.free_shares) do
    shares = shares + (free + SLACK) // math.min(gpus, 1)
  end
  return shares // math.ceil(gpus)
end

---A host that offers no CPU takes no worker at all.
---@param needs coord.GroupSpec
---@param workers? integer how many at once, if not one
---@return boolean
function Host:has_room(needs, workers)
  workers = workers or 1
  return self.cpus > 0
    and not self.leaving
    and self.free_cpus + SLACK >= needs.cpus * workers
    and self.free_memory >= (needs.memory or 0) * (workers + 0.0)
    and (needs.gpus == 0 or self:gpu_room(needs.gpus) >= workers)
end

function Host:changed()
  for changed in pairs(self.observers) do
    changed[self] = true
  end
end

---@param reservation coord.Reservation
---@param sign 1 | -1
function Host:account(reservation, sign)
  self:changed()
  self.workers = self.workers + sign
  self.free_cpus = self.free_cpus - sign * reservation.cpus
  self.free_memory = self.free_memory - sign * reservation.memory
  for _, slot in ipairs(reservation.slots) do
    self.free_shares[slot] = self.free_shares[slot] - sign * reservation.share
  end
end

---@param needs coord.GroupSpec
---@return coord.Reservation
function Host:reserve(needs)
  local reservation = {
    cpus = needs.cpus,
    memory = needs.memory or 0,
    share = math.min(needs.gpus, 1),
    slots = self:choose_gpus(needs.gpus),
  }
  self:account(reservation, 1)
  return reservation
end

---What a placement policy is shown.
---@return coord.HostView
function Host:view()
  local free_gpus, labels = 0, {}
  for _, free in ipairs(self.free_shares) do
    free_gpus = free_gpus + free
  end
  for key, value in pairs(self.labels) do
    labels[key] = value
  end
  return {
    name = self.name,
    address = self.address,
    cpus = self.cpus,
    free_cpus = self.free_cpus,
    free_gpus = free_gpus,
    free_memory = self.free_memory,
    labels = labels,
    workers = self.workers,
  }
end

return host
