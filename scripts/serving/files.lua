-- Reading and writing whole files.
local own_files = require "coord.runtime.files"
local problem = require "serving.problem"

local files = {}

local ENOENT = 2

---Raises `not_found` or `io`.
---@param path string
---@return string
function files.read(path)
  local file <close>, reason, number = io.open(path, "rb")
  if not file then
    problem.raise(number == ENOENT and "not_found" or "io", "%s", reason)
  end
  local text, failure = assert(file):read("a")
  return text or problem.raise("io", "%s: %s", path, failure)
end

---@param path string
---@param mode "wb"|"ab"
---@param text string
---@return string? failure
local function write(path, mode, text)
  local file, reason = io.open(path, mode)
  if not file then
    return reason
  end
  local _, unwritten = file:write(text)
  local _, unflushed = file:close()
  return unwritten or unflushed
end

---@param path string
---@param failure string? as Lua words it, perhaps after a path
local function check_written(path, failure)
  if failure then
    problem.raise("io", "%s cannot be written: %s", path, failure:gsub("^.*: ", ""))
  end
end

---Writes a file whole or not at all.
---@param path string
---@param text string
function files.replace(path, text)
  local draft = path .. ".coord-draft"
  local failure = write(draft, "wb", text) or select(2, os.rename(draft, path))
  os.remove(draft)
  check_written(path, failure)
end

---Keeps a file, if there is one, under a numbered name.
---@param path string
function files.set_aside(path)
  if files.head(path, 1) ~= "" then
    check_written(path, select(2, own_files.set_aside(path)))
  end
end

files.head = own_files.head

---@param path string
---@param text string
function files.append(path, text)
  check_written(path, write(path, "ab", text))
end

return files
