-- Placing workers by a built-in policy without showing it every host each time.
--
-- Those policies choose from a list what they would choose from the choices of its two halves. So
-- the hosts form a tournament tree, and after a change to one only its own matches are replayed.
local queries = require "coord.supervisor.model"
local resources = require "coord.supervisor.resources"

local tournament = {}

---@class coord.Tournament
---@field choose coord.PlacementPolicy
---@field needs coord.Needs
---@field workers integer how many are placed together
---@field count integer of the hosts
---@field last? coord.Host
---@field seen integer how many of the model's changes of room it has taken in
---@field winners (coord.HostView | false)[] a binary tree; node n has the children 2n and 2n + 1
---@field host_of table<coord.HostView, coord.Host>
---@field leaves table<coord.Host, integer>
local Tournament = {}
Tournament.__index = Tournament

---Groups with the same policy and needs share a tree. One that is collected is made again.
---@type table<string, coord.Tournament>
local trees = setmetatable({}, { __mode = "v" })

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
function Tournament:build(hosts)
  local first_leaf = 1
  while first_leaf < #hosts do
    first_leaf = 2 * first_leaf
  end
  self.count, self.last, self.winners, self.host_of, self.leaves = #hosts, hosts[#hosts], {}, {}, {}
  for i, host in ipairs(hosts) do
    self.leaves[host] = first_leaf + i - 1
    self:seed(host)
  end
  for node = first_leaf - 1, 1, -1 do
    self:play(node)
  end
end

---Brings the tree up to date. Hosts are only ever removed, or added at the end.
---@param model coord.Model
function Tournament:update(model)
  local hosts, changes, kept = model.hosts, model.room_changes, queries.ROOM_CHANGES_KEPT
  if self.count ~= #hosts or self.last ~= hosts[#hosts] or changes.count - self.seen > kept then
    self:build(hosts)
    self.seen = changes.count
  end
  for i = self.seen + 1, changes.count do
    local host = changes[i % kept]
    local node = self.leaves[host]
    if node and (i == changes.count or host ~= changes[(i + 1) % kept]) then
      self:seed(host)
      while node > 1 do
        node = node // 2
        self:play(node)
      end
    end
  end
  self.seen = changes.count
end

---@param model coord.Model
---@param choose coord.PlacementPolicy `pack` or `spread`
---@param needs coord.Needs
---@param workers integer
---@return coord.Host? host nil if none has room
function tournament.winner(model, choose, needs, workers)
  local key = ("%p %s %d"):format(choose, resources.key(needs), workers)
  local tree = trees[key]
    or setmetatable({ choose = choose, needs = needs, workers = workers }, Tournament)
  trees[key] = tree
  tree:update(model)
  return tree.host_of[tree.winners[1] or false]
end

return tournament
