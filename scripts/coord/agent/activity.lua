-- The state and CPU time of processes, from /proc. This works for one that does not answer, too.
local files = require "coord.runtime.files"

---@class coord.Activity
---@field state string the system's letter: R runs, S sleeps, D waits for a device, T is stopped
---@field ticks integer the CPU time it has had, in hundredths of a second
---@field reaped_ticks integer that of the children it has waited for

local STAT = "^.*%) (%a)" .. (" %S+"):rep(10) .. (" (%d+)"):rep(4)

---@generic K
---@param pids table<K, integer> by worker, or in a list
---@return table<K, coord.Activity> for those that exist
return function(pids)
  local found = {}
  for name, pid in pairs(pids) do
    local line = files.read(("/proc/%d/stat"):format(pid)) or ""
    local state, user, system, reaped_user, reaped_system = line:match(STAT)
    found[name] = state
      and { state = state, ticks = user + system, reaped_ticks = reaped_user + reaped_system }
  end
  return found
end
