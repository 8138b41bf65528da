-- Going through a group's queue of pending workers: once the groups that it comes after are ready,
-- they are launched in turn for as long as there is room, and then its spares. Each group has its
-- own pass, so a function of the user's that waits holds up no group of the same priority.
local agenda = require "coord.supervisor.agenda"
local claims = require "coord.supervisor.claims"
local launches = require "coord.supervisor.launches"
local queries = require "coord.supervisor.model"
local spares = require "coord.supervisor.spares"
local step = require "coord.supervisor.step"
local workers = require "coord.supervisor.workers"

local scheduler = {}

-- A policy that has kept workers pending is asked again after any change, and otherwise after
-- ASK_AGAIN seconds; but never sooner than PAUSE_FACTOR times what it last took to decline them,
-- unless room has come free that a group of lower priority could take.
local ASK_AGAIN, PAUSE_FACTOR = 1, 20
-- A timer may be early by this many seconds, through rounding.
local TOLERANCE = 1e-6

---@class coord.Pass
---@field id integer
---@field changes integer the agenda's count when it began
---@field freed integer the model's count when the declined were last put to the policy
---@field wasted number seconds spent on workers that the policy declined
---@field ask_at number when the declined may be put to the policy again
---@field early number by how many seconds it began before that

---Why a pass ends before its group's queue is empty.
---@alias coord.PassEnd "full" | "declined" | "outranked"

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

