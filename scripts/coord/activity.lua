-- What the system says of a host's processes: all that is known of one that does not answer.
local files = require "coord.files"

---@class coord.Activity
---@field state string the system's letter: R runs, S sleeps, D waits for a device, T is stopped
---@field ticks integer the CPU time it has had, in hundredths of a second

---@param pids table<string, integer> by worker
---@return table<string, coord.Activity> by worker, for those that exist
return function(pids)
  local found = {}
  for name, pid in pairs(pids) do
    local line = files.read(("/proc/%d/stat"):format(pid)) or ""
    local state, user, system = line:match("^.*%) (%a)" .. (" %S+"):rep(10) .. " (%d+) (%d+)")
    found[name] = state and { state = state, ticks = tonumber(user) + tonumber(system) }
  end
  return found
end
