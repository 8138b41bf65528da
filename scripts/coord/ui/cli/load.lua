local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local guest = require "coord.ui.guest"
local modules = require "coord.script.modules"
local output = require "coord.runtime.output"
local script = require "coord.script"
local sys = require "coord.sys"

local load = { summary = "Run the function(run) that a file returns, on the live coordinator." }

---@param command table
function load.define(command)
  command:argument("file", "The script."):argname("FILE")
  command
    :option("--name", "It replaces the last load of this name; by default the file's path.")
    :argname("NAME")
  guest.define(command)
end

---@param options table
---@return integer
function load.run(options)
  if options.name == "" then
    errors.raise("invalid", "--name takes a name, and this one is empty")
  end
  local order = script.read(options.file) --[[@as coord.LoadOrder]]
  order.name, order.attended = options.name or files.full_path(options.file), true
  order.modules = modules.beside(order)
  order.folder = not options.join and sys.realpath(files.folder_of(options.file)) or nil
  return guest.attach(options, guest.directory(options), function()
    local value = guest.call("main", "coord.load", order)
    if value ~= nil or options.json then
      output.json(value)
    end
    return 0
  end)
end

return load
