-- What guests and their actors both do. `own` has the client's number, and the namespace that the
-- manual promises it.
local coord = require "coord"
local journal = require "journal"

local tenant = {}

-- The class tells the checks whose the actor is, and what it needs.
function tenant.create(own)
  local needs = { cpus = math.random(3), gpus = journal.one_of { 0, 0, 1, 2 } }
  local class = ("A_%d_%d_%d"):format(own.client, needs.cpus, needs.gpus)
  local order = { verb = "create", class = class, needs = needs, python = {}, patient = true }
  return coord.call("main", "coord.pool", order)
end

local function count(own, what, add)
  journal.call("add", { own.namespace, what }, {}, add)
end

function tenant.use(own)
  count(own, "key", function()
    return coord.store:add("uses", 1)
  end)
  count(own, "object", function()
    return coord.counters("uses", { size = 1 }):add(0, 1)
  end)
  coord.store:put(("by/%d"):format(own.client), own.namespace)
  journal.note("keys", own.namespace, coord.store:list("by"))
  local seen = {}
  for i, w in ipairs(coord.call("main", "coord.run", { method = "workers", args = { "*" } })) do
    seen[i] = w.name
  end
  journal.note("glob", own.namespace, seen)
end

-- An actor.
function tenant.serve(w)
  journal.open(w)
  coord.handle("use", tenant.use)
  coord.handle("create", tenant.create)
  coord.sleep(math.huge)
end

return tenant
