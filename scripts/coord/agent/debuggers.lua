-- The agent's part in debugging: it passes on what the debuggers of scripts/probe/debugger.py say,
-- and the lines that the coordinator has for them. control/debugging.lua decides everything.
local ops = require "coord.runtime.ops"
local parse_frames = require "coord.agent.frames"
local sys = require "coord.sys"

local debuggers = {}

---@type table<integer, coord.ProbeConnection>
local connections = {}
local last_number = 0

---@class coord.DebuggerMessage
---@field launch integer
---@field number integer the connection's, on its host
---@field output? string whole lines
---@field prompt? string it waits for a line
---@field frames? coord.Frame[] with a prompt
---@field nested? boolean the prompt is that of a command, such as `interact`
---@field resumed? "step" | "continue"
---@field closed? boolean

---@param connection coord.ProbeConnection
---@param hello { launch: integer, folder: string? }
---@param receive fun(connection: coord.ProbeConnection): table?
function debuggers.serve(connection, hello, receive)
  last_number = last_number + 1
  local number = last_number
  local function tell(message)
    message.launch, message.number = hello.launch, number
    ops.rpc.call("main", "coord.debugger", message)
  end
  connections[number] = connection
  pcall(function()
    for message in receive, connection do
      local text = message.frames --[[@as string?]]
      message.frames = text and parse_frames(text, hello.folder)
      tell(message)
    end
  end)
  connections[number] = nil
  tell { closed = true }
end

---@param order { number: integer, line: string? } no line for an end of file
function debuggers.send(order)
  local text = order.line and ">" .. order.line .. "\n" or "\n"
  local written = 0 ---@type integer?
  while written and written < #text and connections[order.number] do
    local descriptor = connections[order.number].descriptor
    written = sys.write(descriptor, text, written)
    if written and written < #text then
      ops.worker.poll(descriptor, true)
    end
  end
end

return debuggers
