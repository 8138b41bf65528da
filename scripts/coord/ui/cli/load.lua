local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local guest = require "coord.ui.guest"
local output = require "coord.runtime.output"

local load = { summary = "Run the function(run) that a file returns, on the live coordinator." }

---@param command table
function load.define(command)
  command:argument("file", "The script."):argname("FILE")
  guest.define(command)
end

---@param options table
---@return integer
function load.run(options)
  local source, problem = files.read(options.file)
  if not source then
    errors.raise("invalid", "%s", problem)
  end
  return guest.attach(options, guest.directory(options), function()
    local value = guest.call("main", "coord.load", { path = options.file, source = source })
    if value ~= nil or options.json then
      output.json(value)
    end
    return 0
  end)
end

return load
