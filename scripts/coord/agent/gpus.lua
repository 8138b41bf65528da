-- Parses lists of GPUs. Each entry of a result is one GPU, by its CUDA index or UUID.
local errors = require "coord.runtime.errors"
local sys = require "coord.sys"

local gpus = { MOST = 1024 }

local FORMS = "write numbers or UUIDs with commas, such as 0,1 or 0-3, or else all or none"
-- As for CUDA, these and a negative number end the list.
local NONE = { none = true, nodevfiles = true, void = true }

---@param entry string
---@return string[]? names nil if it is not understood
local function expand(entry)
  if entry:find("^GPU%-[%w-]+$") or entry:find("^MIG%-[%w/-]+$") then
    return { entry }
  end
  local from, to = entry:match("^(%d+)%-(%d+)$")
  local first, last = tonumber(from or entry:match("^%d+$") or ""), tonumber(to or "")
  last = last or first
  if not (first and last and first <= last and last < gpus.MOST) then
    return nil
  end
  local names = {}
  for number = first, last do
    names[#names + 1] = tostring(number)
  end
  return names
end

---Raises `invalid` for an entry that names no GPU.
---@param list string
---@param source string the option or variable that it was given in
---@return string[]
function gpus.parse(list, source)
  local named, seen = {}, {}
  for entry in list:gsub("(%d)%s*%-%s*(%d)", "%1-%2"):gmatch("[^,;%s]+") do
    if NONE[entry:lower()] or entry:find("^%-%d+$") then
      break
    end
    local names = expand(entry)
    if not names then
      errors.raise("invalid", "%s: '%s' names no GPU; %s", source, entry, FORMS)
    end
    for _, name in ipairs(names or {}) do
      named[#named + 1], seen[name] = not seen[name] and name or nil, true
    end
  end
  return named
end

---The GPUs that this process may use. A device cgroup shows every GPU's file, and denies access to
---some. Access is tested without opening the file, since that starts the GPU and can take seconds.
---@return string[]
local function granted()
  local found = {}
  for _, device in ipairs(sys.list("/dev") or {}) do
    if device:find("^nvidia%d+$") and sys.can_open("/dev/" .. device) then
      found[#found + 1] = tostring(#found)
    end
  end
  return found
end

---The GPUs that this host offers.
---@param option? string the value of --gpus
---@return string[]
function gpus.offered(option)
  local visible = os.getenv("CUDA_VISIBLE_DEVICES")
  if option and option:lower() ~= "all" then
    return gpus.parse(option, "--gpus")
  elseif visible and visible:lower() ~= "all" then
    return gpus.parse(visible, "CUDA_VISIBLE_DEVICES")
  end
  return granted()
end

return gpus
