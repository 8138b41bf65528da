-- Members take steps of every kind of call, check each result, and open the team again whenever
-- one of them is lost. Readers meanwhile check that each version of the weights is whole.
local coord = require "coord"

local args = coord.args { members = 7, steps = 24, restart = "worker" }

local LENGTHS = { 3, 5000, 150000 }

local function filled(length, value)
  return coord.tensor("f32", { length }):fill(value)
end

local function expect(x, value)
  assert(x[1] == value and x:sum() == value * #x, ("%g is not %g"):format(x[1], value))
end

local function take_step(team, step)
  local length, rank, size = LENGTHS[step % #LENGTHS + 1], team.rank, team.size
  local x = filled(length, step + rank)
  if step % 4 == 0 then
    team:allreduce(x, "sum")
    expect(x, size * step + size * (size - 1) // 2)
  elseif step % 4 == 1 then
    team:broadcast(x, step % size)
    expect(x, step + step % size)
  elseif step % 4 == 2 then
    for i, gathered in ipairs(team:allgather(x)) do
      expect(gathered, step + i - 1)
    end
  else
    team:send((rank + 1) % size, x)
    team:recv((rank - 1) % size, x)
    expect(x, step + (rank - 1) % size)
  end
end

local function tolerate(passed, problem)
  if not passed and (type(problem) ~= "table" or problem.code ~= "peer_lost") then
    error(problem, 0)
  end
end

local function train(w)
  local weights, step = coord.buffer("weights", { slots = 1 }), filled(1, 0)
  local function go_on()
    local team, latest = coord.team(), filled(1, step[1])
    team:allreduce(latest, "max")
    for number = math.tointeger(latest[1]) + 1, args.steps do
      take_step(team, number)
      step[1] = number
      if w.rank == number % w.size and number % 3 == 0 then
        weights:put(0, { a = filled(400000, number), b = filled(9, number) })
      end
    end
    coord.store:put("done", true)
  end
  while not coord.store:get "done" do
    tolerate(pcall(go_on))
  end
end

local function read()
  local weights, version = coord.buffer "weights", 0
  local model = { a = filled(400000, 0), b = filled(9, 0) }
  while true do
    local passed, problem, newer = pcall(weights.get, weights, 0, { after = version, into = model })
    tolerate(passed, problem)
    expect(model.a, model.b[1])
    version = newer or version
    coord.sleep(passed and 0 or 1)
  end
end

local recovery = { restart = args.restart, max_restarts = 1000, placement = "spread" }

local function group(fields)
  for name, value in pairs(recovery) do
    fields[name] = value
  end
  return fields
end

return coord.experiment {
  groups = {
    member = group { count = args.members, run = train },
    reader = group { count = 3, run = read, daemon = true },
  },
  main = function(run)
    run:on("worker", function(worker)
      assert(worker.exit_code ~= 1, worker.name .. " has raised")
    end)
  end,
}
