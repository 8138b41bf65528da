-- While workers are being preempted, the hosts on which they make room take no workers but those
-- for whom they do so. Otherwise the room would go to whoever needs least of it.
local agenda = require "coord.supervisor.agenda"
local evictions = require "coord.supervisor.evictions"
local queries = require "coord.supervisor.model"
local step = require "coord.supervisor.step"
local tables = require "coord.runtime.tables"

local claims = {}

---@class coord.Claim
---@field id integer
---@field groups coord.Group[] a group, or those of a torch world
---@field hosts coord.Host[]
---@field plan { member: coord.Member, host: coord.Host }[] where its workers are expected to go
---@field whole? boolean a victim reserves nothing, so the hosts are closed to such workers too
---@field awaited { member: coord.Member, launch: integer }[] those that may not have ended yet
---@field due? integer the model's clock when the last of them had

---@param model coord.Model
---@param claim coord.Claim
---@param id? integer nil to give the claim up
local function mark(model, claim, id)
  model.claims[claim.id], model.freed = id and claim, model.freed + 1
  for _, host in ipairs(claim.hosts) do
    local held = tables.copy(host.claims or {})
    held[claim.id] = id and (claim.whole and "whole" or "room")
    host.claims = next(held) and held or nil
    step.note_room(model, host)
  end
  for _, group in ipairs(claim.groups) do
    group.spec.claim = id
    agenda.review(model, group)
  end
end

---Takes a preemption policy's answer, unless a part of it has been overtaken.
---@param model coord.Model
---@param group coord.Group
---@param answer coord.Event with the `victims`, and the `plan` of each `worker`'s `host`
function claims.make(model, group, answer)
  local claim = { id = step.tick(model), groups = queries.world(model, group), awaited = {} }
  local seen = {}
  claim.hosts, claim.plan = {}, {}
  for i, planned in ipairs(answer.plan) do
    local host, member = model.numbered[planned.host], model.members[planned.worker]
    if not (host and not host.drained and member and queries.is_free(member)) then
      return
    end
    claim.plan[i] = { member = member, host = host }
    claim.hosts[#claim.hosts + 1], seen[host] = not seen[host] and host or nil, true
  end
  local victims = {}
  for _, victim in ipairs(answer.victims) do
    local process = model.processes[victim.launch]
    local member = process and (process.spare or model.members[victim.name])
    if not (member and member.name == victim.name and member.launch == victim.launch) then
      return
    end
    local spec = member.group.spec
    victims[#victims + 1] = member
    claim.whole = claim.whole or spec.cpus + spec.gpus + (spec.memory or 0) == 0
  end
  if not group.blocked or group.spec.claim or model.outcome then
    return
  end
  evictions.evict(
    model,
    victims,
    { reason = ("preempted for '%s'"):format(group.name), frees = true }
  )
  for _, host in ipairs(claim.hosts) do
    for _, member in ipairs(queries.residents(host)) do
      local going = queries.is_going(member) and { member = member, launch = member.launch } or nil
      claim.awaited[#claim.awaited + 1] = going
    end
  end
  mark(model, claim, claim.id)
end

---Ends a claim once its group has had a try with all the room that was made for it.
---@param model coord.Model
---@param group coord.Group
---@param began integer the model's clock when that try began
function claims.tried(model, group, began)
  local claim = model.claims[group.spec.claim or false]
  if claim and claim.due and claim.due < began and (group.blocked or not claim.groups[2]) then
    mark(model, claim, nil)
  end
end

---Follows the claims' workers, after each step.
---@param model coord.Model
function claims.advance(model)
  for _, id in ipairs(next(model.claims) and tables.sorted_keys(model.claims) or {}) do
    local claim, pending, held = model.claims[id], 0, false
    local awaited = claim.awaited
    while awaited[1] and awaited[#awaited].member.launch ~= awaited[#awaited].launch do
      table.remove(awaited)
    end
    for _, group in ipairs(claim.groups) do
      pending, held =
        pending + (group.scheduling and group.pending or 0), held or queries.gate(model, group)
    end
    if pending == 0 or held then
      mark(model, claim, nil)
    elseif not (awaited[1] or claim.due) then
      claim.due = step.tick(model)
      agenda.changed(model)
    end
  end
end

return claims
