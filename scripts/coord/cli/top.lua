local guest = require "coord.cli.guest"
local view = require "coord.view"

local top = { summary = "Watch a run in the terminal.", define = guest.define }

---@param options table
---@return integer
function top.run(options)
  local source <close> = view.open(options)
  guest.print_json(source:snapshot())
  return 0
end

return top
