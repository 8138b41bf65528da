-- A run's state, rebuilt from its directory. `events.jsonl` has everything but the outcome, so a
-- killed run or a truncated copy can still be shown.
local directory = require "coord.rundir.directory"
local ownership = require "coord.rundir.ownership"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"

local recorded = {}

local PIECE, MOST_RECENT = 1 << 20, 100

---A list, and its items by name.
---@class coord.Register
---@field list table[]
---@field named table<string, table>

---@class coord.History
---@field offset integer in `events.jsonl`
---@field began? number
---@field last? number the time of the latest event
---@field name? string
---@field status? string
---@field stall? table the latest
---@field events table[]
---@field groups coord.Register
---@field hosts coord.Register
---@field workers coord.Register
local History = {}
History.__index = History

---@return coord.History
function recorded.new()
  local self = setmetatable({ offset = 0 }, History)
  self:clear()
  return self
end

function History:clear()
  self.events, self.stall, self.status = {}, nil, nil
  for _, kind in ipairs { "groups", "hosts", "workers" } do
    self[kind] = { list = {}, named = {} }
  end
end

---@param register coord.Register
---@param name any
---@return table
local function entry(register, name)
  name = tostring(name)
  if not register.named[name] then
    register.named[name] = { name = name }
    table.insert(register.list, register.named[name])
  end
  return register.named[name]
end

---@param worker any
---@return table group
function History:group_of(worker)
  local group = entry(self.groups, tostring(worker):match("^[^/]*"))
  group.count, group.restarts = group.count or 0, group.restarts or 0
  return group
end

---@type table<string, fun(history: coord.History, event: table)>
local APPLY = {}

function APPLY.run(history, event)
  if event.status == "started" then -- a run that was resumed has its earlier events too
    history:clear()
    history.began, history.name = event.time, event.name
  else
    history.status = event.status
  end
end

function APPLY.group(history, event)
  tables.pick(event, "count topology", history:group_of(event.group))
end

function APPLY.host(history, event)
  local fields = event.state == "joined" and "state address cpus gpus" or "state"
  tables.pick(event, fields, entry(history.hosts, event.host))
end

function APPLY.drain(history, event)
  entry(history.hosts, event.host).drained = event.drained == true
end

function APPLY.worker(history, event)
  local worker, group = entry(history.workers, event.worker), history:group_of(event.worker)
  tables.pick(event, "attempt host pid exit_code signal", worker)
  worker.state, worker.group = tostring(event.state), group.name
  worker.rank = math.tointeger(worker.name:match("%d+$")) or 0
  group.count = group.topology and group.count or math.max(group.count, worker.rank + 1)
end

function APPLY.restart(history, event)
  local group = history:group_of(event.worker)
  group.restarts = group.restarts + 1
end

function APPLY.stall(history, event)
  history.stall = event
end

---Applies the events that have been written since the last time.
---@param source coord.Watched
function History:catch_up(source)
  repeat
    local text
    text, self.offset = source:lines("events.jsonl", self.offset, PIECE)
    for line in text:gmatch("[^\n]+") do
      local event = directory.parse(line, "events.jsonl") or {}
      if APPLY[event.event] then
        APPLY[event.event](self, event)
      end
      self.last = event.time or self.last
      if event.event and event.event ~= "worker" and event.event ~= "group" then
        table.insert(self.events, event)
      end
      if #self.events > MOST_RECENT then
        table.remove(self.events, 1)
      end
    end
  until text == ""
end

---@return table[]
function History:recent()
  return table.move(self.events, 1, #self.events, 1, {})
end

---A snapshot of a run that is not live, without the fields that need its directory.
---@param result table as in `result.json`; empty if there is none
---@return table
function History:ending(result)
  for _, worker in ipairs(result.workers or {}) do
    worker.worker, worker.pid = worker.name, entry(self.workers, worker.name).pid
    APPLY.worker(self, worker)
  end
  local workers, place = table.move(self.workers.list, 1, #self.workers.list, 1, {}), {}
  for i, group in ipairs(self.groups.list) do
    place[group.name] = i
  end
  table.sort(workers, function(a, b)
    return a.group == b.group and a.rank < b.rank or place[a.group] < place[b.group]
  end)
  local status = result.status or self.status
  local stall = status ~= "completed" and self.stall or {}
  return {
    name = result.name,
    status = status,
    live = false,
    simulated = false,
    seconds = result.seconds or self.began and self.last - self.began,
    cause = result.cause,
    victims = result.victims,
    groups = self.groups.list,
    hosts = self.hosts.list,
    workers = workers,
    waits = stall.waits,
    others = stall.others,
    cycles = stall.cycles,
    outages = stall.outages,
    standstill = stall.standstill,
  }
end

---@param path string
---@return table
function History:snapshot(path)
  local about = directory.read(path .. "/run.json", true) or {}
  local snapshot = self:ending(directory.read(path .. "/result.json", true) or {})
  snapshot.name = snapshot.name or about.name or self.name or path
  snapshot.status = snapshot.status or ownership.is_locked(path) and "running" or "killed"
  snapshot.simulated, snapshot.run_dir = about.seed ~= nil, sys.realpath(path)
  return snapshot
end

return recorded
