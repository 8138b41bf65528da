-- What the cases of parameter tables share.
local check = require "check"
local coord = require "coord"

local tables = {}

function tables.floats(list, dtype)
  return coord.tensor(dtype or "f32", { #list }):copy(list)
end

function tables.keys(list)
  return tables.floats(list, "u64")
end

function tables.open(name)
  return coord.params(check.own(name or "p"))
end

-- Gives a case the group `own "s"`, which creates its tables and serves them to `own "w"`:
--
--   servers   how many, 2 by default
--   open      the options of the table "p"; or `tables`, those of several by name
--   serve     the options of `serve`
function tables.served(case)
  local all, run = case.tables or { p = case.open or {} }, case.run
  local function serve()
    local serving = {}
    for name, given in pairs(all) do
      local options = { servers = check.own "s", clients = check.own "w" }
      for option, value in pairs(given) do
        options[option] = value
      end
      local p = coord.params(check.own(name), options)
      serving[#serving + 1] = coord.spawn(p.serve, p, case.serve)
    end
    for _, each in ipairs(serving) do
      each:wait()
    end
  end
  case.groups = { s = { count = case.servers or 2, daemon = true, run = serve } }
  function case.run(w)
    return run(w, all)
  end
  return case
end

return tables
