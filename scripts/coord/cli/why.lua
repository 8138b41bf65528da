local directory = require "coord.run.directory"
local guest = require "coord.cli.guest"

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
      print(guest.heading(guest.outcome(path)))
    end
    return 0
  end
  return guest.attach(options, path, function()
    local report = guest.call("main", "coord.why")
    if options.json then
      report.format, report.status, report.text = directory.FORMAT, "running", nil
      guest.print_json(report)
    else
      print(report.text)
    end
    return 0
  end)
end

return why
