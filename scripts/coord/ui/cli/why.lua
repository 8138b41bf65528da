local guest = require "coord.ui.guest"
local output = require "coord.runtime.output"

local why =
  { summary = "Say who waits on what, for how long, and for whom.", define = guest.define }

---@param options table
---@return integer
function why.run(options)
  local path = guest.directory(options)
  if path and not guest.is_live(path) then
    if options.json then
      guest.print_outcome(path)
    else
      output.lines(guest.heading(guest.outcome(path)))
    end
    return 0
  end
  return guest.show_report(options, path, "coord.why")
end

return why
