local guest = require "coord.cli.guest"
local json = require "coord.json"

local ctl = { summary = "Send a command to managed workers." }

---@param command table
function ctl.define(command)
  command
    :argument(
      "order",
      "configure, reconfigure, start, pause, exit, interrupt, ping, or a handler's name."
    )
    :argname("COMMAND")
  command:argument("selector", "A group, a worker or a glob."):argname("SELECTOR")
  command:argument("args", "The command's arguments."):args("?"):argname("JSON")
  command
    :option("--timeout", "Seconds to wait for all the replies.")
    :argname("S")
    :convert(guest.seconds)
  guest.define(command)
end

---@param options table
---@return integer status 1 if any worker refused
function ctl.run(options)
  local order = {
    command = options.order,
    selector = options.selector,
    args = guest.parse_json(options.args),
    timeout = options.timeout,
  }
  return guest.attach(guest.directory(options), function()
    local replies, status = guest.call("main", "coord.control", order), 0
    for _, reply in ipairs(replies) do
      status = reply.ok and status or 1
      if not options.json then
        local failure = reply.error and ("%s: %s"):format(reply.error.code, reply.error.message)
        print(
          ("%s: %s"):format(
            reply.worker,
            failure or reply.value == nil and "ok" or json.encode(reply.value)
          )
        )
      end
    end
    if options.json then
      guest.print_json(replies)
    end
    return status
  end)
end

return ctl
