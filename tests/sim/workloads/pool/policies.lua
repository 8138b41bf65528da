-- Queue policies of a user's.
local policies = { QUOTA = 2 }

-- The newest request that fits, from a client that is below its quota.
function policies.newest(requests)
  for i = #requests, 1, -1 do
    if requests[i].fits and requests[i].client.actors < policies.QUOTA then
      return requests[i]
    end
  end
end

-- coord must go back to the policy before this one.
function policies.broken()
  return "nobody"
end

return policies
