-- What a host's workers use: each process together with its descendants.
local activity = require "coord.activity"
local engine = require "coord.engine"
local files = require "coord.files"
local sys = require "coord.sys"

local usage = {}

---@class coord.Usage
---@field ticks integer of CPU time, in hundredths of a second
---@field memory integer private bytes
---@field gpu_memory? integer

---@param pid integer
---@param found? integer[]
---@return integer[]
local function family(pid, found)
  found = found or {}
  found[#found + 1] = pid
  for _, thread in ipairs(sys.list(("/proc/%d/task"):format(pid)) or {}) do
    local children = files.read(("/proc/%d/task/%s/children"):format(pid, thread))
    for child in (children or ""):gmatch("%d+") do
      family(math.tointeger(child) --[[@as integer]], found)
    end
  end
  return found
end

---@param pids integer[]
---@return integer bytes
local function memory_of(pids)
  local pages = 0
  for _, pid in ipairs(pids) do
    local line = files.read(("/proc/%d/statm"):format(pid)) or ""
    local resident, shared = line:match("^%d+ (%d+) (%d+)")
    pages = pages + (resident and resident - shared or 0)
  end
  return pages * sys.page_size()
end

---The private memory of a process and its descendants.
---@param pid integer
---@return integer bytes
function usage.memory(pid)
  return memory_of(family(pid))
end

---@param pids table<integer, true>
---@return { at: number, cost: number, of: table<integer, coord.Usage> }
function usage.measure(pids)
  local began, of, on_gpus = os.clock(), {}, sys.gpu_memory()
  for pid in pairs(pids) do
    local members = family(pid)
    local used = { ticks = 0, memory = memory_of(members) }
    for _, seen in pairs(activity(members)) do
      of[pid], used.ticks = used, used.ticks + seen.ticks + seen.reaped_ticks
    end
    for _, member in ipairs(members) do
      used.gpu_memory = on_gpus and (used.gpu_memory or 0) + (on_gpus[member] or 0)
    end
  end
  return { at = engine.now(), cost = os.clock() - began, of = of }
end

return usage
