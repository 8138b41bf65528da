-- Finding the source of the user's modules.
local files = require "coord.runtime.files"

local modules = {}

---Reads a module of a script's folder.
---@param name string
---@param folder string
---@param shown string that folder as the user wrote it
---@return coord.Source | false
function modules.read(name, folder, shown)
  for _, ending in ipairs { ".lua", "/init.lua" } do
    local relative = name:gsub("%.", "/"):gsub("^/+", "") .. ending
    local source = files.read(folder .. "/" .. relative)
    if source then
      return { path = files.within(shown, relative), source = source }
    end
  end
  return false
end

---Reads a module that is on Lua's own path.
---@param name string
---@return coord.Source | false
function modules.read_from_path(name)
  local path = package.searchpath(name, package.path)
  local source = path and files.read(path)
  return source and { path = path, source = source } or false
end

---Iterates over the names that are written out after `require`, or after `pcall(require,`.
---@param source string
---@return fun(): string?
function modules.required_by(source)
  return files.decode(source):gmatch("%f[%w_]require%s*[(,]?%s*[\"']([^\"'\n]+)[\"']")
end

---Reads the modules beside a file that it is seen to require, and those that they require.
---@param file coord.Source
---@return table<string, coord.Source | false> by name
function modules.beside(file)
  local found, folder = {}, files.folder_of(file.path)
  local function visit(source)
    for name in modules.required_by(source) do
      if found[name] == nil then
        found[name] = modules.read(name, folder, folder)
        visit(found[name] and found[name].source or "")
      end
    end
  end
  visit(file.source)
  return found
end

return modules
