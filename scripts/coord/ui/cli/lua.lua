-- `coord lua`: plain Lua with coord's modules, and no run.
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local modules = require "coord.script.modules"
local ops = require "coord.runtime.ops"
local output = require "coord.runtime.output"
local script = require "coord.script"
local sys = require "coord.sys"

local lua = { summary = "Run a Lua file with coord's modules, and no run.", takes_rest = true }

---@param command table
function lua.define(command)
  command:argument("file", "The script."):argname("FILE")
  command:argument("words", "Its arguments, as `arg` and `...`."):args("*"):argname("ARG")
end

---@param options table
---@return integer
function lua.run(options)
  local file, shown, args = script.read(options.file), files.folder_of(options.file), {}
  local folder = sys.realpath(shown) or shown
  script.search_with(function(name)
    return modules.read(name, folder, shown)
  end)
  for _, word in ipairs(options.words) do
    local name, value = word:match("^([^=]+)=(.*)$")
    args[name or ""] = value
  end
  script.give(args)
  rawset(_G, "arg", { [-2] = "coord", [-1] = "lua", [0] = file.path, table.unpack(options.words) })
  ops.hooks.declaring = "needs a run, and `coord lua` has none: use `coord sim` or `coord run`"
  local ran, caught = xpcall(function()
    script.compile(file)(table.unpack(options.words))
  end, errors.caught)
  if ran then
    return 0
  end
  local fault = errors.fault(errors.unpack(caught))
  output.say("%s%s", fault.message, (fault.traceback or "") ~= "" and "\n" .. fault.traceback or "")
  return 1
end

return lua
