-- Groups whose restart policy is "elastic". Such a group goes on without the workers that cannot be
-- replaced, and has done its work once the rest have completed.
local queries = require "coord.supervisor.model"
local step = require "coord.supervisor.step"
local stops = require "coord.supervisor.stops"

local elastic = {}

---Whether a worker failed because its group had lost too much, as a replacement would too.
---@param member coord.Member
---@param ending coord.Ending
---@return boolean
local function is_stranded(member, ending)
  local fault, prefix = ending.fault or {}, member.group.name .. "/"
  return member.stranded and ending.reason == "exit"
    or fault.code == "peer_lost" and (fault.worker or prefix):sub(1, #prefix) == prefix
end

---@param group coord.Group
---@return boolean
local function has_completed(group)
  for _, member in ipairs(group.members) do
    if member.state == "completed" and member.settled and not member.dismissed then
      return true
    end
  end
  return false
end

---Whether a replacement for a failed worker would have anything to join.
---@param member coord.Member
---@return boolean
function elastic.wants_replacement(member)
  local is_over = member.group.running == 0 and has_completed(member.group)
  return not is_over and not is_stranded(member, member.ending)
end

---An error that has ended the last workers is to blame, and not a loss that they had outlived.
---@param lost coord.Member[]
---@param last coord.Ending
---@return coord.Ending? ending the first with the same error
local function first_like(lost, last)
  for _, member in ipairs(last.fault and lost or {}) do
    if (member.ending.fault or {}).message == last.fault.message then
      return member.ending
    end
  end
end

---The failure to blame, if the group fails with the loss of the workers that a restart holds. It
---does when they are its last, and either none has completed or one had to give up its work.
---@param restart coord.Restart
---@return coord.Ending?
function elastic.failure(restart)
  local group, stranded, cause = restart.cause.group, false, nil
  for _, member in ipairs(group.members) do
    if not (member.settled or member.dismissed or member.restart == restart) then
      return nil
    end
  end
  local lost = queries.lost(group, restart)
  for _, member in ipairs(lost) do
    local is_victim = is_stranded(member, member.ending)
    stranded = stranded or is_victim and not member.replacing
    cause = cause or not is_victim and member.ending or nil
  end
  if not stranded and not is_stranded(restart.cause, restart.ending) then
    cause = first_like(lost, restart.ending) or cause
  end
  for _, member in ipairs(lost) do -- if all are victims, replacements came too late for the state
    cause = cause or member.last_failure
  end
  return (stranded or not has_completed(group)) and (cause or lost[1].ending) or nil
end

---A worker has settled. Once one has completed, the run waits neither for those that have yet to
---start, nor for those that are frozen.
---@param model coord.Model
---@param group coord.Group
function elastic.review(model, group)
  if model.outcome or group.unsettled == 0 or group.restart or not has_completed(group) then
    return
  elseif group.running > 0 then
    return step.emit(model, "watch_frozen", group)
  end
  for _, member in ipairs(group.members) do
    if member.state == "pending" then
      stops.stop(model, member)
    end
  end
end

return elastic
