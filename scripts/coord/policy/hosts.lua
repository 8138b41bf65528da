-- Choosing a host for a process, by its group's placement policy.
local command = require "coord.policy.command"
local errors = require "coord.runtime.errors"
local placement = require "coord.placement"
local policy = require "coord.policy"
local process = require "coord.runtime.process"
local tournament = require "coord.policy.tournament"

local hosts = {}

---@param run coord.Run
---@param member coord.Member the first of the process
---@param workers integer how many the process has
---@return coord.Host? host
---@return boolean? full if there is no host, that is because none has room
function hosts.choose(run, member, workers)
  local needs, stack = member.group.spec, run.definitions[member.group].policies.placement
  if stack[#stack] == placement.pack or stack[#stack] == placement.spread then
    return tournament.winner(run.model, stack[#stack], needs, workers), true
  end
  local roomy, offered = {}, {}
  for _, host in ipairs(run.model.hosts) do
    roomy[#roomy + 1] = host:has_room(needs, workers) and host or nil
  end
  if #roomy == 0 then
    return nil, true
  end
  local unplaced = command.as_placed(member, { local_rank = member.local_rank }, member.attempt)
  return policy.ask(run, member.group, "placement", function(choice)
    local host = offered[type(choice) == "table" and choice.name or false]
    if choice ~= nil and not host then
      local text = "it returned %s, and not one of the hosts it was given, or nil"
      errors.raise("invalid", text, errors.show(choice))
    end
    return host
  end, function()
    local views = {}
    for i, host in ipairs(roomy) do
      views[i], offered[host.name] = host:view(), host
    end
    return process.worker(command.profile(run, unplaced)), views
  end)
end

return hosts