---Groups for which this is the same, and whose needs are, all fit or all do not.
---@param group coord.Group
---@return string
local function together(group)
  local first = group.queue:peek()
  if not first then
    return "1"
  elseif type(group.spec.torch) == "string" or group.spares.list[1] then
    return group.name
  elseif queries.is_gang(group) and group.running > 0 then
    return group.name
  elseif queries.is_gang(group) then
    return ("a gang of %d by %d"):format(group.pending, group.spec.per_process)
  end
  return tostring(#queries.block_of(first))
end

---Ends a pass, and has the group sleep until another could get further.
---@param model coord.Model
---@param group coord.Group
---@param why? coord.PassEnd
local function end_pass(model, group, why)
  local pass, own, first = assert(group.pass), model.agenda, group.queue:peek()
  local pause = math.min(PAUSE_FACTOR * pass.wasted, ASK_AGAIN + pass.wasted)
  local declined = group.declined[1] or why == "declined"
  local gone = model.groups[group.name] ~= group
  local over = model.outcome or gone or not (first or declined or why)
  pass.ask_at = math.max(pass.ask_at, model.now + pause)
  if not gone then
    local blocked = first and why == "full" and "full" or group.declined[1] and "declined" or nil
    agenda.end_turn(model, group, not over and blocked or nil)
  end
  while group.blocked and queries.is_gang(group) and group.running == 0 and group.spares.list[1] do
    spares.kill(model, group.spares.list[1]) -- a gang that waits reserves nothing
  end
  if over or declined or group.spec.claim or (why ~= "full" and why ~= "outranked") then
    agenda.leave_line(model, group)
  end
  if over then
    group.scheduling, group.pass = nil, nil
    return
  elseif declined then
    local again = math.max(ASK_AGAIN, PAUSE_FACTOR * pass.wasted)
    local event = { type = "schedule_timer", group = group.name, pass = pass.id }
    agenda.await_change(model, group)
    step.emit(model, "timer", group, pass.early > 0 and pass.early or again, event)
  elseif why == "full" and not group.spec.claim then
    agenda.await_room(model, group, together(group))
  elseif not why and queries.gate(model, group) and not group.restart then
    agenda.await_earlier(model, group)
  else
    agenda.await_change(model, group)
  end
  if why == "outranked" or pass.changes ~= own.changes then
    agenda.wake(model, group)
  else
    claims.tried(model, group, pass.id)
  end
end

---The processes that the group is to launch next, if nothing holds them back.
---@param model coord.Model
---@param group coord.Group
---@return coord.Member[][]?
local function next_blocks(model, group)
  while group.queue:peek() do
    local member = group.queue:peek()
    if queries.is_free(member) then
      if member.kept or queries.is_gang(group) then
        workers.free_gangs_room(model, group)
      end
      local held, hopeless = queries.gate(model, group)
      if not hopeless then
        return not held and queries.launched_with(model, member) or nil
      end
      give_up(model, member, hopeless)
    end
    group.queue:drop()
    member.queued = nil
  end
  local spare = not group.declined[1] and spares.next(model, group)
  return spare and { { spare } } or nil
end

---Goes on through the queue, until a launch has begun or the pass is over.
---@param model coord.Model
---@param group coord.Group
local function go_on(model, group)
  local blocks = not model.outcome and next_blocks(model, group)
  if not blocks then
    end_pass(model, group)
  elseif blocks[1][1].spare and group.pass.early > 0 then
    end_pass(model, group, "declined")
  elseif agenda.top_priority(model) > group.spec.priority then
    end_pass(model, group, "outranked")
  else
    launches.begin(model, group, blocks)
  end
end

---Begins a pass for the next group on the agenda.
---@param model coord.Model
function scheduler.schedule(model)
  local group = agenda.take(model)
  if not group then
    return
  end
  local last = group.pass or { ask_at = 0, freed = model.freed }
  local contested = last.freed ~= model.freed and group.spec.priority > model.least_priority
  local ask_at = (contested or group.spec.claim) and 0 or last.ask_at
  group.pass = {
    id = step.tick(model),
    changes = model.agenda.changes,
    freed = last.freed,
    wasted = 0,
    ask_at = ask_at,
    early = ask_at - model.now > TOLERANCE and ask_at - model.now or 0,
  }
  if group.pass.early == 0 then
    for _, member in ipairs(group.declined) do
      group.queue:push(member)
    end
    group.declined, group.pass.freed = {}, model.freed
  end
  step.emit(model, "watch_start")
  go_on(model, group)
end

---Sets aside the first in the queue. A gang is declined as a whole, and so is a process.
---@param group coord.Group
local function decline(group)
  local queue, size, whole = group.queue, group.spec.per_process, queries.is_gang(group)
  local first = queue:peek().rank // size
  repeat
    table.insert(group.declined, queue:peek())
    queue:drop()
  until not (queue:peek() and (whole or queue:peek().rank // size == first))
end

---A shared process with fewer workers may fit where a launch did not. Turns the queue until such a
---process is first, or once around.
---@param group coord.Group
---@param size integer the workers of that launch
---@return boolean found
local function find_smaller(group, size)
  local queue, last = group.queue, nil
  for _ = 1, size > 1 and not queries.is_gang(group) and queue:size() or 0 do
    local member = queue:peek()
    local block = queries.is_free(member) and member.rank // group.spec.per_process
    if block and block ~= last and #queries.block_of(member) < size then
      return true
    end
    last = block
    queue:drop()
    queue:push(member)
  end
  return false
end

---Goes on with a group's pass, if its launch has come to a result.
---@param model coord.Model
---@param launch coord.PendingLaunch
---@param result? coord.LaunchResult
function scheduler.launched(model, launch, result)
  local group, pass, first = launch.group, launch.group.pass, launch.members[1]
  if not result then
    return
  elseif not pass then -- the pool's queue has asked for it
    return step.emit(model, "changed", first.name)
  elseif type(group.spec.torch) == "string" and result == "started" then
    agenda.changed(model) -- the other groups of its world were held by this launch
  elseif result == "declined" then
    pass.wasted = pass.wasted + (model.now - launch.began)
  end
  local full = result == "full" and not find_smaller(group, #launch.members)
  if full or (result == "declined" and first.spare) then
    return end_pass(model, group, result --[[@as coord.PassEnd]])
  elseif result == "declined" then
    decline(group)
  end
  go_on(model, group)
end

---@param model coord.Model
---@param group coord.Group
---@param id integer of the pass that set the timer
function scheduler.timer(model, group, id)
  return group.pass and group.pass.id == id and agenda.wake(model, group)
end

return scheduler
