-- Workers that use every kind of primitive at a gentle pace, for as long as the test kills them.
-- Each writes what it has been told to a journal outside the run, which no fault can take back.
local coord = require "coord"

local args = coord.args { journal = "", pause = 0.1, lost_after = 3.0 }
local LARGE = 256 << 10 -- such a value stays with its writer's host

local journal

local function note(...)
  journal = journal or assert(io.open(args.journal, "a"))
  journal:write(table.concat({ coord.self().name, ... }, " "), "\n"):flush()
end

---What `call` returns; or nothing, if it depended on a worker or a host that is gone.
local function unless_lost(call, ...)
  local outcome = table.pack(pcall(call, ...))
  if outcome[1] then
    return table.unpack(outcome, 2, outcome.n)
  elseif outcome[2].code ~= "peer_lost" then
    error(outcome[2], 0)
  end
end

---A worker that takes the step which `prepare` returns, with a new id each time, until the end.
local function stepping(prepare)
  local function work(w)
    local step, turn = prepare(w), 0
    repeat
      turn = turn + 1
      local id = ("%s#%d.%d"):format(w.name, w.attempt, turn)
      if step(id) then
        note("step", w.pid)
      end
      if turn % 10 == 0 then
        print(id)
        coord.metric("turn", turn)
      end
      coord.sleep(args.pause)
    until coord.stopping()
  end
  return function(w)
    local ended, problem = pcall(work, w)
    if not ended and problem.code ~= "peer_lost" and problem.code ~= "stopped" then
      note("wrong", (tostring(problem):gsub("\n", " ")))
    end
    assert(ended, problem)
  end
end

local function jobs()
  return coord.queue("jobs", { capacity = 16 })
end

local function weights()
  return coord.buffer("weights", { slots = 2 })
end

local function produce(w)
  local queue, buffer, large = jobs(), weights(), coord.tensor("u8", { LARGE })
  coord.store:put("present/" .. w.rank, w.attempt, { ephemeral = true })
  return function(id)
    note("putting", id)
    queue:put(id)
    note("put", id)
    note("added", coord.store:add("count"))
    buffer:put(w.rank, large:fill(math.random(0, 255)))
    return true
  end
end

local function consume(w)
  local queue, buffer = jobs(), weights()
  return function(id)
    local item, ticket = queue:lease()
    note("calling", id)
    assert((unless_lost(coord.call, "server/" .. w.rank % 2, "echo", id) or id) == id)
    local large = unless_lost(buffer.get, buffer, w.rank % 2)
    assert(not large or large:sum() == large[1] * LARGE, "a value is torn")
    note("acking", item)
    queue:ack(ticket)
    note("acked", item)
    return true
  end
end

local function serve()
  local gossip, x = coord.gossip("model", { mode = "sync" }), coord.tensor("f32", { 64 }):fill(1)
  coord.handle("echo", function(id)
    note("served", id)
    return id
  end)
  return function()
    gossip:mix(x)
    return assert(x[1] == 1, "a mean of ones is not one")
  end
end

local function train(w)
  local barrier, team = coord.barrier("step"), coord.team("trainer")
  local x = coord.tensor("f32", { LARGE // 4 })
  return function()
    local generation = barrier:wait() % 1000
    team:allreduce(x:fill(generation + w.rank), "sum")
    return assert(x[1] == 3 * generation + 3 and x[#x] == x[1], "a sum is wrong")
  end
end

---It is never killed, so whatever its peers' deaths leave behind in a worker adds up here.
local function observe()
  local buffer, turn = weights(), 0
  coord.store:watch("present", function() end)
  return function(id)
    turn = turn + 1
    unless_lost(buffer.get, buffer, turn % 2)
    coord.queue(id, { capacity = 1 }):destroy()
    coord.store:put("brief/" .. turn, id, { ttl = args.pause })
    note("calling", id)
    return unless_lost(coord.call, "server/" .. turn % 2, "echo", id)
  end
end

local function roaming(count, restart, fields)
  fields.count, fields.restart, fields.max_restarts = count, restart, math.huge
  function fields.placement(w, hosts)
    return hosts[2] and hosts[(w.rank + w.attempt + count) % #hosts + 1]
  end
  return fields
end

return coord.experiment {
  lost_after = args.lost_after,
  groups = {
    producer = roaming(2, "worker", { run = stepping(produce) }),
    consumer = roaming(3, "worker", { run = stepping(consume) }),
    server = roaming(2, "worker", { run = stepping(serve) }),
    trainer = roaming(3, "group", { run = stepping(train) }),
    command = roaming(1, "worker", {
      ports = "unused",
      cmd = {
        "sh",
        "-c",
        'sleep 1000000 & while echo "$COORD_NAME step $$" >>"$0"; do sleep 0.5; done',
        args.journal,
      },
    }),
    observer = {
      run = stepping(observe),
      placement = function(_, hosts)
        return hosts[1]
      end,
    },
  },
  main = function(run)
    local told = coord.future()
    run:on("signal", function()
      told:resolve()
    end)
    told:wait()
    run:stop { "producer", "consumer", "observer" }
    local queue = jobs()
    while queue:size() > 0 do
      local item = queue:get()
      note("acked", item)
    end
    run:finish(coord.store:get("count"))
  end,
}
