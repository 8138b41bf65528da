-- Which group the scheduler looks at next. A group that cannot start its workers sleeps until the
-- thing that it waits for has changed, so that no event looks at every group.
--
-- Groups that wait for room and have the same needs stand in one line. Once one of them has found
-- no room the rest are not woken, so a change costs one try for each line.
local fifo = require "coord.runtime.fifo"
local linked = require "coord.runtime.linked"
local queries = require "coord.supervisor.model"
local resources = require "coord.supervisor.resources"
local step = require "coord.supervisor.step"

local agenda = {}

---@alias coord.Scheduling
---| "due" # it is on the agenda
---| "active" # the scheduler is going through its queue
---| "room" # it sleeps in a line
---| "after" # it sleeps until the groups that it comes after are ready
---| "change" # it sleeps until any change

---A group's place in a line. It keeps the place while it starts some of its workers.
---@class coord.Place
---@field line string
---@field number integer lower for one that has waited longer
---@field asleep boolean

---@class coord.Agenda
---@field changes integer counts the changes that may let a pending worker start
---@field woken coord.Fifo groups
---@field new coord.Group[] those that had no pending worker before
---@field sorted? boolean `new` has the next one last
---@field watchers coord.Linked the names of the groups that sleep until any change
---@field lines table<string, coord.Linked> the names of the groups in each line
---@field stale? boolean there has been a change since the lines last had their turns
---@field turns coord.Place[] the first of each line that has yet to have its turn; the oldest last
---@field turn? coord.Place the one that had the last turn

---@return coord.Agenda
function agenda.new()
  return {
    changes = 0,
    woken = fifo.new(),
    new = {},
    watchers = linked.new(),
    lines = {},
    turns = {},
  }
end

---@param model coord.Model
---@param group coord.Group
local function stop_sleeping(model, group)
  for _, other in ipairs(group.scheduling == "after" and queries.earlier(model, group) or {}) do
    other.dependents:remove(group.name)
  end
  model.agenda.watchers:remove(group.name)
  if group.place then
    group.place.asleep = false
  end
end

---Puts a group on the agenda, if it sleeps.
---@param model coord.Model
---@param group coord.Group
function agenda.wake(model, group)
  if group.scheduling and group.scheduling ~= "due" and group.scheduling ~= "active" then
    stop_sleeping(model, group)
    group.scheduling = "due"
    model.agenda.woken:push(group)
  end
end

---@param model coord.Model
---@param set coord.Linked of names, from which waking a group removes it
function agenda.wake_all(model, set)
  while set.size > 0 do
    agenda.wake(model, model.groups[set:next()])
  end
end

---Puts a group on the agenda, since it has another pending worker.
---@param model coord.Model
---@param group coord.Group
function agenda.add(model, group)
  agenda.wake(model, group)
  if not group.scheduling then
    group.scheduling, model.agenda.sorted = "due", nil
    table.insert(model.agenda.new, group)
  end
end

---Notes a change that may let pending workers start.
---@param model coord.Model
function agenda.changed(model)
  local own = model.agenda
  own.changes, own.stale = own.changes + 1, next(own.lines) ~= nil
  agenda.wake_all(model, own.watchers)
end

---@param model coord.Model
---@param group coord.Group
function agenda.leave_line(model, group)
  local lines, key = model.agenda.lines, group.place and group.place.line
  if key then
    group.place = nil
    lines[key]:remove(group.name)
    lines[key] = lines[key].size > 0 and lines[key] or nil
  end
end

---@param model coord.Model
---@param group coord.Group
---@param together string describes those of its workers that have to start at once
function agenda.await_room(model, group, together)
  local lines, key = model.agenda.lines, resources.key(group.spec) .. " " .. together
  if not (group.place and group.place.line == key) then
    agenda.leave_line(model, group)
    group.place = { line = key, number = step.tick(model), asleep = false }
    lines[key] = lines[key] or linked.new()
    lines[key]:add(group.name)
  end
  group.scheduling, group.place.asleep = "room", true
end

---@param model coord.Model
---@param group coord.Group
function agenda.await_earlier(model, group)
  group.scheduling = "after"
  for _, other in ipairs(queries.earlier(model, group)) do
    other.dependents:add(group.name)
  end
end

---@param model coord.Model
---@param group coord.Group
function agenda.await_change(model, group)
  group.scheduling = "change"
  model.agenda.watchers:add(group.name)
end

---@param model coord.Model
---@param key string
---@return coord.Group?
local function first_asleep(model, key)
  local line = model.agenda.lines[key]
  for name in line and line.next or next, line or {} do
    if model.groups[name].place.asleep then
      return model.groups[name]
    end
  end
end

---@param model coord.Model
---@param keys table<string, any> of the lines that are to have a turn
local function add_turns(model, keys)
  local turns = model.agenda.turns
  for key in pairs(keys) do
    local group = first_asleep(model, key)
    turns[#turns + 1] = group and group.place
  end
  table.sort(turns, function(a, b)
    return a.number > b.number
  end)
end

---The lines have their turns, oldest first, until one group in each has found no room.
---@param model coord.Model
---@return coord.Group?
local function next_in_line(model)
  local own = model.agenda
  if own.turn and not own.turn.asleep then -- it has left, or waits in a function of the user's
    add_turns(model, { [own.turn.line] = true })
  end
  own.turn = nil
  while own.turns[1] or own.stale do
    if not own.turns[1] then
      own.stale = false
      add_turns(model, own.lines)
    end
    local group = own.turns[1] and first_asleep(model, table.remove(own.turns).line)
    if group then
      stop_sleeping(model, group)
      own.turn = group.place
      return group
    end
  end
end

---Takes the next group off the agenda. New groups come after those that have been waiting.
---@param model coord.Model
---@return coord.Group?
function agenda.take(model)
  local own = model.agenda
  local group = own.woken:peek()
  if group then
    own.woken:drop()
    return group
  elseif not own.sorted then
    own.sorted = true
    table.sort(own.new, function(a, b) -- large shares of a GPU go first, as fit.check tries them
      return a.spec.gpus < b.spec.gpus or (a.spec.gpus == b.spec.gpus and a.number > b.number)
    end)
  end
  return next_in_line(model) or table.remove(own.new)
end

return agenda
