local conversation = require "coord.control.conversation"
local guest = require "coord.ui.guest"
local ops = require "coord.runtime.ops"
local output = require "coord.runtime.output"

local debug = { summary = "Join this terminal to a worker that is at a breakpoint." }

---@param command table
function debug.define(command)
  command:argument("worker", "Such as rank/2."):argname("WORKER")
  guest.define(command)
end

---@param order coord.DebugOrder
---@return any
local function ask(order)
  return ops.rpc.call("main", "coord.debug", order)
end

---@param options table
---@return integer
function debug.run(options)
  return guest.attach(options, guest.directory(options), function()
    local place = ask { verb = "join", worker = options.worker }
    output.say(
      "%s is %s; Ctrl-D leaves it there",
      options.worker,
      place and "at a breakpoint, at " .. place or "in a step of its debugger"
    )
    local ended = conversation.hold(ask, {
      show = function(news)
        if options.json then
          return output.json(news, true)
        end
        output.write(news.output .. (news.prompt or ""))
      end,
      answered = function(echo)
        output.write(echo and not options.json and echo .. "\n" or "")
      end,
    })
    output.say("%s %s", options.worker, ended or "stays at its breakpoint")
    return 0
  end)
end

return debug
