-- The hosts as policies are shown them: as they are, or as they would be after some reservations.
--
-- A placement policy is shown every host for each worker, so the views are kept from one call to
-- the next, and only those of hosts that have changed are made again. A view is an empty table that
-- reads through to its fields. It turns into a plain one, and is never shown again, as soon as it
-- is used in a way that could change it.
local resources = require "coord.supervisor.resources"
local tables = require "coord.runtime.tables"

local trials = {}

local KEPT = resources.CHANGES_KEPT

---The views of the hosts that have room for a process, in the order of the run's hosts.
---@class coord.Offer
---@field needs coord.Needs
---@field workers integer in the process
---@field views coord.HostView[]
---@field shown integer[] the position of each one's host
---@field positions table<coord.Host, integer>
---@field hosts coord.Host[] the model's list, which only loses hosts or gains them at the end
---@field count integer of those
---@field last? coord.Host
---@field seen integer[] how many changes it has taken in, of each of the trial's rings

---@class coord.Trial
---@field model coord.Model
---@field parent? coord.Trial
---@field copies table<coord.Host, coord.Host> those that it has changed
---@field rings coord.HostChanges[] the last is its own
---@field offers table<string, coord.Offer>
local Trial = {}
Trial.__index = Trial

---The hosts whose views have turned into plain tables.
---@type coord.HostChanges
local opened = { count = 0 }
---The fields of the views that have a copy of their labels, for the length of one call.
---@type table[]
local labelled = {}
---@type coord.Trial?
local actual

---@param host coord.Host
---@param fields coord.HostView
---@return coord.HostView
local function lend(host, fields)
  local view, labels, running = {}, fields.labels, fields.running
  local function open()
    resources.note(opened, host)
    fields.labels, fields.running = rawget(fields, "labels") or labels, running
    setmetatable(fields, nil)
    return tables.copy(fields, setmetatable(view, nil))
  end
  fields.labels, fields.running = nil, nil
  setmetatable(fields, {
    __index = function(_, key)
      if key == "labels" then
        labelled[#labelled + 1], fields.labels = fields, tables.copy(labels)
        return fields.labels
      end
      return key == "running" and open().running or nil
    end,
  })
  return setmetatable(view, {
    __index = fields,
    __open = open, -- before it is sent or written
    __newindex = function(_, key, value)
      open()[key] = value
    end,
    __pairs = function()
      return next, open()
    end,
  })
end

---The hosts as they are, with views that no other trial shows. Policies that can be asked at the
---same time must not share a view.
---@param model coord.Model
---@return coord.Trial
function trials.new(model)
  local self = { model = model, copies = {}, rings = { model.room_changes, opened } }
  self.offers = setmetatable({}, { __mode = "v" })
  return setmetatable(self, Trial)
end

---The hosts as they are, for the launches, which are placed one at a time.
---@param model coord.Model
---@return coord.Trial
function trials.actual(model)
  actual = actual and actual.model == model and actual or trials.new(model)
  return actual
end

---Leaves the views that have been shown to a policy that still runs.
function trials.forget()
  actual = nil
end

---A trial that begins as this one is, and is changed apart from it.
---@return coord.Trial
function Trial:fork()
  local rings = tables.append({ table.unpack(self.rings) }, { { count = 0 } })
  local fork = { model = self.model, parent = self, copies = {}, rings = rings, offers = {} }
  return setmetatable(fork, Trial)
end

---@param host coord.Host
---@return coord.Host state
function Trial:state(host)
  return self.copies[host] or self.parent and self.parent:state(host) or host
end

---@param host coord.Host
---@return coord.Host state on which reservations may be made or released
function Trial:change(host)
  assert(self.parent, "only the supervisor changes the hosts themselves")
  self.copies[host] = self.copies[host] or self:state(host):copy()
  resources.note(self.rings[#self.rings], host)
  return self.copies[host]
end

---Takes a worker or a spare away, if it still holds room.
---@param member coord.Member
function Trial:release(member)
  local held = member.reservation
  if held and member.launch and tables.find(self:state(member.host).running, held.name) then
    self:change(member.host):account(held, -1)
  end
end

---@param offer coord.Offer
---@param host coord.Host
function Trial:refresh(offer, host)
  local position, shown, state = offer.positions[host], offer.shown, self:state(host)
  if not position then
    return
  end
  local low, high = 1, #shown + 1
  while low < high do
    local middle = (low + high) // 2
    if shown[middle] < position then
      low = middle + 1
    else
      high = middle
    end
  end
  local view = state:has_room(offer.needs, offer.workers) and lend(host, state:view(offer.needs))
  if shown[low] == position and view then
    offer.views[low] = view
  elseif shown[low] == position then
    table.remove(shown, low)
    table.remove(offer.views, low)
  elseif view then
    table.insert(shown, low, position)
    table.insert(offer.views, low, view)
  end
end

---Brings an offer up to date.
---@param offer coord.Offer
function Trial:update(offer)
  local hosts, changed = self.model.hosts, {}
  local afresh = offer.hosts ~= hosts or offer.count ~= #hosts or offer.last ~= hosts[#hosts]
  for i, ring in ipairs(self.rings) do
    local seen = offer.seen[i] or 0
    afresh, offer.seen[i] = afresh or ring.count - seen > KEPT, ring.count
    for number = seen + 1, afresh and 0 or ring.count do
      changed[ring[number % KEPT]] = true
    end
  end
  if afresh then
    offer.hosts, offer.count, offer.last = hosts, #hosts, hosts[#hosts]
    offer.views, offer.shown, offer.positions, changed = {}, {}, {}, {}
    for position, host in ipairs(hosts) do
      offer.positions[host] = position
      self:refresh(offer, host)
    end
  end
  for host in pairs(changed) do
    self:refresh(offer, host)
  end
end

---@param needs coord.Needs
---@param workers integer
---@return coord.Offer
function Trial:offer(needs, workers)
  local key = ("%s %d"):format(resources.key(needs), workers)
  local offer = self.offers[key]
  while labelled[1] do
    table.remove(labelled).labels = nil
  end
  if not offer and self.parent then
    offer = tables.copy(self.parent:offer(needs, workers))
    for _, list in ipairs { "views", "shown", "seen" } do
      offer[list] = tables.append({}, offer[list])
    end
  end
  offer = offer
    or { needs = tables.pick(needs, "cpus gpus memory claim"), workers = workers, seen = {} }
  self.offers[key] = offer
  self:update(offer)
  return offer
end

return trials
