-- An experiment around a piece of the manual's Lua, which is in the module `piece`.
--   kind=statements  they run in each learner, with the names that the manual takes for granted
--   kind=server      the same, in place of the server
--   kind=field       a field of the learners' group, such as a policy
--   kind=group       a group
local coord = require "coord"

local args = coord.args { kind = "statements", learners = 4 }
local piece = require "piece"

local function table_of_weights()
  return coord.params("weights", { servers = "server", clients = "learner", width = 2 })
end

local function granted(w)
  local model = { coord.tensor("f32", { 2 }):fill(1) }
  local jobs = coord.queue("the jobs", { capacity = 64 })
  local function pair()
    return coord.tensor("f32", { 1, 2 }):fill(1)
  end
  jobs:put "a job"
  return setmetatable({
    coord = coord,
    w = w,
    model = model,
    jobs = jobs,
    step = 1,
    steps = 3,
    barrier = w.group == "learner" and coord.barrier "the barrier" or nil,
    gossip = w.group == "learner" and coord.gossip "the gossip" or nil,
    weights = coord.buffer("weights of " .. w.name, { slots = 1 }),
    batches = { { x = pair(), y = coord.tensor("f32", { 1, 1 }) } },
    p = w.group == "server" and table_of_weights() or nil,
    work = function()
      coord.sleep(0)
    end,
    train = function()
      coord.sleep(0.001)
      coord.store:add("trained/" .. w.rank)
    end,
  }, { __index = _G })
end

local function serve(w)
  if args.kind == "server" then
    return piece(granted(w))
  end
  coord.handle("square", function(given)
    return given.x ^ 2
  end)
  coord.serve()
end

local function learn(w)
  if args.kind == "statements" then
    return piece(granted(w))
  elseif args.kind == "server" then -- it answers calls, or else pushes
    local keys, values = coord.tensor("u64", { 1 }), coord.tensor("f32", { 2 }):fill(1)
    local done, pending = coord.wait {
      coord.call("server/0", "square", { x = 3 }, { async = true }),
      table_of_weights():pushpull(keys, values, { async = true }),
    }
    for _, unserved in ipairs(pending) do
      unserved:cancel()
    end
    return done[1]:wait()
  end
  coord.gossip("g"):mix(coord.tensor("f32", { 1 }))
end

local groups = {
  learner = { count = args.learners, run = learn },
  server = { daemon = true, run = serve },
}
local declared = (args.kind == "field" or args.kind == "group") and piece(_G) or {}
for name, value in pairs(declared) do
  local into = args.kind == "group" and groups or groups.learner
  into[name] = value
end

return coord.experiment {

  groups = groups,
  main = function(run)
    coord.store:watch("trained", function(_, times) -- a loop that lasts until it is stopped
      if times == 10 then
        run:stop("learner", { async = true })
      end
    end)
  end,
}
