-- The globals of a loaded script and of its modules, with a `require` and a `coord` of their own.
local coord = require "coord"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local modules = require "coord.script.modules"
local script = require "coord.script"
local tasks = require "coord.runtime.tasks"

---`coord` as a load has it. What is started through it belongs to the load, whichever task calls
---it: a policy's, for example.
---@param load coord.Load
---@return table
local function coord_of(load)
  local function for_load(call)
    return function(...)
      local _ <close> = tasks.acting_for(load)
      return call(...)
    end
  end
  local own = { store = {} } ---@type table<string, any>
  for _, name in ipairs { "spawn", "stage", "handle" } do
    own[name] = for_load(coord[name])
  end
  for verb, call in pairs(coord.store) do
    own.store[verb] = function(self, ...)
      return call(self == own.store and coord.store or self, ...)
    end
  end
  own.store.watch = for_load(own.store.watch)
  errors.spell_checked(own.store, "the store")
  return setmetatable(own, { __index = coord })
end

---Reads a module afresh: from the experiment's directory, beside the loaded file, or on Lua's path.
---@param plan coord.Plan
---@param order coord.LoadOrder
---@param name string
---@return coord.Source | false
local function read(plan, order, name)
  return modules.read(name, plan.folder, files.folder_of(plan.bundle.path))
    or (order.modules or {})[name]
    or order.folder and modules.read(name, order.folder, files.folder_of(order.path))
    or modules.read_from_path(name)
end

---Whether a module that the experiment has read, or one that it requires, has been edited since.
---@param plan coord.Plan
---@param order coord.LoadOrder
---@param name string
---@param seen table<string, true>
---@return boolean
local function is_edited(plan, order, name, seen)
  local before = not seen[name] and plan.bundle.modules[name]
  if not before then
    return false
  end
  seen[name] = true
  for other in modules.required_by(before.source) do
    if is_edited(plan, order, other, seen) then
      return true
    end
  end
  return (read(plan, order, name) or before).source ~= before.source
end

---@param load coord.Load
---@param order coord.LoadOrder
---@return table globals
return function(load, order)
  local plan, globals = load.run.plan, setmetatable({}, { __index = _G })
  ---@type table<string, any>, table<string, coord.Task>
  local loaded, loading = { coord = coord_of(load) }, {}

  ---A module that `main` has too is shared while it is unchanged, since a script may be loaded in
  ---order to look at that module's state, or to replace one of its functions.
  ---@param name string
  ---@return any
  local function evaluate(name)
    local shared = package.preload[name]
      or package.loaded[name] and not is_edited(plan, order, name, {})
    local file = not shared and read(plan, order, name)
    if not file then
      return (require(name))
    elseif loading[name] == tasks.current() then
      errors.raise("invalid", "the module '%s' requires itself, directly or through others", name)
    end
    loading[name] = tasks.current()
    local _ <close> = errors.finally(function()
      loading[name] = nil
    end)
    local value = script.compile(file, globals)(name, file.path)
    return value == nil or value
  end

  function globals.require(name)
    errors.expect(name, "string", "a module's name")
    loaded[name] = loaded[name] or evaluate(name)
    return loaded[name]
  end
  return globals
end
