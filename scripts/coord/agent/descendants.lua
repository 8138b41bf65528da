-- A process and all those below it, from /proc. A parent comes before its children.
local files = require "coord.runtime.files"
local sys = require "coord.sys"

---@param pid integer
---@param found? integer[]
---@return integer[]
local function descendants(pid, found)
  found = found or {}
  found[#found + 1] = pid
  for _, thread in ipairs(sys.list(("/proc/%d/task"):format(pid)) or {}) do
    local children = files.read(("/proc/%d/task/%s/children"):format(pid, thread))
    for child in (children or ""):gmatch("%d+") do
      descendants(math.tointeger(child) --[[@as integer]], found)
    end
  end
  return found
end

return descendants
