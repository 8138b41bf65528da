local files = require "coord.runtime.files"
local guest = require "coord.ui.guest"

local unload = { summary = "End what a loaded script has left running." }

---@param command table
function unload.define(command)
  command:argument("name", "The load's name, or the file that it was named after."):argname("NAME")
  guest.define(command)
end

---@param options table
---@return integer
function unload.run(options)
  local order = { name = options.name, path = files.full_path(options.name) }
  return guest.order(options, "unload", order, function(ended)
    return { ended.name .. ": unloaded" }
  end)
end

return unload
