-- `coord load sticky.lua` replaces the server's policy: a path then always goes to one backend.
return function()
  require("routing").choose = function(path, count)
    local hash = 0
    for _, byte in ipairs { path:byte(1, -1) } do
      hash = (31 * hash + byte) % 1000003
    end
    return hash % count
  end
end
