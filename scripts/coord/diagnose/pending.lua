-- Why a group's pending workers have no host.
local budgets = require "coord.runtime.budget"
local names = require "coord.runtime.names"
local queries = require "coord.supervisor.model"
local resources = require "coord.supervisor.resources"

local pending = {}

---"the placement policy at train.lua:12"
---@param definition coord.Definition
---@return string
local function policy_of(definition)
  local gang, placement = definition.policies.gang, definition.policies.placement
  local kind = type(gang[#gang]) == "function" and "gang" or "placement"
  return ("the %s policy at %s"):format(
    kind,
    budgets.place_of(kind == "gang" and gang[#gang] or placement[#placement])
  )
end

---@param model coord.Model
---@param group coord.Group
---@return string
local function shortage(model, group)
  local spec, room, drained, claimed, spares = group.spec, 0, {}, {}, {}
  for _, host in ipairs(model.hosts) do
    room = room + host:room(spec)
    for _, name in ipairs(host.running) do
      spares[#spares + 1] = not model.members[name] and name or nil
    end
    drained[#drained + 1] = host.drained and host.name or nil
    claimed[#claimed + 1] = host.claims and host.name or nil
  end
  local needs, text = resources.describe(spec), nil
  if type(spec.torch) == "string" then
    text = ("there is no room for the whole torch world '%s', in which it needs %s"):format(
      spec.torch,
      needs
    )
  elseif queries.is_gang(group) and group.running > 0 then
    text = ("its gang lacks %d that need %s each, and there is room for %d"):format(
      group.pending,
      needs,
      room
    )
  elseif queries.is_gang(group) then
    text = ("its gang of %d needs %s each, and there is room for %d"):format(
      group.pending,
      needs,
      room
    )
  elseif spec.per_process > 1 then
    text = ("no host has %s free for each worker of its process"):format(needs)
  elseif spec.cpus + spec.gpus + (spec.memory or 0) > 0 then
    text = ("no host has %s free"):format(needs)
  end
  return (text or "none takes workers")
    .. (spares[1] and ("; room is held by %s"):format(names.count(#spares, "spare")) or "")
    .. (drained[1] and "; drained: " .. names.brief(drained) or "")
    .. (claimed[1] and "; kept for a preemption: " .. names.brief(claimed) or "")
end

---@param run coord.Run
---@param group coord.Group
---@return string
local function reason(run, group)
  local model, definition = run.model, run.definitions[group]
  local claim, first = model.claims[group.spec.claim or false], group.queue:peek()
  if claim and not claim.due then
    local victims = {}
    for _, each in ipairs(claim.awaited) do
      victims[#victims + 1] = each.member.launch == each.launch and each.member.name or nil
    end
    return ("%s must first end, to make room"):format(names.brief(victims))
  elseif group.blocked == "full" then
    return shortage(model, group)
  elseif group.blocked and definition.refusal then
    return "its policy's answer was refused: " .. definition.refusal
  elseif group.blocked then
    return policy_of(definition) .. " keeps it pending"
  elseif group.launch then
    return policy_of(definition) .. " has yet to answer"
  elseif group.restart or (first and not queries.launched_with(model, first)) then
    return "the rest of its "
      .. (queries.is_gang(group) and "gang" or "group")
      .. " cannot start yet"
  end
  return "other groups are being placed first"
end

---What those workers wait for, as `coord why` words it.
---@param run coord.Run
---@param group coord.Group
---@return string
function pending.describe(run, group)
  return ("a host (%s)"):format(reason(run, group))
end

return pending
