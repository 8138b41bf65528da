local check = require "check"
local coord = require "coord"

local equal, own = check.equal, check.own
local cases = {}

-- A mark every few MiB, at the end, and on both sides of each place where a 32-bit count turns.
local function each_mark(length, visit)
  local marked = {}
  for i = 1, length, 3000017 do
    marked[i] = true
  end
  for _, edge in ipairs { 1 << 31, 1 << 32, length } do
    for i = edge - 1, math.min(edge + 1, length) do
      marked[i] = true
    end
  end
  for i in pairs(marked) do
    visit(i, i % 100 + 1)
  end
end

local function mark(x)
  each_mark(#x, function(i, number)
    x[i] = number
  end)
  return x
end

local function check_marks(x, times)
  each_mark(#x, function(i, number)
    equal({ i, x[i] }, { i, number * times })
    x[i] = 0
  end)
  equal(x:sum(), 0)
end

for _, power in ipairs { 31, 32 } do
  for _, more in ipairs { -1, 1 } do
    local length = (1 << power) + more

    cases[("2^%d %+d bytes pass whole through a team"):format(power, more)] = {
      count = 2,
      run = function(w)
        local team, x = coord.team(own "w"), coord.tensor("u8", { length })
        team:allreduce(mark(x), "sum")
        check_marks(x, 2)
        team:broadcast(w.rank == 1 and mark(x) or x, 1)
        check_marks(x, 1)
        local receiving = w.rank == 1 and team:recv(0, x, { async = true })
        coord.barrier(own "ready"):wait()
        if receiving then
          receiving:wait()
          check_marks(x, 1)
        else
          team:send(1, mark(x))
        end
      end,
    }

    cases[("2^%d %+d bytes pass whole through a buffer"):format(power, more)] = {
      groups = {
        writer = {
          run = function()
            coord.buffer(own "b", { slots = 1 }):put(0, mark(coord.tensor("u8", { length })))
          end,
        },
        reader = {
          run = function()
            check.await "written"
            local buffer = coord.buffer(own "b")
            local x = buffer:get(0)
            buffer:destroy()
            check_marks(x, 1)
          end,
        },
      },
      main = function(run)
        run:wait(own "writer")
        check.tell "written"
      end,
    }
  end
end

cases["a send waits while its receiver holds too much that it has not asked for"] = {
  count = 2,
  run = function(w)
    local team, x = coord.team(own "w"), coord.tensor("u8", { 100 << 20 })
    if w.rank == 0 then
      for i = 1, 3 do
        team:send(1, x:fill(i))
      end
      local problem = check.raises("timeout", team.send, team, 1, x:fill(9), { timeout = 1 })
      equal(problem.missing, check.ranks(1))
      check.tell "refused"
      team:send(1, x:fill(4))
      return
    end
    check.await "refused"
    for i = 1, 4 do
      team:recv(0, x)
      equal(x:sum(), i * #x)
    end
  end,
}

return cases
