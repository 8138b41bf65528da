-- How long a reset of every connection holds traffic up: the median, over the resets, of the
-- slowest round of a call to another worker and one to the hub. It resets all the connections of
-- its network namespace.
local coord = require "coord"

local args = coord.args { resets = 15 }

local function measure()
  local slowest, number = {}, 0
  while number <= args.resets do
    local began = coord.now()
    coord.call("w/1", "coord.ping")
    number = coord.store:get("number") or 0
    slowest[number] = math.max(slowest[number] or 0, coord.now() - began)
  end
  slowest = table.move(slowest, 1, args.resets, 1, {})
  table.sort(slowest)
  print(('measured {"value": %g}'):format(slowest[(#slowest + 1) // 2]))
end

return coord.experiment {
  groups = {
    w = {
      count = 2,
      run = function(w)
        coord.barrier("all", { parties = 3 }):wait()
        if w.rank == 0 then
          measure()
        end
        coord.barrier("end"):wait()
      end,
    },
  },
  main = function()
    coord.barrier("all", { parties = 3 }):wait()
    coord.sleep(0.1)
    for number = 1, args.resets do
      coord.store:put("number", number)
      local reset <close> = assert(io.popen("ss -HKtn state established 2> /dev/null"))
      assert(reset:read("a") ~= "", "no connection could be reset")
      coord.sleep(0.1)
    end
    coord.store:put("number", args.resets + 1)
  end,
}
