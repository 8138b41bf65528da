-- Python's stacks, from the text that the probe and `faulthandler` write. Paths are made short, and
-- the same on every host.
local files = require "coord.runtime.files"

---@class coord.Frame
---@field file string
---@field line integer
---@field name? string
---@field own boolean it is the user's code, and no library's

local LIBRARIES = {
  "^.*/site%-packages/(.*)",
  "^.*/dist%-packages/(.*)",
  "^.*/lib6?4?/python3%.%d+t?/(.*)",
  "^.*/(coord/_[%w_]+%.py)$",
  "^.*/(coord/elastic%.py)$",
  "^(<frozen .*)",
  "^.*/(_coord_probe/.*)",
}

---`faulthandler` writes characters outside ASCII as escapes.
---@param text string
---@return string
local function unescape(text)
  for _, escape in ipairs { "\\x(%x%x)", "\\u(%x%x%x%x)", "\\U(%x%x%x%x%x%x%x%x)" } do
    text = text:gsub(escape, function(digits)
      return utf8.char(tonumber(digits, 16))
    end)
  end
  return text
end

---@param path string
---@param folder? string
---@return string file
---@return boolean own
local function shorten(path, folder)
  for _, pattern in ipairs(LIBRARIES) do
    local inside = path:match(pattern)
    if inside then
      return inside, false
    end
  end
  return folder and folder:find("[^/]") and files.below(folder, path) or path, true
end

---The frames that a child of `multiprocessing` has inherited from its parent are left out.
---@param text string
---@param folder? string the process's working directory
---@return coord.Frame[] frames innermost first
return function(text, folder)
  local frames = {}
  for path, line, name in unescape(text):gmatch('  File "([^\n]*)", line (%d+) in ([^\n]*)') do
    local file, own = shorten(path, folder)
    if file == "<string>" and frames[1] and frames[#frames].file:find("^multiprocessing/") then
      own = false -- the command that it starts its helpers with
    end
    if not file:find("^_coord_probe/") then
      frames[#frames + 1] = { file = file, line = math.tointeger(line), name = name, own = own }
    end
    if file == "multiprocessing/process.py" and name == "_bootstrap" then
      break
    end
  end
  return frames
end
