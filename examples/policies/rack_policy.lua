-- A gang policy for hosts with the label `rack`. All of a gang is in one rack, where links are
-- fast. Its anti-affinity is twofold: no two of its workers share a host, and it shares no rack
-- with a rival, such as another replica of the same service.

-- The racks that the group and its rivals are in, and the hosts that the group is on. Room that is
-- kept for one of the pending workers does not count, since that worker may move.
local function survey(workers, rivals, run)
  local pending, own_rack, rival_racks, own_hosts = {}, nil, {}, {}
  for _, w in ipairs(workers) do
    pending[w.name] = true
  end
  for _, host in ipairs(run:hosts()) do
    for _, name in ipairs(host.labels.rack and host.running or {}) do
      local group = name:match("^[^/]*")
      if group ~= workers[1].group then
        rival_racks[host.labels.rack] = rival_racks[host.labels.rack] or rivals[group]
      elseif not pending[name] then
        own_rack, own_hosts[host.name] = host.labels.rack, true
      end
    end
  end
  return own_rack, rival_racks, own_hosts
end

---@param rivals table<string, true> the groups that are to be in different racks
return function(rivals)
  return function(workers, hosts, run)
    local own_rack, rival_racks, own_hosts = survey(workers, rivals, run)
    local chosen = {} -- by rack
    for _, host in ipairs(hosts) do
      local rack = host.labels.rack
      if
        rack
        and rack == (own_rack or rack)
        and not rival_racks[rack]
        and not own_hosts[host.name]
      then
        chosen[rack] = chosen[rack] or {}
        table.insert(chosen[rack], host)
        if #chosen[rack] == #workers then
          return chosen[rack]
        end
      end
    end
    return nil -- The whole gang waits, and reserves nothing.
  end
end
