-- Restarts that no failure has caused: `run:restart`, a drain, or a preemption. The workers get
-- their notice, no restart policy is asked, and nothing is taken from `max_restarts`.
local agenda = require "coord.supervisor.agenda"
local queries = require "coord.supervisor.model"
local restarts = require "coord.supervisor.restarts"
local spares = require "coord.supervisor.spares"
local step = require "coord.supervisor.step"
local tables = require "coord.runtime.tables"
local workers = require "coord.supervisor.workers"

local evictions = {}

---@class coord.Eviction
---@field reason? string
---@field frees? boolean the workers' room is for others, and is not kept for them

---A worker whose failure is before its policy is left to that.
---@param member coord.Member
---@return boolean
local function may_be_taken(member)
  local phase = member.restart and member.restart.phase
  return not member.dismissed and phase ~= "deciding" and phase ~= "surveying"
end

---@param model coord.Model
---@param scope "worker" | "process" | "group"
---@param cause coord.Member
---@param eviction coord.Eviction
---@param takes fun(member: coord.Member): boolean?
---@param taken coord.Member[] is extended by those that it restarts
local function begin(model, scope, cause, eviction, takes, taken)
  local restart = { id = step.tick(model), cause = cause, eviction = eviction, delay = 0 }
  local record = { worker = cause.name, action = scope == "group" and scope or "worker" }
  record.reason, model.restarts[restart.id] = eviction.reason, restart
  restarts.begin(model, restart, scope, model.notice, takes)
  for _, member in ipairs(eviction.frees and restart.members or {}) do
    workers.free_room(model, member)
  end
  record.workers = tables.pluck(restart.members, "name")
  tables.append(taken, restart.members)
  step.emit(model, "record", "eviction", record)
end

---@param group coord.Group
---@param chosen table<coord.Member, true>
---@return boolean whether all of it runs, and is chosen
local function is_all_chosen(group, chosen)
  for rank = 1, group.count do
    if not (chosen[group.members[rank]] and group.members[rank].launch) then
      return false
    end
  end
  return true
end

---Stops workers with notice, and starts them again. A gang goes whole, and so does a process.
---@param model coord.Model
---@param members coord.Member[] of which those that cannot be restarted are passed over
---@param eviction coord.Eviction
function evictions.evict(model, members, eviction)
  local chosen, whole, taken = tables.set(members), {}, {}
  for _, member in ipairs(members) do
    local group = member.group
    if member.spare then
      spares.kill(model, member --[[@as coord.Spare]])
    elseif queries.can_restart(model, member) then
      if whole[group] == nil then
        whole[group] = queries.is_gang(group) or is_all_chosen(group, chosen)
      end
      local scope = whole[group] and "group" or member.launch and "process" or "worker"
      begin(model, scope, member, eviction, function(each)
        return may_be_taken(each) and (scope ~= "process" or each.launch ~= nil)
      end, taken)
    end
  end
  if taken[1] then
    step.emit(model, "evicted", taken, eviction.reason)
  end
end

---Closes the host of this name to workers, and evicts those that it has; or opens it again.
---@param model coord.Model
---@param name string
---@param drained boolean
function evictions.drain(model, name, drained)
  local host = model.named[name]
  model.drained[name] = drained or nil
  step.emit(model, "record", "drain", { host = name, drained = drained })
  if host then
    host.drained, model.freed = drained or nil, model.freed + 1
    step.note_room(model, host)
    agenda.changed(model)
  end
  if host and drained then
    evictions.evict(model, queries.residents(host), { reason = name .. " is being drained" })
  end
end

return evictions
