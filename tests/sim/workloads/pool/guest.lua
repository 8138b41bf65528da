-- A guest of the pool. It makes the calls that the Python package would.
local coord = require "coord"
local engine = require "coord.engine"
local journal = require "journal"
local process = require "coord.runtime.process"
local tenant = require "pool.tenant"

local function work(order)
  local name, actors = engine.self(), {}
  local own = { client = order.client, namespace = order.namespace or name }
  journal.open { run_dir = order.run_dir, name = "client" .. order.client, attempt = 0 }
  journal.note("client", own.client, own.namespace)
  coord.call("main", "coord.pool", { verb = "join", namespace = order.namespace })

  local function create()
    table.insert(actors, tenant.create(own))
  end
  local function let_go()
    local actor = actors[1] and table.remove(actors, math.random(#actors))
    local verb = journal.one_of { "drop", "release" }
    return actor and coord.call("main", "coord.pool", { verb = verb, actor = actor })
  end
  -- The actor may be in the queue still, or dead.
  local function ask_actor()
    local actor = actors[1] and journal.one_of(actors)
    local method = journal.one_of { "use", "use", "create" }
    local answered, made = pcall(coord.call, actor, method, own, { timeout = 0.05 })
    actors[#actors + 1] = answered and made or nil
  end
  local steps = { create, create, create, let_go, let_go, ask_actor, ask_actor, tenant.use }
  for _ = 1, math.random(5, 30) do
    journal.one_of(steps)(own)
    coord.sleep(math.random() ^ 2 * 0.4)
  end
end

return function(order)
  engine.connect { address = order.address, transport = order.transport }
  process.run(function()
    local ok, problem = pcall(work, order)
    return ok or journal.note("raised", tostring(problem))
  end)
  engine.close()
  return 0
end
