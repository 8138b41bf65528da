-- A host as the supervisor sees it: what it has, and what its workers have reserved.
local names = require "coord.runtime.names"
local tables = require "coord.runtime.tables"

local resources = {}

local SLACK, MOST_WORKERS = 1e-9, 65536

---What one worker reserves.
---@class coord.Needs
---@field cpus number
---@field gpus number
---@field memory? integer bytes
---@field claim? integer that of a preemption which is making room for it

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
---@field inspectable? boolean its agent can look into processes, as a simulated one cannot
---@field leaving? boolean
---@field drained? boolean
---@field claims? table<integer, "room" | "whole"> those of the preemptions that make room on it
---@field abandoned? boolean the run was killed while it was out of reach
---@field severed_at? number when an outage last ended links of its workers
---@field lost? boolean
---@field free_cpus number
---@field free_memory number
---@field launches table<integer, coord.Process>
---@field free_shares number[] of each GPU
---@field running string[] the names for which it holds a reservation, oldest first
---@field local_ranks table<string, table<integer, true>> those in use, by group
local Host = {}
Host.__index = Host

---@class coord.Reservation
---@field name string
---@field cpus number
---@field memory number
---@field share number of each of its GPUs
---@field slots integer[]

---@param needs coord.Needs
---@return string key the same for equal needs
function resources.key(needs)
  return ("%a %a %a %d"):format(needs.cpus, needs.gpus, needs.memory or 0, needs.claim or 0)
end

---"2 CPUs, 1 GPU and 1.0 GiB of memory"
---@param needs { cpus: number, gpus: number, memory: number? }
---@return string
function resources.describe(needs)
  local parts = { ("%g CPU%s"):format(needs.cpus, needs.cpus == 1 and "" or "s") }
  if needs.gpus > 0 then
    table.insert(parts, ("%g GPU%s"):format(needs.gpus, needs.gpus == 1 and "" or "s"))
  end
  parts[#parts + 1] = needs.memory and names.size(needs.memory) .. " of memory" or nil
  return (table.concat(parts, ", "):gsub(", ([^,]*)$", " and %1"))
end

---A ring of the hosts that have changed last.
---@alias coord.HostChanges { count: integer, [integer]: coord.Host }

resources.CHANGES_KEPT = 256

---@param changes coord.HostChanges
---@param host coord.Host
function resources.note(changes, host)
  changes.count = changes.count + 1
  changes[changes.count % resources.CHANGES_KEPT] = host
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
    running = {},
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

---How many workers it has room for, up to the most that a run can have. A host that offers no CPU
---takes no worker at all.
---@param needs coord.Needs
---@return integer
function Host:room(needs)
  local cpus, gpus, memory, room = needs.cpus, needs.gpus, needs.memory or 0, MOST_WORKERS
  local claims = self.claims and not self.claims[needs.claim or false] and self.claims
  local claimed = claims and (cpus + gpus + memory > 0 or tables.find(claims, "whole"))
  if self.cpus <= 0 or self.leaving or self.drained or claimed then
    return 0
  end
  room = cpus > 0 and math.min(room, (self.free_cpus + SLACK) / cpus) or room
  room = memory > 0 and math.min(room, self.free_memory / memory) or room
  return math.floor(gpus > 0 and math.min(room, self:gpu_room(gpus)) or room)
end

---@param needs coord.Needs
---@param workers? integer how many at once, if not one
---@return boolean
function Host:has_room(needs, workers)
  return self:room(needs) >= (workers or 1)
end

---@param reservation coord.Reservation
---@param sign 1 | -1
function Host:account(reservation, sign)
  if sign > 0 then
    table.insert(self.running, reservation.name)
  else
    table.remove(self.running, tables.find(self.running, reservation.name))
  end
  self.free_cpus = self.free_cpus - sign * reservation.cpus
  self.free_memory = self.free_memory - sign * reservation.memory
  for _, slot in ipairs(reservation.slots) do
    self.free_shares[slot] = self.free_shares[slot] - sign * reservation.share
  end
end

---@param needs coord.Needs
---@param name string the worker's
---@return coord.Reservation
function Host:reserve(needs, name)
  local reservation = {
    name = name,
    cpus = needs.cpus,
    memory = needs.memory or 0,
    share = math.min(needs.gpus, 1),
    slots = self:choose_gpus(needs.gpus),
  }
  self:account(reservation, 1)
  return reservation
end

---@param reservation coord.Reservation
---@param name string the worker whose it is from now on
function Host:rename(reservation, name)
  self.running[tables.find(self.running, reservation.name)], reservation.name = name, name
end

---A copy on which reservations can be tried.
---@return coord.Host
function Host:copy()
  local copy = setmetatable(tables.copy(self), Host)
  copy.free_shares, copy.running =
    tables.append({}, self.free_shares), tables.append({}, self.running)
  return copy
end

---What a policy is shown.
---@param needs? coord.Needs those of the worker that it is asked about
---@return coord.HostView
function Host:view(needs)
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
    workers = #self.running,
    running = tables.append(tables.list(), self.running),
    drained = self.drained or false,
    room = needs and self:room(needs),
  }
end

return resources
