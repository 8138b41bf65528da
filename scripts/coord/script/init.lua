-- Evaluating a script from its source, the same way on the coordinator and in every Lua worker.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local ops = require "coord.runtime.ops"
local sys = require "coord.sys"

local script = {}

---All that a worker needs to evaluate the script as the coordinator did.
---@class coord.Bundle
---@field path string as the user gave it
---@field source string
---@field args table<string, string>
---@field modules table<string, coord.Source | false> by name; false if the script has none

---@class coord.Source
---@field path string
---@field source string

---@type table<string, string>
local given = {}

---The arguments that the script has declared, with their values.
---@type table<string, any>
script.declared = {}

---The tables that have passed through `coord.experiment`.
---@type table<table, true>
script.experiments = setmetatable({}, { __mode = "k" })

---Lua shows the last 59 bytes of a chunk's name; a path that is longer is cut at a folder.
---@param path string
---@return string
function script.short_path(path)
  return #path < 60 and path or "..." .. (path:sub(-55):match("/.*") or path:sub(-55))
end

---Reads a script that the user has named. Raises `invalid` if it cannot be read.
---@param path string
---@return coord.Source
function script.read(path)
  local source, problem = files.read(path)
  if not source then
    local nearest = engine.nearest(path:match("[^/]*$"), sys.list(files.folder_of(path)) or {})
    local hint = nearest and not sys.stat(path) and ("; did you mean '%s'?"):format(nearest) or ""
    errors.raise("invalid", "%s%s", problem, hint)
  end
  return { path = path, source = source }
end

---Compiles source text, never bytecode. Raises Lua's own message, with the file and line.
---@param file coord.Source | coord.Bundle
---@param globals? table
---@return function
function script.compile(file, globals)
  local text = files.decode(file.source):gsub("^#[^\n]*", "") -- a `#!` line
  local chunk, problem = load(text, "@" .. script.short_path(file.path), "t", globals or _ENV)
  if not chunk and file.source:find("^\27Lua") then
    problem = file.path .. ": this is compiled Lua, and coord takes source"
  end
  return chunk
    or error(require("coord.script.lookalikes").explain(problem --[[@as string]], text), 0)
end

---Runs a file that the command line names, and returns its result. Any failure is `invalid`.
---@param file coord.Source
---@return any
function script.run(file)
  local ran, result = pcall(function()
    return script.compile(file)()
  end)
  if not ran then
    errors.raise("invalid", "%s", errors.fault(result).message)
  end
  return result
end

local BOOLEANS = {
  ["true"] = true,
  yes = true,
  on = true,
  ["1"] = true,
  ["false"] = false,
  no = false,
  off = false,
  ["0"] = false,
}
local UNBOUNDED = { inf = math.huge, ["math.huge"] = math.huge, ["-inf"] = -math.huge }

---Parses a number, but refuses one that would overflow or be rounded, and an integer such as 1.000,
---whose point may be a thousands separator.
---@param text string
---@param whole boolean
---@return number?
local function number_in(text, whole)
  local number = #(text:match("[xX]0*(%x+)") or "") <= 16 and tonumber(text)
  if not number or math.abs(number) == math.huge then
    return nil
  elseif not whole then
    return number + 0.0
  end
  local rounded = math.type(number) == "float"
    and math.abs(number) >= 2 ^ 53
    and not text:find("[eE]")
  return not rounded and not text:find("^%-?[1-9]%d?%d?%.000$") and math.tointeger(number) or nil
end

---@param text string
---@param default any
---@return any value nil if the text is not of the default's type
---@return string type
local function convert(text, default)
  if math.type(default) == "integer" then
    return number_in(text, true), "an integer"
  elseif type(default) == "number" then
    return UNBOUNDED[text] or number_in(text, false), "a number"
  elseif type(default) == "boolean" then
    return BOOLEANS[text:lower()], "true or false"
  elseif type(default) ~= "table" then
    return text, "a string"
  elseif text:find("^%s*,") or text:find(",%s*,") then
    return nil, "a list with commas and no empty item"
  elseif type(default[1]) == "number" and (text .. ","):find("%d,0%d%d[,.]") then
    return nil, "a list with commas, and none inside a number"
  end
  local list = {}
  for piece in text:gmatch("[^,]+") do
    local item, kind = convert(piece:match("^%s*(.-)%s*$"), default[1])
    if item == nil then
      return nil, "a list with commas, each item " .. kind
    end
    list[#list + 1] = item
  end
  return list, "a list"
end

---Sets the arguments that `coord.args` reads.
---@param args table<string, string>
function script.give(args)
  given = args
end

---Declares the script's arguments by their defaults, and returns their values.
---@generic T: table
---@param defaults T
---@return T
function script.args(defaults)
  errors.expect(defaults, "table", "the argument of coord.args")
  local values = {}
  for name, default in pairs(defaults) do
    if type(name) ~= "string" then
      errors.raise("invalid", "coord.args takes names with defaults, as in { learners = 4 }")
    end
    local value, kind = default, nil
    if given[name] then
      value, kind = convert(given[name], default)
    end
    if value == nil then
      errors.raise(
        "invalid",
        "the argument '%s' must be %s, as its default is, not '%s'",
        name,
        kind,
        given[name]
      )
    end
    values[name], script.declared[name] = value, value
  end
  return errors.spell_checked(values, "the table of arguments")
end

---Marks a table as the script's experiment. The coordinator checks its fields.
---@generic T: table
---@param fields T
---@return T
function script.experiment(fields)
  errors.expect(fields, "table", "the argument of coord.experiment")
  script.experiments[fields] = true
  return fields
end

---Makes `require` search the script's own modules first.
---@param find fun(name: string): coord.Source | false
function script.search_with(find)
  table.insert(package.searchers, 2, function(name)
    local file = find(name)
    if not file then
      return ("no module '%s' in the script's folder"):format(name)
    end
    return script.compile(file), file.path
  end)
end

---Runs the script's top level, and returns its result.
---@param bundle coord.Bundle
---@return any
function script.evaluate(bundle)
  script.give(bundle.args)
  ops.hooks.declaring = "cannot be called at the top level of a script, which only declares: "
    .. "call it in `main` or in a worker's function"
  local _ <close> = errors.finally(function()
    ops.hooks.declaring = false
  end)
  return (script.compile(bundle)())
end

---@param experiment any
---@param route coord.Route
---@return any
function script.follow(experiment, route)
  local value = experiment
  for _, step in ipairs(route) do
    if type(step) == "table" then
      value = type(value) == "function" and select(2, debug.getupvalue(value, step[1])) or nil
    else
      value = type(value) == "table" and rawget(value, step) or nil
    end
  end
  return value
end

return script
