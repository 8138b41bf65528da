local directory = require "coord.run.directory"
local guest = require "coord.cli.guest"

local why =
  { summary = "Say who waits on what, for how long, and for whom.", define = guest.define }

---@param options table
---@return integer
function why.run(options)
  return guest.attach(guest.directory(options), function()
    local report = guest.call("main", "coord.why")
    if options.json then
      guest.print_json { format = directory.FORMAT, waits = report.waits, cycles = report.cycles }
    else
      print(report.text)
    end
    return 0
  end)
end

return why
