-- Going through a group's queue of pending workers: once the groups that it comes after are ready,
-- they are launched in turn for as long as there is room. Each group has its own pass, so a
-- function of the user's that waits holds up no other group.
local agenda = require "coord.supervisor.agenda"
local launches = require "coord.supervisor.launches"
local queries = require "coord.supervisor.model"
local step = require "coord.supervisor.step"
local workers = require "coord.supervisor.workers"

local scheduler = {}

-- A policy that has kept workers pending is asked again after any change, and otherwise after
-- ASK_AGAIN seconds; but never sooner than PAUSE_FACTOR times what it last took to decline them.
local ASK_AGAIN, PAUSE_FACTOR = 1, 20
-- Two torch worlds that keep each other from fitting try again this many seconds apart.
local BACK_OFF = 0.01

---@class coord.Pass
---@field id integer
---@field changes integer the agenda's count when it began
---@field wasted number seconds spent on workers that the policy declined
---@field ask_at number when the declined may be put to the policy again
---@field early number by how many seconds it began before that
---@field backing_off? coord.LaunchResult

---@param member coord.Member
---@return boolean
local function is_free(member)
  return member.state == "pending" and not member.restart
end

---The workers that are to share a process with this one: those of its block of `per_process` ranks
---that are waiting to start.
---@param member coord.Member
---@return coord.Member[]
local function with_its_neighbours(member)
  local group, size, members = member.group, member.group.spec.per_process, {}
  local first = member.rank - member.rank % size
  for rank = first, math.min(first + size, #group.members) - 1 do
    local each = group.members[rank + 1]
    members[#members + 1] = is_free(each) and each or nil
  end
  return members
end

---@param model coord.Model
---@param group coord.Group
---@return coord.Member[]? members its torch world's; nil while anything holds a part of that back
local function whole_world(model, group)
  local members = {}
  for _, each in ipairs(queries.world(model, group)) do
    local held, hopeless = queries.gate(model, each)
    for _, member in ipairs(each.members) do
      local pending = member.state == "pending"
      if each.launch or member.launch or member.restart or (pending and (held or hopeless)) then
        return nil
      end
      members[#members + 1] = pending and member or nil
    end
  end
  return members
end

---A worker fails when one that it comes after has ended without being ready.
---@param model coord.Model
---@param member coord.Member
---@param other coord.Member
local function give_up(model, member, other)
  local message = other.name .. " ended before it was ready"
  workers.end_unstarted(model, member, other.state == "interrupted" and "interrupted" or "error", {
    reason = "start",
    phrase = "could not start, as " .. message,
    fault = { code = "peer_lost", worker = other.name, message = message },
  })
  workers.follow_up(model, { member })
end

---@param model coord.Model
---@param group coord.Group
---@param seconds number
local function set_timer(model, group, seconds)
  local event = { type = "schedule_timer", group = group.name, pass = group.pass.id }
  step.emit(model, "timer", group, seconds, event)
end

---Ends a pass, and has the group sleep until another could get further.
---@param model coord.Model
---@param group coord.Group
---@param full? boolean its next worker has found no room
local function end_pass(model, group, full)
  local pass, world, first = assert(group.pass), group.spec.torch, group.queue:peek()
  local pause = math.min(PAUSE_FACTOR * pass.wasted, ASK_AGAIN + pass.wasted)
  pass.ask_at = math.max(pass.ask_at, model.now + pause)
  local over = model.outcome
    or model.groups[group.name] ~= group
    or not (first or group.declined[1])
  if over or group.declined[1] or not full then
    agenda.leave_line(model, group)
  end
  if over then
    group.scheduling, group.pass = nil, nil
    return
  elseif group.declined[1] then
    agenda.await_change(model, group)
    local again = math.max(ASK_AGAIN, PAUSE_FACTOR * pass.wasted)
    set_timer(model, group, pass.early > 0 and pass.early or again)
  elseif full then
    local together = world == true and "a world of " .. group.pending
      or world and "the world of " .. group.name
      or tostring(#with_its_neighbours(first))
    agenda.await_room(model, group, together)
  elseif queries.gate(model, group) and not group.restart then
    agenda.await_earlier(model, group)
  else
    agenda.await_change(model, group)
  end
  if pass.changes ~= model.agenda.changes then
    agenda.wake(model, group)
  end
end

---Goes on through the queue, until a launch has begun or the pass is over.
---@param model coord.Model
---@param group coord.Group
local function go_on(model, group)
  while group.queue:peek() and not model.outcome do
    local member = group.queue:peek()
    if is_free(member) then
      local held, hopeless = queries.gate(model, group)
      if held then
        break
      elseif not hopeless and not group.spec.torch then
        return launches.begin(model, group, with_its_neighbours(member))
      elseif not hopeless then
        local world = whole_world(model, group)
        if not world then
          break
        end
        return launches.begin(model, group, world)
      end
      give_up(model, member, hopeless)
    end
    group.queue:drop()
    member.queued = nil
  end
  end_pass(model, group)
end

---Begins a pass for the next group on the agenda.
---@param model coord.Model
function scheduler.schedule(model)
  local group = agenda.take(model)
  if not group then
    return
  end
  local ask_at = group.pass and group.pass.ask_at or 0
  group.scheduling = "active"
  group.pass = {
    id = step.tick(model),
    changes = model.agenda.changes,
    wasted = 0,
    ask_at = ask_at,
    early = ask_at - model.now,
  }
  if group.pass.early <= 0 then
    for _, member in ipairs(group.declined) do
      group.queue:push(member)
    end
    group.declined = {}
  end
  step.emit(model, "watch_start")
  go_on(model, group)
end

---Sets aside the first in the queue. A torch world is declined as a whole, and so is a process.
---@param group coord.Group
local function decline(group)
  local queue, size = group.queue, group.spec.per_process
  local first = queue:peek().rank // size
  repeat
    table.insert(group.declined, queue:peek())
    queue:drop()
  until not (queue:peek() and (group.spec.torch or queue:peek().rank // size == first))
end

---@param model coord.Model
---@param group coord.Group
---@param result coord.LaunchResult
local function take_result(model, group, result)
  if result == "full" then
    return end_pass(model, group, true)
  elseif result == "declined" then
    decline(group)
  end
  go_on(model, group)
end

---Goes on with a group's pass, if its launch has come to a result.
---@param model coord.Model
---@param launch coord.PendingLaunch
---@param result? coord.LaunchResult
function scheduler.launched(model, launch, result)
  local group, pass = launch.group, launch.group.pass
  if not result then
    return
  elseif not pass then -- the pool's queue has asked for it
    return step.emit(model, "changed", launch.members[1].name)
  elseif result == "declined" then
    pass.wasted = pass.wasted + (model.now - launch.began)
  end
  local blocked = result == "full" or result == "declined"
  if group.spec.torch and blocked and launch.changes ~= model.agenda.changes then
    pass.backing_off = result
    return set_timer(model, group, BACK_OFF)
  elseif group.spec.torch and result == "started" then
    agenda.changed(model) -- the other groups of its world were held by this launch
  end
  take_result(model, group, result)
end

---@param model coord.Model
---@param group coord.Group
---@param id integer of the pass that set the timer
function scheduler.timer(model, group, id)
  local pass = group.pass and group.pass.id == id and group.pass
  local result = pass and pass.backing_off
  if pass and result then
    pass.backing_off = nil
    agenda.changed(model) -- its try may have left others no room
    take_result(model, group, result)
  elseif pass then
    agenda.wake(model, group)
  end
end

return scheduler
