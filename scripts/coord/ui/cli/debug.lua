local conversation = require "coord.control.conversation"
local errors = require "coord.runtime.errors"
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
  local path = guest.directory(options)
  return guest.attach(options, path, function()
    local place = ask { verb = "join", worker = options.worker }
    output.say(
      "%s is %s; Ctrl-D leaves it there",
      options.worker,
      place and "at a breakpoint, at " .. place or "in a step of its debugger"
    )
    local held, ended = pcall(conversation.hold, ask, {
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
    if not held and not (errors.is(ended, "peer_lost") and path and guest.has_ended(path)) then
      error(ended, 0)
    end
    ended = not held and "has ended, and so has the run" or ended
    output.say("%s %s", options.worker, ended or "stays at its breakpoint")
    return 0
  end)
end

return debug
