local check = require "check"
local coord = require "coord"

local equal, own, raises = check.equal, check.own, check.raises
local cases = {}

cases["a run has at most 2^20 objects, and destroying one makes room"] = {
  main = function()
    local last
    for i = 1, 1 << 20 do
      last = coord.queue(own(i), { capacity = 1 })
    end
    raises("limit: 1048576", coord.queue, own "one more", { capacity = 1 })
    equal(coord.queue(own(1)):size(), 0)
    last:destroy()
    coord.queue(own "one more", { capacity = 1 })
  end,
}

return cases
