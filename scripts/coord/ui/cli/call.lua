local guest = require "coord.ui.guest"
local output = require "coord.runtime.output"

local call = { summary = "Call a worker's method, and print what it returns." }

---@param command table
function call.define(command)
  command:argument("worker", "Such as server/0, or main."):argname("WORKER")
  command:argument("method", "The name it gave to coord.handle."):argname("METHOD")
  command:argument("args", "The call's arguments."):args("?"):argname("JSON")
  command:option("--timeout", "Seconds to wait for the answer."):argname("S"):convert(guest.seconds)
  guest.define(command)
end

---@param options table
---@return integer
function call.run(options)
  local args = guest.parse_json(options.args)
  return guest.attach(options, guest.directory(options), function()
    output.json(guest.call(options.worker, options.method, args, options.timeout), options.json)
    return 0
  end)
end

return call
