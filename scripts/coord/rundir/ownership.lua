-- Who owns a run directory. One live run holds it at a time, and coord writes only in one that is
-- its own already, or in which none of its names is taken.
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local json = require "coord.json"
local sys = require "coord.sys"

local ownership = {}

local LOCK = "/.coord-lock"
local LONGEST_RECORD = 1 << 22

---A directory that this process has locked.
---@class coord.Lock
---@field folder integer a descriptor of it, whose lock holds on this host
---@field file integer one of the lock file, whose lock holds across the clients of an NFS server

---@param lock coord.Lock
function ownership.unlock(lock)
  sys.close(lock.file)
  sys.close(lock.folder)
end

---Makes the directory if it is missing. Raises if it cannot be had.
---@param path string
---@return coord.Lock
function ownership.lock(path)
  local made, problem = files.make_folders(path)
  local folder, file
  if made then
    file, problem = sys.open(path .. LOCK, "append")
  end
  if file then
    folder, problem = sys.open(path, "read")
  end
  if not (file and folder) then
    local _ = file and sys.close(file)
    local text = "the run directory cannot be %s: %s"
    error(errors.new("invalid", text:format(made and "written" or "made", problem)), 0)
  end
  local lock = { folder = folder, file = file }
  if not (sys.lock_folder(folder) and sys.lock_file(file)) then
    ownership.unlock(lock)
    errors.raise(
      "invalid",
      "%s is in use by a live run: stop that with `coord stop --run-dir %s`, or choose another",
      path,
      path
    )
  end
  return lock
end

---Whether a live run or a simulation holds the directory, on any host.
---@param path string
---@return boolean
function ownership.is_locked(path)
  local file = sys.open(path .. LOCK, "read")
  if not file then
    return false
  end
  local locked = sys.is_locked(file)
  sys.close(file)
  return locked
end

---@param text string
---@return table record empty unless the text is a JSON object with a format's number
local function record_in(text)
  local parsed, record = pcall(json.decode, text)
  return parsed and type(record) == "table" and math.type(record.format) and record or {}
end

---Whether a run has begun in the directory. Either of two files shows that, should one be damaged.
---@param path string
---@return boolean
function ownership.is_used(path)
  local about = record_in(files.head(path .. "/run.json", LONGEST_RECORD))
  return type(about.name) == "string" and type(about.version) == "string"
    or record_in(files.head(path .. "/events.jsonl", 1 << 16):match("[^\n]*")).event == "run"
end

---Whether coord wrote a `result.json`, which may be too large to be read whole for that.
---@param path string of the file
---@return boolean
function ownership.is_own_result(path)
  return files.head(path, 1 << 20):find('^{\n  "cause": .*\n  "format": %d+,\n  "name": ') ~= nil
end

---The first of these names that is taken in the directory, or a file there with the name of a log.
---@param path string
---@param names string[]
---@return string?
function ownership.first_taken(path, names)
  for _, name in ipairs(names) do
    if sys.stat(path .. "/" .. name) then
      return name
    end
  end
  for _, name in ipairs(sys.list(path .. "/logs") or {}) do
    if name == "main.log" or name:find("%.%d+%.log$") then
      return "logs/" .. name
    end
  end
end

return ownership
