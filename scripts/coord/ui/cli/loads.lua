local columns = require "coord.runtime.columns"
local guest = require "coord.ui.guest"
local names = require "coord.runtime.names"

local loads = { summary = "List the scripts that are loaded.", define = guest.define }

---@param report { loads: table[] }
---@return string[]
local function lines_of(report)
  local rows =
    { { "NAME", "STATE", "AGE", "TASKS", "CALLBACKS", "WATCHES", "POLICIES", "HANDLERS" } }
  for _, load in ipairs(report.loads) do
    rows[#rows + 1] = {
      load.name,
      load.state,
      names.duration(load.seconds),
      tostring(load.tasks),
      tostring(load.callbacks),
      tostring(load.watches),
      tostring(load.policies),
      load.handlers[1] and table.concat(load.handlers, ", ") or "-",
    }
  end
  return rows[2] and columns.set(rows) or { "nothing is loaded" }
end

---@param options table
---@return integer
function loads.run(options)
  return guest.order(options, "loads", nil, lines_of)
end

return loads
