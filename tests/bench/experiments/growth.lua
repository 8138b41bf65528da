-- One worker does `size` units of one kind of work. `main` prints how long that took, and the most
-- memory that the coordinator, its agent and the worker have had.
local coord = require "coord"

local args = coord.args { axis = "keys", size = 1000 }
local CHANGES, ROUNDS = 20, 8

local axes = {}

function axes.objects()
  for i = 1, args.size do
    coord.counters("counter" .. i, { size = 1 }):set(0, i)
  end
  for i = 1, args.size do
    assert(coord.counters("counter" .. i):get(0) == i)
  end
end

function axes.keys()
  for i = 1, args.size do
    coord.store:put("keys/" .. i, i)
  end
  for i = 1, args.size do
    assert(coord.store:get("keys/" .. i) == i)
  end
end

function axes.watchers()
  local left, told = args.size * CHANGES, coord.future()
  for _ = 1, args.size do
    local seen = 0
    coord.store:watch("watched", function(_, value)
      seen, left = seen + 1, left - 1
      assert(value == seen)
      if left == 0 then
        told:resolve()
      end
    end)
  end
  for change = 1, CHANGES do
    coord.store:put("watched", change)
  end
  told:wait()
end

function axes.bytes()
  local message = coord.tensor("u8", { args.size })
  for round = 1, ROUNDS do
    assert(coord.call("main", "sum", message:fill(round)) == round * args.size)
  end
end

function axes.lines()
  for i = 1, args.size do
    print("this is line " .. i)
  end
end

---@return integer bytes
---@return string parent
local function peak_of(pid)
  local file <close> = assert(io.open(("/proc/%s/status"):format(pid)))
  local status = file:read("a")
  return status:match("VmHWM:%s*(%d+)") * 1024, status:match("PPid:%s*(%d+)")
end

local function work(w)
  local began = coord.now()
  assert(axes[args.axis], "there is no such axis")()
  local own, agent = peak_of(w.pid)
  return { began = began, bytes = own + peak_of(agent) }
end

return coord.experiment {
  groups = { w = { run = work } },
  main = function(run)
    coord.handle("sum", function(tensor)
      return tensor:sum()
    end)
    local result = run:wait("w")[1].result
    return { s = coord.now() - result.began, B = result.bytes + peak_of("self") }
  end,
}
