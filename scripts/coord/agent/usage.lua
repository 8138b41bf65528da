-- The CPU time and memory that workers use. A process is counted together with its descendants.
local activity = require "coord.agent.activity"
local descendants = require "coord.agent.descendants"
local engine = require "coord.engine"
local files = require "coord.runtime.files"
local sys = require "coord.sys"

local usage = {}

-- If a process forks or ends during a reading, a shared page can be counted twice. So memory is
-- over a limit only if this many readings in a row say so.
local READINGS = 3

---@class coord.Usage
---@field ticks integer of CPU time, in hundredths of a second
---@field memory integer private bytes
---@field gpu_memory? integer

---A process's anonymous resident memory, including the pages that it shares after a fork.
---@param pid integer
---@return integer bytes
local function resident(pid)
  local line = files.read(("/proc/%d/statm"):format(pid)) or ""
  local all, shared = line:match("^%d+ (%d+) (%d+)")
  return (all and all - shared or 0) * sys.page_size()
end

---Like `resident`, but a shared page is divided among the processes that share it (PSS). It is
---slow, because the kernel walks every page. For a process that is not dumpable, it falls back on
---`resident`.
---@param pid integer
---@return integer bytes
local function proportional(pid)
  local kib = (files.read(("/proc/%d/smaps_rollup"):format(pid)) or ""):match("Pss_Anon:%s*(%d+)")
  return kib and kib * 1024 or resident(pid)
end

---@param pids integer[]
---@param measure fun(pid: integer): integer
---@return integer bytes
local function sum(pids, measure)
  local bytes = 0
  for _, pid in ipairs(pids) do
    bytes = bytes + measure(pid)
  end
  return bytes
end

---@param pids integer[] a process and its descendants
---@return integer bytes in which a page that they share counts once
local function memory_of(pids)
  return sum(pids, pids[2] and proportional or resident)
end

---The private memory of a process and its descendants. A result above the limit is exact, and one
---within the limit may be too high.
---@param pid integer
---@param limit integer
---@return integer bytes
function usage.memory(pid, limit)
  local bytes = sum(descendants(pid), resident)
  for _ = 1, READINGS do
    bytes = bytes > limit and memory_of(descendants(pid)) or bytes
  end
  return bytes
end

---@param pids table<integer, true>
---@return { at: number, cost: number, of: table<integer, coord.Usage> }
function usage.measure(pids)
  local began, of, on_gpus = os.clock(), {}, sys.gpu_memory()
  for pid in pairs(pids) do
    local members = descendants(pid)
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
