-- `coord exec --nnodes MIN:MAX`: a group whose size follows the run's hosts. The first MAX hosts
-- that can take ranks are in use, and the rest stand by. A group of a fixed size shares the bounded
-- wait for a host. This uses only what any script's `main` can.
local console = require "coord.rundir.console"
local coord = require "coord"
local errors = require "coord.runtime.errors"
local names = require "coord.runtime.names"
local tables = require "coord.runtime.tables"

local host_range = {}

local LOOK_EVERY = 0.1
local LIVE = { pending = true, starting = true, running = true }

---@class coord.HostRange
---@field least integer
---@field most integer
---@field last_call number the seconds for which more hosts are awaited, when one has come
---@field join_timeout number the seconds for which there may be too few

---@class coord.Follower: coord.HostRange
---@field group string
---@field elastic? boolean the group is no torch world
---@field share fun(host: coord.HostView): integer how many ranks a host takes
---@field run table
---@field used integer how many hosts the group was last fitted to; 0 while there are too few
---@field standing_by table<string, true>
---@field departed table<string, true> the ranks that ended on hosts which have gone since
---@field short_since? number
---@field called_at? number when the last call began
---@field due? boolean something has changed since the last look began
---@field busy? boolean
local Follower = {}
Follower.__index = Follower

---@param hosts coord.HostView[]
---@return coord.HostView[] chosen
---@return coord.HostView[] spare
function Follower:choose(hosts)
  local chosen, spare = {}, {}
  for _, host in ipairs(hosts) do
    if not host.drained and self.share(host) > 0 then
      table.insert(#chosen < self.most and chosen or spare, host)
    end
  end
  return chosen, spare
end

---@param chosen coord.HostView[]
---@return coord.HostView[] places the host of each rank of a world on those hosts
function Follower:places(chosen)
  local places = {}
  for _, host in ipairs(chosen) do
    for _ = 1, self.share(host) do
      table.insert(places, host)
    end
  end
  return places
end

---A world starts only on enough hosts, and only when it has the size that fits them.
---@param workers coord.Worker[]
---@param hosts coord.HostView[]
---@return coord.HostView[]?
function Follower:place_world(workers, hosts)
  local chosen = self:choose(hosts)
  local places = self:places(chosen)
  return #chosen >= self.least and #places == #workers and places or nil
end

---@param hosts coord.HostView[]
---@return coord.HostView?
function Follower:place_rank(hosts)
  for _, host in ipairs((self:choose(hosts))) do
    if host.workers < self.share(host) then
      return host
    end
  end
end

---A world in which a rank has ended is left alone. Either it is about to complete, or its restart
---policy is to see that failure, which shrinking the world would hide.
---@param chosen coord.HostView[]
---@param workers table[]
---@return boolean fitted
function Follower:fit_world(chosen, workers)
  for _, worker in ipairs(workers) do
    if not LIVE[worker.state] then
      return false
    end
  end
  local count = #self:places(chosen)
  if count ~= #workers then
    console.say(
      "the world is to have %s on %s",
      names.count(count, "rank"),
      names.count(#chosen, "host")
    )
    self.run:scale(self.group, count)
  end
  return true
end

---Adds ranks for the hosts that are new, and drops those for which no host is left. A rank that has
---failed for good keeps its place, so that the budget of restarts holds.
---@param chosen coord.HostView[]
---@param workers table[]
---@return boolean fitted
function Follower:fit_ranks(chosen, workers)
  local free, in_use, pending = #self:places(chosen), tables.set(tables.pluck(chosen, "name")), {}
  local room = free
  for _, worker in ipairs(workers) do
    local attempt = ("%s#%d"):format(worker.name, worker.attempt)
    if worker.state == "pending" then
      table.insert(pending, worker.name)
    elseif in_use[worker.host] and worker.state ~= "lost" and not self.departed[attempt] then
      free, room = free - 1, room - (LIVE[worker.state] and 1 or 0)
    elseif not LIVE[worker.state] then
      self.departed[attempt] = true -- a new host may come to have that one's name
    end
  end
  if free > #pending then
    self.run:scale(self.group, #workers + free - #pending)
  elseif room < #pending then
    self.run:stop({ table.unpack(pending, math.max(room, 0) + 1) })
  end
  return true
end

---@param spare coord.HostView[]
function Follower:tell_of_spare(spare)
  local before = self.standing_by
  self.standing_by = {}
  for _, host in ipairs(spare) do
    self.standing_by[host.name] = true
    if not before[host.name] then
      console.say("%s stands by, as the job has its %s", host.name, names.count(self.most, "host"))
    end
  end
end

---Gives up on the ranks that wait for a host, and leaves it to their team whether to go on.
---@param workers table[]
---@return boolean goes_on some ranks are running
function Follower:go_on_short(workers)
  local pending, is_running = {}, false
  for _, worker in ipairs(workers) do
    pending[#pending + 1] = worker.state == "pending" and worker.name or nil
    is_running = is_running or worker.state == "running"
  end
  if is_running and pending[1] then
    console.say("no more hosts have joined, so the job goes on without %s", names.brief(pending))
    self.run:stop(pending)
  end
  return is_running
end

---Raises once there have been too few hosts for too long, unless elastic ranks are still running.
---@param count integer
---@param workers table[]
function Follower:await_more(count, workers)
  local has = ("the job has %d of the %s that it needs"):format(
    count,
    names.count(self.least, "host")
  )
  if not self.short_since then
    console.say("%s; waiting up to %g s for more", has, self.join_timeout)
  end
  self.short_since, self.used, self.called_at = self.short_since or coord.now(), 0, nil
  local is_late = coord.now() - self.short_since > self.join_timeout
  if is_late and not (self.elastic and self:go_on_short(workers)) then
    local text = "%s, and no more have joined in %g s; --rdzv-conf join_timeout=S waits longer"
    errors.raise("timeout", text, has, self.join_timeout)
  end
end

---@return boolean? waiting it is to look again soon
function Follower:look()
  local hosts = self.run:hosts()
  local chosen, spare = self:choose(hosts)
  local workers = self.run:workers(self.group) -- second, so that it shows what a loss has done
  for _, worker in ipairs(workers) do
    if worker.state == "completed" then
      return false
    end
  end
  self:tell_of_spare(spare)
  if #chosen < self.least then
    self:await_more(#chosen, workers)
    return true
  end
  self.short_since = nil
  local starts_together = not (self.elastic and workers[1])
  if starts_together and #chosen > self.used and #chosen < self.most then
    self.called_at = self.called_at or coord.now()
    if coord.now() - self.called_at < self.last_call then
      return true
    end
  end
  if (self.elastic and self.fit_ranks or self.fit_world)(self, chosen, workers) then
    self.used, self.called_at = #chosen, nil
  end
  return tables.pluck(hosts, "drained")[1] -- no event says that a drain is undone
end

---@return integer count of the hosts that can take ranks, drained or not
function Follower:count_hosts()
  local count = 0
  for _, host in ipairs(self.run:hosts()) do
    count = count + (self.share(host) > 0 and 1 or 0)
  end
  return count
end

---What a group of a fixed size does in place of `look`.
---@return boolean waiting
function Follower:look_for_lost()
  local count, workers = self:count_hosts(), self.run:workers(self.group)
  if count < self.least and tables.find(tables.pluck(workers, "state"), "pending") then
    self:await_more(count, workers)
    return true
  end
  self.short_since = nil
  return false
end

---Brings the group into line with the hosts, unless another task is doing so.
function Follower:follow()
  self.due = true
  if self.busy then
    return
  end
  self.busy = true
  while self.due do
    self.due = false
    if self:look() then
      coord.sleep(LOOK_EVERY)
      self.due = true
    end
  end
  self.busy = false
end

---The ranks of a lost host are dropped, which spends no restart, unless the job is short of hosts.
---@param failure coord.Failure
---@return string action
function Follower:restart_rank(failure)
  if failure.reason ~= "lost" then
    return "elastic"
  end
  local chosen = self:choose(self.run:hosts())
  if #chosen < self.least then
    return "elastic"
  end
  -- A stand-by's ranks come first, so that a team is never without those who can still come.
  self:fit_ranks(chosen, self.run:workers(self.group))
  return "ignore"
end

function Follower:subscribe()
  self.run:on("host", function()
    self:follow()
  end)
  self.run:on("worker", function(worker)
    return worker.state == "pending" and self:follow()
  end)
end

---@class coord.Followed
---@field group string
---@field elastic boolean?
---@field share fun(host: coord.HostView): integer

---Has the ranks of a lost host wait for another host for no longer than `join_timeout`.
---@param run table
---@param join_timeout number
---@param about coord.Followed
function host_range.bound_wait(run, join_timeout, about)
  local self = setmetatable({ run = run, join_timeout = join_timeout }, Follower)
  tables.copy(about, self)
  self.least, self.look = self:count_hosts(), Follower.look_for_lost
  self:subscribe()
end

---Returns once the group has its first ranks. Callbacks do the rest.
---@param run table
---@param range coord.HostRange
---@param about coord.Followed
function host_range.follow(run, range, about)
  local self = setmetatable({ run = run, used = 0, standing_by = {}, departed = {} }, Follower)
  tables.copy(about, tables.copy(range, self))
  run:policy(self.group, self.elastic and {
    placement = function(_, hosts)
      return self:place_rank(hosts)
    end,
    restart = function(failure)
      return self:restart_rank(failure)
    end,
  } or {
    gang = function(workers, hosts)
      return self:place_world(workers, hosts)
    end,
  })
  self:subscribe()
  self:follow()
end

return host_range
