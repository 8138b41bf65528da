-- A host as the supervisor sees it: what it has, and what its workers have reserved.
local tables = require "coord.runtime.tables"

local resources = {}

local SLACK = 1e-9

---What one worker reserves.
---@class coord.Needs
---@field cpus number
---@field gpus number
---@field memory? integer bytes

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

---@param needs coord.Needs
---@return string key the same for equal needs
function resources.key(needs)
  return ("%a %a %a"):format(needs.cpus, needs.gpus, needs.memory or 0)
end

---A host with nothing reserved.
---@param description coord.HostDescription
---@return coord.Host
function resources.new(description)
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
---@param needs coord.Needs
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

---@param reservation coord.Reservation
---@param sign 1 | -1
function Host:account(reservation, sign)
  self.workers = self.workers + sign
  self.free_cpus = self.free_cpus - sign * reservation.cpus
  self.free_memory = self.free_memory - sign * reservation.memory
  for _, slot in ipairs(reservation.slots) do
    self.free_shares[slot] = self.free_shares[slot] - sign * reservation.share
  end
end

---@param needs coord.Needs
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
  local free_gpus = 0
  for _, free in ipairs(self.free_shares) do
    free_gpus = free_gpus + free
  end
  return {
    name = self.name,
    address = self.address,
    cpus = self.cpus,
    free_cpus = self.free_cpus,
    free_gpus = free_gpus,
    free_memory = self.free_memory,
    labels = tables.copy(self.labels),
    workers = self.workers,
  }
end

return resources
