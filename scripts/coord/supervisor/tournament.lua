-- Placing a group's workers by a built-in policy without showing it every host each time.
--
-- Those policies choose from a list what they would from the choices of its two halves. So the
-- hosts play a knock-out tournament, and after a change to one only its own matches are replayed.
local tournament = {}

---@class coord.Tournament
---@field choose coord.PlacementPolicy
---@field needs coord.GroupSpec
---@field workers integer how many are placed together
---@field hosts coord.Host[]
---@field first_leaf integer
---@field winners (coord.HostView | false)[] a binary tree; node n has the children 2n and 2n + 1
---@field host_of table<coord.HostView, coord.Host>
---@field leaves table<coord.Host, integer>
---@field changed table<coord.Host, true> filled by the hosts
local Tournament = {}
Tournament.__index = Tournament

---@param host coord.Host
function Tournament:seed(host)
  local leaf, view = self.leaves[host], host:has_room(self.needs, self.workers) and host:view()
  self.host_of[self.winners[leaf] or false] = nil
  self.winners[leaf] = view
  if view then
    self.host_of[view] = host
  end
end

---@param node integer
function Tournament:play(node)
  local left, right = self.winners[2 * node], self.winners[2 * node + 1]
  self.winners[node] = left and right and self.choose(nil, { left, right })
    or left
    or right
    or false
end

---@param hosts coord.Host[]
---@param needs coord.GroupSpec
---@param choose coord.PlacementPolicy
---@param workers integer
---@return coord.Tournament
function tournament.new(hosts, needs, choose, workers)
  local self = setmetatable({
    choose = choose,
    needs = needs,
    workers = workers,
    hosts = table.move(hosts, 1, #hosts, 1, {}),
    first_leaf = 1,
    winners = {},
    host_of = {},
    leaves = {},
    changed = {},
  }, Tournament)
  while self.first_leaf < #hosts do
    self.first_leaf = 2 * self.first_leaf
  end
  for i, host in ipairs(hosts) do
    self.leaves[host], host.observers[self.changed] = self.first_leaf + i - 1, true
    self:seed(host)
  end
  for node = self.first_leaf - 1, 1, -1 do
    self:play(node)
  end
  return self
end

---Whether it was made for these. Hosts are only ever removed, or added at the end.
---@param hosts coord.Host[]
---@param needs coord.GroupSpec
---@param choose coord.PlacementPolicy
---@param workers integer
---@return boolean
function Tournament:is_for(hosts, needs, choose, workers)
  return self.choose == choose
    and self.needs == needs
    and self.workers == workers
    and #self.hosts == #hosts
    and self.hosts[#hosts] == hosts[#hosts]
end

---@return coord.Host? host nil if none has room
function Tournament:winner()
  for host in pairs(self.changed) do
    self.changed[host] = nil
    self:seed(host)
    local node = self.leaves[host] // 2
    while node >= 1 do
      self:play(node)
      node = node // 2
    end
  end
  return self.host_of[self.winners[1] or false]
end

function Tournament:close()
  for _, host in ipairs(self.hosts) do
    host.observers[self.changed] = nil
  end
end

return tournament
