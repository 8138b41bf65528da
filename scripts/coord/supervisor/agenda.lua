-- Which group the scheduler looks at next. A group that cannot start its workers sleeps until the
-- thing that it waits for has changed, so that no event looks at every group.
--
-- Groups that wait for room and have the same needs and priority stand in one line. Once one of
-- them has found no room the rest are not woken, so a change costs one try for each line.
local heap = require "coord.runtime.heap"
local linked = require "coord.runtime.linked"
local queries = require "coord.supervisor.model"
local resources = require "coord.supervisor.resources"
local step = require "coord.supervisor.step"

local agenda = {}

-- Among groups of one priority: those that replace a worker, then those that have been waiting.
local REPLACING, WOKEN, IN_LINE, NEW = 1, 2, 3, 4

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

---The turn of a group, or of the first that sleeps in a line.
---@class coord.Turn
---@field group? coord.Group
---@field line? string
---@field priority number
---@field class integer
---@field gpus number large shares go first, as fit.check tries them
---@field number integer

---@class coord.Agenda
---@field changes integer counts the changes that may let a pending worker start
---@field turns coord.Turn[] a heap; a group's is void once the group has another
---@field active table<string, number> the priorities of the groups that are in a pass, by name
---@field blocked coord.Linked the names of the groups that have found no host
---@field broken coord.Linked those of them that are gangs, and run in part
---@field watchers coord.Linked the names of the groups that sleep until any change
---@field lines table<string, coord.Linked> the names of the groups in each line
---@field due_lines table<string, true> those that are among the turns
---@field stale? boolean there has been a change since the lines last had their turns
---@field last? coord.Place the one that had the last turn of a line

---@return coord.Agenda
function agenda.new()
  return {
    changes = 0,
    turns = {},
    active = {},
    blocked = linked.new(),
    broken = linked.new(),
    watchers = linked.new(),
    lines = {},
    due_lines = {},
  }
end

---@param a coord.Turn
---@param b coord.Turn
---@return boolean
local function comes_before(a, b)
  if a.priority ~= b.priority then
    return a.priority > b.priority
  elseif a.class ~= b.class then
    return a.class < b.class
  end
  return a.gpus > b.gpus or (a.gpus == b.gpus and a.number < b.number)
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

---@param model coord.Model
---@param group coord.Group
---@param class integer
local function give_turn(model, group, class)
  local turn = { group = group, priority = group.spec.priority, class = class }
  turn.gpus = class == NEW and group.spec.gpus or 0
  turn.number = class == NEW and group.number or step.tick(model)
  stop_sleeping(model, group)
  group.scheduling, group.turn = "due", turn
  heap.push(model.agenda.turns, turn, comes_before)
end

---Puts a group on the agenda, if it sleeps.
---@param model coord.Model
---@param group coord.Group
function agenda.wake(model, group)
  if group.scheduling and group.scheduling ~= "due" and group.scheduling ~= "active" then
    give_turn(model, group, WOKEN)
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
---@param replacing? boolean that worker has just given up the room of its last attempt
function agenda.add(model, group, replacing)
  if replacing and group.scheduling ~= "active" and (group.turn or {}).class ~= REPLACING then
    give_turn(model, group, REPLACING)
  elseif not group.scheduling then
    give_turn(model, group, NEW)
  end
  agenda.wake(model, group)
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

---Notes that a group's pass is over, and whether it has left workers without a host.
---@param model coord.Model
---@param group coord.Group
---@param blocked? "full" | "declined"
function agenda.end_turn(model, group, blocked)
  local own, broken = model.agenda, blocked and queries.is_gang(group) and group.running > 0
  if blocked and not group.blocked then
    step.emit(model, "blocked", group)
  end
  group.blocked, own.active[group.name] = blocked, nil
  own.blocked[blocked and "add" or "remove"](own.blocked, group.name)
  own.broken[broken and "add" or "remove"](own.broken, group.name)
end

---Drops a group's name, which another may take. A pass that is under way ends by itself.
---@param model coord.Model
---@param group coord.Group
function agenda.forget(model, group)
  agenda.wake(model, group)
  agenda.leave_line(model, group)
  agenda.end_turn(model, group)
  group.turn = nil
end

---Has a group looked at afresh, since its rules have changed.
---@param model coord.Model
---@param group coord.Group
function agenda.review(model, group)
  agenda.leave_line(model, group)
  if model.groups[group.name] ~= group then
    return agenda.changed(model)
  elseif group.scheduling == "active" then
    model.agenda.active[group.name] = group.spec.priority
  elseif group.scheduling then
    give_turn(model, group, WOKEN)
  end
  agenda.changed(model)
end

---@param model coord.Model
---@param group coord.Group
---@param together string describes those of its workers that have to start at once
function agenda.await_room(model, group, together)
  local lines = model.agenda.lines
  local key = ("%s %a %s"):format(resources.key(group.spec), group.spec.priority, together)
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
---@param key string
local function give_line_turn(model, key)
  local own = model.agenda
  local group = not own.due_lines[key] and first_asleep(model, key)
  if group then
    local turn = { line = key, priority = group.spec.priority, class = IN_LINE, gpus = 0 }
    turn.number, own.due_lines[key] = group.place.number, true
    heap.push(own.turns, turn, comes_before)
  end
end

---The highest priority among the groups that are being placed, or are due to be.
---@param model coord.Model
---@return number
function agenda.top_priority(model)
  local own = model.agenda
  if own.stale then
    own.stale = nil
    for key in pairs(own.lines) do
      give_line_turn(model, key)
    end
  end
  return math.max(queries.active_priority(model), own.turns[1] and own.turns[1].priority or -1 / 0)
end

---Takes the next group off the agenda. None has its turn while a higher one is being placed.
---@param model coord.Model
---@return coord.Group?
function agenda.take(model)
  local own = model.agenda
  if own.last and not own.last.asleep then -- it has left, or waits in a function of the user's
    give_line_turn(model, own.last.line)
  end
  own.last = nil
  while own.turns[1] or own.stale do
    if agenda.top_priority(model) ~= (own.turns[1] or {}).priority then
      return nil
    end
    local turn = heap.pop(own.turns, comes_before)
    local group = turn.line and first_asleep(model, turn.line) or turn.group
    if turn.line then
      own.due_lines[turn.line], own.last = nil, group and group.place
    end
    if group and (turn.line or group.turn == turn) then
      stop_sleeping(model, group)
      group.scheduling, group.turn, own.active[group.name] = "active", nil, group.spec.priority
      return group
    end
  end
end

return agenda
