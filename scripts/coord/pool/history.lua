-- So that a pool can stay up for good, the run keeps nothing of an actor, or of the group of a
-- client that has gone, once enough others have ended after it.
local history = {}

local ENDED_SHOWN = 50

---@param run coord.Run
---@param group coord.Group
local function forget(run, group)
  if group.count > 0 then
    run:resize(group, 0)
  end
  if run.model.groups[group.name] == group then
    run:dispatch { type = "forget", group = group.name }
  end
end

---@param pool coord.Pool
---@param group coord.Group it has ended
---@param actor? coord.Actor if it was that one's
function history.add(pool, group, actor)
  pool.ended:push { group = group, spec = group.spec, actor = actor }
  if pool.ended:size() > ENDED_SHOWN then
    local oldest = pool.ended:peek()
    pool.ended:drop()
    if oldest.actor then
      pool.actors[oldest.actor.member.name] = nil
    end
    if oldest.group.spec == oldest.spec and oldest.group.unsettled == 0 then
      forget(pool.run, oldest.group)
    end
  end
end

---Frees the name of a group whose workers have all ended.
---@param run coord.Run
---@param group coord.Group
function history.retire(run, group)
  if not group.retired then
    run:dispatch { type = "retire", group = group.name }
    return run.model.is_pool and history.add(run.pool, group)
  end
end

return history
