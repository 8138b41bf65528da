-- Runs the functions that a file in this folder returns, in a worker, and fails if any does.
local coord = require "coord"

local args = coord.args { file = "" }

local function run_all()
  local tests, names, failures = require(args.file), {}, {}
  for name in pairs(tests) do
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    local ok, problem = xpcall(tests[name], function(raised)
      return debug.traceback(tostring(raised))
    end)
    failures[#failures + 1] = not ok and ("%s: %s"):format(name, problem) or nil
  end
  assert(#failures == 0, table.concat(failures, "\n"))
  return #names
end

return coord.experiment { groups = { tests = { run = run_all } } }
