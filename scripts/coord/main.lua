-- The entry point of the `coord` program. Agents and Lua workers are the same program, started with
-- a flag that skips the command-line parser.
local errors = require "coord.runtime.errors"

local ROLES = { ["--as-worker"] = "coord.worker", ["--as-agent"] = "coord.agent" }

---@param argv string[]
---@return integer status
return function(argv)
  local role = ROLES[argv[1]]
  if not role then
    return require("coord.ui.cli")(argv)
  end
  local ran, status = pcall(require(role), table.unpack(argv, 2))
  if ran then
    return status
  end
  require("coord.runtime.output").say("%s", errors.message(status))
  return 1
end
