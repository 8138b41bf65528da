-- The groups that wait for a host to have room. Those with the same needs stand in one line, and
-- once one of them has found no room the rest are not woken. So a change costs one try for each
-- line, however many groups wait.
local linked = require "coord.runtime.linked"
local tasks = require "coord.runtime.tasks"

local room = {}

---A group's place in a line. It keeps that while it starts some of its workers.
---@class coord.Place
---@field line string
---@field number integer lower for one that has waited longer
---@field asleep boolean

local places = 0

---@param needs coord.GroupSpec
---@return string the same for all that take the same of a host
function room.key(needs)
  return ("%a %a %a"):format(needs.cpus, needs.gpus, needs.memory or 0)
end

---@param run coord.State
---@param group coord.Group
function room.leave(run, group)
  local key = group.place and group.place.line
  if key then
    group.place = nil
    run.lines[key]:remove(group)
    run.lines[key] = run.lines[key].size > 0 and run.lines[key] or nil
  end
end

---Puts the group in line, unless it is there.
---@param run coord.State
---@param group coord.Group
---@param together string describes those of its workers that have to start at once
---@return boolean first
function room.join(run, group, together)
  local key = room.key(group.spec) .. " " .. together
  if not (group.place and group.place.line == key) then
    room.leave(run, group)
    places = places + 1
    group.place = { line = key, number = places, asleep = false }
    run.lines[key] = run.lines[key] or linked.new()
    run.lines[key]:add(group)
  end
  return run.lines[key]:next() == group
end

---Waits for the group's turn, or for a change to its own pending workers.
---@param run coord.State
---@param group coord.Group
function room.await_turn(run, group)
  group.place.asleep = true
  run:next_notice(group):wait()
  group.place.asleep = false
end

---@param line? coord.Linked
---@return coord.Group?
local function first_asleep(line)
  local group = line and line:next()
  while line and group and not group.place.asleep do
    group = line:next(group)
  end
  return group
end

---Gives the groups their turns, oldest first, until one in each line has found no room.
---@param run coord.State
function room.give_turns(run)
  local due, sorted = {}, false
  local function add(key)
    local group = first_asleep(run.lines[key])
    due[#due + 1], sorted = group and group.place, sorted and not group
  end
  for key in pairs(run.lines) do
    add(key)
  end
  while due[1] do
    if not sorted then
      sorted = true
      table.sort(due, function(a, b)
        return a.number > b.number
      end)
    end
    local key = table.remove(due).line
    local group = first_asleep(run.lines[key])
    if group then
      local place = group.place --[[@as coord.Place]]
      place.asleep = false
      run:notify(group)
      tasks.yield()
      if not place.asleep then -- it has left the line, or waits in a function of the user's
        add(key)
      end
    end
  end
end

return room
